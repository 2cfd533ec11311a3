import keras
import numpy as np
import pytest
from training_jobs import create_noise_job

from results.task import create_task
from tuner.inference.export import export
from tuner.inference.saved_model import ModelMetadata
from tuner.runtime import cache
from tuner.selection.assembly import (
    AssemblyRequest,
    EnsembleRequest,
    assemble_ensemble,
    assemble_model,
    is_flip_invariant,
)
from tuner.training.checkpoints import name_variables, restore_checkpoint
from tuner.training.trainer import train

TASK = create_task(50)
LABELS = np.repeat(np.arange(TASK.class_count), 4)


def create_logits(error_rows=()):
    predicted_labels = LABELS.copy()
    predicted_labels[list(error_rows)] += 1
    return np.eye(TASK.class_count)[predicted_labels % TASK.class_count]


@pytest.mark.parametrize(
    ("error_rows", "flipped_error_rows", "expected"),
    [
        ([], [], True),
        ([0, 10, 20], [30, 40, 50, 60], True),  # other images, and about as many
        ([], range(0, 40, 4), False),  # slightly worse in many classes
        (range(8, 48, 4), range(4), False),  # better in total, but one class changes
        (range(4), range(4), False),  # one class has no correct prediction
    ],
)
def test_flip_invariance_requires_every_class(error_rows, flipped_error_rows, expected):
    logits, flipped_logits = create_logits(error_rows), create_logits(flipped_error_rows)
    assert is_flip_invariant(TASK, logits, flipped_logits, LABELS) is expected


def test_flip_invariance_requires_calibration_images_of_every_class():
    assert not is_flip_invariant(TASK, create_logits()[4:], create_logits()[4:], LABELS[4:])


def test_saved_model_averages_two_views_and_its_ensemble_exports(tmp_path):
    job, metadata = create_noise_job(), ModelMetadata("scratch-1", ("red", "blue"), 16)
    checkpoint = train(job).checkpoint
    request = AssemblyRequest(metadata, job.source, job.config, checkpoint, job.train, 12, True)
    with cache.write_entry("member.keras") as path:
        path.write_bytes(assemble_model(request).content)
    model = keras.saving.load_model(cache.get_entry_path("member.keras"))

    network = job.source.load_space().build_network(job.config, None)
    restore_checkpoint(checkpoint, name_variables(network))
    pixels = np.random.default_rng(0).uniform(0, 255, (6, 16, 16, 3)).astype("float32")
    second_view = np.array(keras.ops.image.resize(pixels, (12, 12)))[:, :, ::-1]
    logits = model.get_layer("calibration")((network(pixels) + network(second_view)) / 2)
    np.testing.assert_allclose(model(pixels), keras.ops.softmax(logits), atol=1e-5)

    ensemble = EnsembleRequest(metadata, job.source.task, ("member.keras",) * 2, job.train)
    (tmp_path / "pair.keras").write_bytes(assemble_ensemble(ensemble).content)
    for name in ("onnx", "tflite"):
        result = export(name, tmp_path / f"pair.{name}", model=tmp_path / "pair.keras")
        assert result.largest_difference < 1e-4
