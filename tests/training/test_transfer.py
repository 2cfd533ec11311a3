"""Training and assembly on the cached features of the real backbones."""

from dataclasses import replace

import keras
import numpy as np
import pytest
from training_jobs import cache_rows, create_source, generate_configs

from results.calibration import compute_log_softmax
from search_spaces.backbones import BACKBONES
from search_spaces.inputs import FeatureSpec
from tuner.data.decoding import decode_image
from tuner.inference.saved_model import ModelMetadata
from tuner.runtime.hardware import get_worker_device
from tuner.selection.assembly import AssemblyRequest, assemble_model
from tuner.training import trainer
from tuner.training.checkpoints import name_variables, restore_checkpoint
from tuner.training.feature_extraction import ExtractionRequest, extract_features
from tuner.training.job import EpochPlan, Examples, Job


def decode_train_split(directory, size):
    paths = sorted(directory.glob("train/*/*"))
    pixels = np.stack([decode_image(path.read_bytes(), size) for path in paths])
    return pixels, np.array([path.parent.name == "dog" for path in paths], np.int64)


# Fine-tuning reads feature maps that are cached as float16.
@pytest.mark.parametrize(
    ("backbone", "tuned_blocks", "tolerance"), [("mobilenetv2", 2, 2e-3), ("vgg16", 0, 1e-4)]
)
def test_saved_model_on_pixels_matches_network_on_cached_features(
    pets, real_weights, tmp_path, monkeypatch, backbone, tuned_blocks, tolerance
):
    real_weights(backbone)
    float32_device = replace(get_worker_device(), half_precision=None)
    monkeypatch.setattr(trainer, "get_worker_device", lambda: float32_device)
    (pixels, labels), source = decode_train_split(pets, 48), create_source("transfer")
    fixed = {"backbone": [backbone], "tuned_blocks": [tuned_blocks], "input_size": [48]}
    fixed |= {"solver": ["adam"], "dense_units": [0]}
    (config,), space = generate_configs(source, **fixed), source.load_space()
    (spec,) = space.get_input(config).specs
    (features,) = extract_features(ExtractionRequest((spec,), cache_rows(pixels), {}))
    examples, plan = Examples((cache_rows(features),), labels), EpochPlan(1, 48, 96, (0, 1))
    outcome = trainer.train(Job(source, config, 0, plan, examples, examples, None))

    metadata = ModelMetadata("transfer-1", ("cat", "dog"), 48)
    request = AssemblyRequest(metadata, source, config, outcome.checkpoint, examples)
    (tmp_path / "model.keras").write_bytes(assemble_model(request).content)
    model = keras.saving.load_model(tmp_path / "model.keras")
    calibrate = source.task.fit_calibration(outcome.validation_logits, labels).calibrate_logits
    expected = np.exp(compute_log_softmax(calibrate(outcome.validation_logits)))
    assert np.ptp(expected) > 0.2
    np.testing.assert_allclose(model(pixels), expected, atol=tolerance)

    if tuned_blocks:  # a model that lost its fine-tuned blocks would exceed the tolerance
        network = space.build_network(config, 48)
        head = {k: v for k, v in name_variables(network).items() if "classifier_" in k}
        restore_checkpoint(outcome.checkpoint, head)
        untuned = np.exp(compute_log_softmax(calibrate(np.array(network(features)))))
        assert np.abs(untuned - expected).max() > 5 * tolerance


def test_bfloat16_features_are_close_to_float32(pets, real_weights):
    real_weights("mobilenetv2")
    if not get_worker_device().half_precision:
        pytest.skip("this CPU has no bfloat16")
    spec = FeatureSpec(BACKBONES["mobilenetv2"], 96, 8, "average")
    request = ExtractionRequest((spec,), cache_rows(decode_train_split(pets, 96)[0][:4]), {})
    (expected,) = extract_features(request)
    (features,) = extract_features(replace(request, half_precision="bfloat16"))
    assert features.dtype == np.float32
    assert 0 < np.linalg.norm(features - expected) < 0.15 * np.linalg.norm(expected)
