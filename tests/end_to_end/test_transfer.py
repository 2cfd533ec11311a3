"""Transfer learning with the real weights."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import run_command, run_json
from PIL import Image

from tuner.inference.saved_model import Classifier


@pytest.mark.parametrize("flip_changes_label", [False, True])
def test_saved_model_averages_flipped_view_unless_flip_changes_labels(
    real_weights, tmp_path, flip_changes_label
):
    real_weights("mobilenetv2")
    rng = np.random.default_rng(0)
    rising = (np.add.outer(np.arange(64), np.arange(64)) // 6 % 2)[..., None]
    other = rising[:, ::-1] if flip_changes_label else np.zeros_like(rising)
    for name, stripes in [("rising", rising), ("other", other)]:
        (tmp_path / "images" / name).mkdir(parents=True)
        for index in range(40):
            noise = rng.integers(0, 100, (8, 8, 3)).repeat(8, 0).repeat(8, 1)
            pixels = np.uint8(noise + 120 * np.roll(stripes, index, axis=0))
            Image.fromarray(pixels).save(tmp_path / "images" / name / f"{index}.png")
    command = ["train", "transfer-first", "--set", "input_size=64", "--data", tmp_path / "images"]
    command += ["--set", "solver=adam", "--set", "dense_units=0", "--set", "tuned_blocks=0"]
    (model,) = run_json(*command, "--run-dir", tmp_path / "run", "--workers", 1)["models"]
    assert model["test"]["accuracy"] == 1

    both = np.stack([pixels, pixels[:, ::-1]])
    plain, flipped = np.log(Classifier(Path(model["path"])).predict_probabilities(both))
    assert np.allclose(plain, flipped, atol=1e-3) != flip_changes_label


def test_default_search_screens_available_backbones_and_learns_real_images(
    real_images, real_weights, tmp_path
):
    available = ["mobilenetv2", "dinov2-small", "mobilenetv3-large"]
    (tmp_path / "weights").mkdir()
    for name in available:
        (tmp_path / "weights" / name).symlink_to(real_weights(name))
    offline = {
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": "1",
        "CATDOG_WEIGHTS_DIR": str(tmp_path / "weights"),
    }
    for directory in real_images.glob("*/*/"):
        destination = tmp_path / "images" / directory.relative_to(real_images)
        destination.mkdir(parents=True)
        for path in sorted(directory.iterdir())[: 100 if directory.parent.name == "test" else 30]:
            shutil.copy(path, destination)
    options = ["--data", tmp_path / "images", "--run-dir", tmp_path / "run", "--workers", 1]
    budget = ["--max-trials", 5, "--max-epochs", 2, "--set", "input_size=84"]

    assert "Skipping VGG16" in run_command("transfer", *options, *budget, env=offline).stderr
    report = run_json("report", *options, env=offline)

    assert sorted(score["backbone"] for score in report["screening"]) == sorted(available)
    (model,) = report["models"]
    assert model["config"]["backbone"] == report["screening"][0]["backbone"]
    assert "apache-2.0" in model["weights_licenses"].values()
    assert model["test"]["accuracy"] >= 0.9
    assert "Backbone screening" in (tmp_path / "run/report.html").read_text()


def test_missing_weights_error_names_weights_directory(pets, tmp_path):
    offline = {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1", "CATDOG_WEIGHTS_DIR": ""}
    arguments = ["transfer", "--data", pets, "--run-dir", tmp_path / "run", "--workers", 1]
    assert "CATDOG_WEIGHTS_DIR" in run_command(*arguments, env=offline, expected_status=1).stderr
    assert not list(tmp_path.glob("run/searches/*"))
