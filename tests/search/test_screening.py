"""Screening and linear heads through the Python API, on toy backbones in the test's process."""

from dataclasses import replace
from unittest.mock import patch

import keras
import numpy as np
import pytest
from PIL import Image
from toy_backbone import create_toy_backbone

import catdog_tune
from search_spaces.backbones import BACKBONES
from tuner.data.dataset import DataOptions, load_dataset
from tuner.data.decoding import decode_image
from tuner.training.linear_head import fit_with_cross_validation

CLASSES = ["green", "red"]


@pytest.fixture
def options(request, tmp_path, monkeypatch, inline_pool):
    """Of three backbones, `blind` sees no contrast, and `slow` is too slow for any time budget."""
    monkeypatch.setenv("CATDOG_CACHE_DIR", str(tmp_path / "cache"))
    toy = create_toy_backbone(tmp_path)
    records = [
        replace(toy, name="blind", std=(1e12, 1e12, 1e12)),
        toy,
        replace(toy, name="slow", mean=(0.4, 0.4, 0.4), macs_per_second=1),
    ]
    patcher = patch.dict(BACKBONES, {each.name: each for each in records}, clear=True)
    patcher.start()
    request.addfinalizer(patcher.stop)
    rng = np.random.default_rng(0)
    for channel, name in zip([1, 0], CLASSES, strict=True):
        (tmp_path / "images" / name).mkdir(parents=True)
        for index in range(100):
            pixels = rng.integers(0, 200, (8, 8, 3), np.uint8).repeat(4, 0).repeat(4, 1)
            pixels[..., channel] += 25
            Image.fromarray(pixels).save(tmp_path / "images" / name / f"{index}.png")
    return {"data": tmp_path / "images", "run_dir": tmp_path / "run"}


def search_linear_heads(**options):
    return catdog_tune.search("transfer", narrow={"solver": ["ridge", "logistic"]}, **options)


def test_worst_backbone_gets_few_images_and_no_trial(options, inline_pool):
    search = search_linear_heads(max_trials=4, **options)

    *finalists, last = search["screening"]
    assert (last["backbone"], last["image_count"]) == ("blind", 96)
    assert all(score["image_count"] > 96 and score["accuracy"] > 0.7 for score in finalists)
    assert [trial["config"]["backbone"] for trial in search["trials"]] == [
        finalists[0]["backbone"]
    ] * 4
    extracted_counts = dict.fromkeys(BACKBONES, 0)
    for request in inline_pool.list_arguments("extract_features"):
        extracted_counts[request.specs[0].backbone.name] += len(request.pixels)
    dataset = load_dataset(options["data"], DataOptions(), 0)
    assert extracted_counts["blind"] == 96
    assert max(extracted_counts.values()) == len(dataset.train) + len(dataset.validation)


def test_named_backbones_each_get_a_model_that_matches_its_fitted_head(options, inline_pool):
    search_linear_heads(max_trials=4, backbone=["toy", "blind"], **options)
    champion, other = catdog_tune.report(**options)["models"]

    assert [each["config"]["backbone"] for each in (champion, other)] == ["toy", "blind"]
    dataset = load_dataset(options["data"], DataOptions(), 0)
    request = inline_pool.list_arguments("fit_with_cross_validation")[0]
    images = dataset.train + dataset.validation
    assert len(request.examples) == len(images)
    fit = fit_with_cross_validation(request)
    features = np.hstack([block.read_array() for block in request.examples.blocks])
    calibration = request.task.fit_calibration(fit.out_of_fold_logits, request.examples.labels)
    expected = keras.ops.softmax(calibration.calibrate_logits(fit.model.compute_logits(features)))
    pixels = np.stack([decode_image(options["data"] / image.path, 32) for image in images])
    model = keras.saving.load_model(champion["path"])
    np.testing.assert_allclose(model(pixels), expected, atol=1e-3)


def test_time_budget_leaves_out_backbone_that_does_not_fit(options):
    search = search_linear_heads(max_trials=1, time_budget="10m", **options)
    assert [score["backbone"] for score in search["screening"]] == ["toy", "blind"]


def test_near_duplicates_in_training_split_do_not_calibrate(options):
    for path in sorted(options["data"].glob("*/*"))[::4]:
        Image.open(path).resize((64, 64)).save(path.with_stem(f"{path.stem}-resized"))
    search_linear_heads(max_trials=1, backbone="toy", **options)
    (model,) = catdog_tune.report(**options)["models"]
    assert f"predictions for {model['val_photos']} of them" in model["trained_on"]
