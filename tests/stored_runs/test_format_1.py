"""Run directories that commit 4a18cd2 wrote, opened by the current commands.

format-1.tar.xz holds the runs, the synthetic images that they trained on, and expected.json: what
that commit printed for each run, and where it ended when it resumed a copy. Never regenerate it.

| Run | State |
| --- | --- |
| finished | A reported `scratch` search with an ensemble, and a preset. |
| killed | A `scratch` search killed half-way, on class directories with generated splits. |
| transfer | A `transfer` search of frozen heads, killed half-way. |
| custom | A reported search of a custom space. |
| retraining | That search, with its `report` killed during the retraining. |
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import run_command, run_json

ARCHIVE = Path(__file__).with_name("format-1.tar.xz")
# Another processor rounds differently, and some training epochs amplify that.
INFERENCE_TOLERANCE, TRAINING_TOLERANCE = 1e-4, 0.05


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """Unpacks a fresh copy into the working directory."""
    shutil.unpack_archive(ARCHIVE, tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_bytes())


def assert_contains(actual, expected):
    """A later release may add keys, and may not drop or change one."""
    if isinstance(expected, dict):
        for key in expected:
            assert_contains(actual[key], expected[key])
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == pytest.approx(expected, abs=1e-9)


def assert_predictions_match(run_name, expected, tolerance=INFERENCE_TOLERANCE):
    options = [word for name in expected[0]["answers"] for word in ("--model", name)]
    actual = run_json("predict", "pets/test", "--run-dir", run_name, *options)["predictions"]
    for actual_row, expected_row in zip(actual, expected, strict=True):
        assert actual_row["path"] == expected_row["path"]
        for name, answer in expected_row["answers"].items():
            probabilities = actual_row["answers"][name]["probabilities"]
            assert probabilities == pytest.approx(answer["probabilities"], abs=tolerance)


def get_metrics(report):
    """Sentences may be reworded, and paths move with the run."""
    text_keys = {"verdict", "findings", "notes", "html", "path", "trained_on"}
    models = [{key: row[key] for key in row.keys() - text_keys} for row in report["models"]]
    return {key: report[key] for key in report.keys() - text_keys} | {"models": models}


@pytest.mark.parametrize("run_name", ["finished", "killed", "transfer", "custom", "retraining"])
def test_status_gives_stored_metrics(expected, run_name):
    assert_contains(run_json("status", "--run-dir", run_name), expected[run_name]["status"])


@pytest.mark.parametrize("run_name", ["finished", "custom"])
def test_reported_run_gives_stored_probabilities_and_metrics(expected, run_name):
    assert_predictions_match(run_name, expected[run_name]["predictions"])
    stored_metrics = get_metrics(expected[run_name]["report"])
    model_files = {path: path.read_bytes() for path in Path(run_name).rglob("model.keras")}

    Path(run_name, "report.html").unlink()  # so that the report is rebuilt from the stored models
    report = run_json("report", "--run-dir", run_name, "--workers", 1)

    assert_contains(report, stored_metrics)
    assert report["champion"] in Path(run_name, "report.html").read_text()
    assert {path: path.read_bytes() for path in model_files} == model_files
    assert_contains(run_json("status", "--run-dir", run_name), expected[run_name]["status"])


@pytest.mark.parametrize("run_name", ["finished", "custom"])
def test_report_gives_stored_metrics_without_the_images(expected, run_name):
    shutil.rmtree("pets")
    report = run_json("report", "--run-dir", run_name)
    assert_contains(report, get_metrics(expected[run_name]["report"]))


@pytest.mark.parametrize("run_name", ["finished", "custom"])
def test_onnx_export_gives_stored_probabilities(expected, run_name):
    import onnxruntime

    from tuner.data.decoding import decode_image

    run_command("export", "--format", "onnx", "--out", "model.onnx", "--run-dir", run_name)

    metadata = json.loads(Path("model.onnx.json").read_bytes())
    rows, champion = expected[run_name]["predictions"], expected[run_name]["report"]["champion"]
    pixels = np.float32([decode_image(Path(row["path"]), metadata["input_size"]) for row in rows])
    (actual,) = onnxruntime.InferenceSession("model.onnx").run(None, {"pixels": pixels})
    stored = [list(row["answers"][champion]["probabilities"].values()) for row in rows]
    np.testing.assert_allclose(actual, stored, atol=1e-3)


@pytest.mark.parametrize(("run_name", "space"), [("killed", "scratch"), ("transfer", "transfer")])
def test_unfinished_search_resumes_to_stored_outcome(expected, real_weights, run_name, space):
    if space == "transfer":
        real_weights("mobilenetv2")
    run_command(space, "--run-dir", run_name, "--workers", 1)

    actual = run_json("status", "--run-dir", run_name)["searches"][space]
    resumed = expected[run_name]["resumed_status"]["searches"][space]
    assert actual["done"]
    for key in ("id", "config"):
        assert [each[key] for each in actual["trials"]] == [each[key] for each in resumed["trials"]]
    # Rounding may reverse a close promotion, so losses compare only at equal epochs.
    assert sorted(t["epochs"] for t in actual["trials"]) == sorted(
        t["epochs"] for t in resumed["trials"]
    )
    for trial, stored in zip(actual["trials"], resumed["trials"], strict=True):
        if trial["epochs"] == stored["epochs"]:
            assert trial["val_loss"] == pytest.approx(stored["val_loss"], abs=TRAINING_TOLERANCE)

    report = run_json("report", "--run-dir", run_name, "--top", 1, "--epochs", 1, "--workers", 1)
    assert report["champion"] == f"{space}-1"
    assert report["models"][0]["test"]["photos"] > 0


def test_killed_retraining_resumes_to_stored_probabilities(expected):
    (journal,) = Path("retraining").rglob("epochs.jsonl")
    stored_lines = journal.read_text().splitlines()

    run_command("report", "--run-dir", "retraining", "--workers", 1)

    lines = journal.read_text().splitlines()
    assert len(stored_lines) < len(lines) == 8
    assert_contains(
        [*map(json.loads, lines[: len(stored_lines)])], [*map(json.loads, stored_lines)]
    )
    resumed = expected["retraining"]["resumed_predictions"]
    assert_predictions_match("retraining", resumed, TRAINING_TOLERANCE)
