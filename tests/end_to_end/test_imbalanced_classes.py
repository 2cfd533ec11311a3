"""Five imbalanced classes with special characters in their names, from search to export."""

import csv
import json
import re
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from commands import TINY_SEARCH_OPTIONS, run_command, run_json
from sklearn import metrics

from results.storage.run_directory import RunDirectory
from tuner.demo.synthetic_pets import draw_pets

CLASS_NAMES = {"cat": "cat", "dog": "dog", "rabbit": "=1+1", "mouse": "[bold]", "pig": "<script>"}
CLASS_SIZES = {"cat": 60, "dog": 40, "rabbit": 30, "mouse": 16, "pig": 6}
FIXED_ARCHITECTURE = [
    f"--set={each}" for each in ("stem_stride=2", "residual=false", "head=max", "dropout=0")
]


def search_and_report(images, directory):
    budget = ["--max-trials", 6, "--max-epochs", 3]
    status = run_json(
        "scratch",
        "--data",
        images,
        "--run-dir",
        directory,
        *TINY_SEARCH_OPTIONS,
        *FIXED_ARCHITECTURE,
        *budget,
    )
    trials = [(t["config"], t["val_loss"]) for t in status["searches"]["scratch"]["trials"]]
    return trials, run_json("report", "--run-dir", directory, "--epochs", 3, "--workers", 1)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    directory = tmp_path_factory.mktemp("five")
    draw_pets(directory, 60, class_count=5, size=48)
    for class_directory in list(directory.glob("*/*")):
        files = sorted(class_directory.iterdir())
        for file in files[max(2, len(files) * CLASS_SIZES[class_directory.name] // 60) :]:
            file.unlink()
        class_directory.rename(class_directory.with_name(CLASS_NAMES[class_directory.name]))
    return directory


@pytest.fixture(scope="module")
def run_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("run")


@pytest.fixture(scope="module")
def result(images, run_dir):
    return search_and_report(images, run_dir)


def test_leaderboard_ranks_on_validation_and_escapes_names(result, run_dir):
    models = result[1]["models"]
    assert {model["name"] for model in models} == {"scratch-1", "scratch-2", "scratch-ensemble"}
    assert [m["val_loss"] for m in models] == sorted(m["val_loss"] for m in models)
    assert result[1]["champion"] == models[0]["name"]
    assert sorted(result[1]["classes"]) == sorted(CLASS_NAMES.values())
    page = (run_dir / "report.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page
    assert "scratch-ensemble" in run_command("report", "--run-dir", run_dir).stdout


def test_plain_keras_loads_every_model(result):
    for row in result[1]["models"]:
        model = keras.saving.load_model(row["path"])
        assert all(type(layer).__module__.startswith("keras.") for layer in model._flatten_layers())
        probabilities = np.array(model(np.full((1, 32, 32, 3), 200, "float32")))
        assert probabilities.shape == (1, 5)
        assert probabilities.sum() == pytest.approx(1, abs=1e-5)


def test_report_metrics_match_predict_csv(result, images, run_dir):
    table = run_command("predict", images / "test", "--run-dir", run_dir, "--csv", "-").stdout
    _, *rows = csv.reader(table.splitlines())
    labels = [result[1]["classes"].index(Path(row[0]).parent.name) for row in rows]
    probabilities = np.array([row[3:] for row in rows], float)
    predicted_labels = probabilities.argmax(axis=1)
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        labels, predicted_labels, average="macro", zero_division=0
    )
    recomputed = {
        "accuracy": metrics.accuracy_score(labels, predicted_labels),
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "roc_auc": metrics.roc_auc_score(labels, probabilities, multi_class="ovr"),
    }
    reported = result[1]["models"][0]["test"]
    assert {name: reported[name] for name in recomputed} == pytest.approx(recomputed, abs=1e-9)


def test_champion_exports_as_savedmodel(result, run_dir, tmp_path):
    run_command(
        "export", "--run-dir", run_dir, "--format", "savedmodel", "--out", tmp_path / "model"
    )
    assert json.loads((tmp_path / "model.json").read_text())["classes"] == result[1]["classes"]


def test_swapped_test_labels_change_only_test_metrics(result, images, tmp_path):
    swapped = shutil.copytree(images, tmp_path / "images")
    for old, new in [("cat", "temporary"), ("dog", "cat"), ("temporary", "dog")]:
        (swapped / "test" / old).rename(swapped / "test" / new)
    trials, report = search_and_report(swapped, tmp_path / "run")
    assert trials == result[0]
    for model, before in zip(report["models"], result[1]["models"], strict=True):
        assert (model["name"], model["val_loss"]) == (before["name"], before["val_loss"])
        assert model["test"]["roc_auc"] != before["test"]["roc_auc"]


def test_repeated_retraining_differs_and_ensemble_ranks_first(result, run_dir, tmp_path):
    directory = shutil.copytree(run_dir, tmp_path / "run")
    (log,) = RunDirectory(directory).read_search_logs()
    shutil.rmtree(log.directory / "models")
    journal = log.directory / "journal.jsonl"
    events = [json.loads(line) for line in journal.read_text().splitlines()]
    for event in events:
        if event["event"] == "epoch" and event["trial"] != log.search.best_trial.id:
            event["epoch"]["validation"]["loss"] *= 2
    journal.write_text("".join(f"{json.dumps(event)}\n" for event in events))

    average, first, second = run_json("report", "--run-dir", directory, "--workers", 1)["models"]
    assert (average["name"], second["name"]) == ("scratch-ensemble", "scratch-2")
    assert second["summary"] == f"{first['summary']}, second run"
    weights = [keras.saving.load_model(each["path"]).get_weights()[0] for each in (first, second)]
    assert not np.array_equal(*weights)


def test_preset_joins_leaderboard_and_survives_archived_search(result, run_dir, tmp_path):
    directory = shutil.copytree(run_dir, tmp_path / "run")
    report = run_json("train", "one-block", "--run-dir", directory, "--max-epochs", 2)
    names = {model["name"] for model in report["models"]}
    assert names == {"one-block", *(model["name"] for model in result[1]["models"])}
    assert report["test_looks"] == 2
    page = re.sub("</?span>", "", (directory / "report.html").read_text())
    assert "catdog-tune train one-block --max-epochs=2" in page

    run = RunDirectory(directory)
    run.archive_directory(run.get_search_directory("scratch"))
    assert list(run.list_model_paths()) == ["one-block"]
