"""`report --balanced` on 4:1 data, with tasks run in the test's process."""

from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

from results.errors import InputError
from results.records import BALANCED_OBJECTIVE
from results.storage.predictions import Predictions
from results.storage.run_directory import RunDirectory
from tuner import api
from tuner.inference.export import export
from tuner.inference.predict import predict

SPACE = """
import keras

def build(hp, classes):
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Flatten(), keras.layers.Dense(classes)]
    return keras.Sequential([keras.Input((8, 8, 3)), *layers])
"""
PRIORS = np.array([0.8, 0.2])


@pytest.fixture
def run_dir(tmp_path, inline_pool):
    rng = np.random.default_rng(0)
    for split in ("train", "validation", "test"):
        for name, count in (("common", 24), ("rare", 6)):
            (directory := tmp_path / "data" / split / name).mkdir(parents=True)
            for index in range(count):
                pixels = rng.integers(0, 256, (16, 16, 3), np.uint8)
                Image.fromarray(pixels).save(directory / f"{index}.png")
    (tmp_path / "space.py").write_text(SPACE)
    options = {"data": tmp_path / "data", "run_dir": tmp_path / "run"}
    api.search(f"{tmp_path / 'space.py'}:build", max_trials=1, max_epochs=1, **options)
    return tmp_path / "run"


def read_probabilities(summary):
    path = Path(summary["models"][0]["path"])
    return Predictions.load(path.with_name("scores.npz")).probabilities


@pytest.mark.parametrize("balanced", [False, True])
def test_toggling_reweights_probabilities_without_test_pass(run_dir, inline_pool, balanced):
    first = api.report(run_dir=run_dir, epochs=1, balanced=balanced)
    inline_pool.tasks.clear()
    second = api.report(run_dir=run_dir, balanced=not balanced)

    assert {task.function.split(":")[1] for task in inline_pool.tasks} <= {"explain_predictions"}
    assert (second["balanced"], second["test_looks"]) == (not balanced, 1)
    assert second["class_priors"] == pytest.approx(PRIORS) and not second["beats_baseline"]
    expected = read_probabilities(first) * PRIORS ** (1 if balanced else -1)
    expected /= expected.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(read_probabilities(second), expected, atol=1e-6)
    predictions = list(predict(run_dir.parent / "data" / "test", run_dir))
    actual = sorted(each.answers[second["champion"]].probabilities["rare"] for each in predictions)
    np.testing.assert_allclose(actual, np.sort(expected[:, 1]), atol=1e-5)
    assert api.report(run_dir=run_dir) == second  # the choice is stored


def test_copy_follows_replaced_original_and_exports(run_dir):
    summary = api.report(run_dir=run_dir, epochs=1, balanced=True)
    copy_path = Path(summary["models"][0]["path"])
    (copy_path.parents[1] / "model.json").unlink()  # so that the original is saved again
    summary = api.report(run_dir=run_dir, top=1)

    original, copy = map(keras.saving.load_model, [copy_path.parents[1] / "model.keras", copy_path])
    for actual, expected in zip(copy.get_weights(), original.get_weights(), strict=True):
        np.testing.assert_array_equal(actual, expected)
    assert "--balanced" in (run_dir / "report.html").read_text()

    for name in ("onnx", "tflite"):
        export(name, run_dir.parent / f"model.{name}", run_dir)  # raises if its outputs differ


def test_no_balanced_raises_for_balanced_objective(tmp_path):
    RunDirectory(tmp_path).update_settings(data_path="images", objective=BALANCED_OBJECTIVE)
    with pytest.raises(InputError, match="--no-balanced does not apply"):
        api.report(run_dir=tmp_path, balanced=False)
