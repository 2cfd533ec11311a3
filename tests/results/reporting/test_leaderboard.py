import csv
import html
import io
import json
import subprocess
import sys

import numpy as np
import pytest
from markdown_it import MarkdownIt
from simulated_runs import (
    SPECIAL_CHARACTER_NAMES,
    create_hard_predictions,
    create_report,
    replace_summary_text,
    simulate_report,
)

from results.records import Notice
from results.reporting.leaderboard import format_csv, format_markdown
from results.reporting.publish import publish_report


@pytest.fixture(scope="module")
def summary(tmp_path_factory):
    names = ["transfer-1", "transfer-2", "scratch-ensemble"]
    notices = [Notice("retraining_pending", "scratch-1")]
    run_dir = tmp_path_factory.mktemp("run")
    return publish_report(
        simulate_report(run_dir, names=names, test_evaluation_count=3, notices=notices)
    )


def test_summary_is_strict_json_with_documented_keys(summary):
    assert json.loads(json.dumps(summary, allow_nan=False)) == summary
    assert summary["champion"] == "transfer-1"
    first = summary["models"][0]
    assert {"name", "space", "config", "val_accuracy", "path", "test"} <= set(first)
    assert {"accuracy", "accuracy_interval", "precision", "recall", "f1", "roc_auc"} <= set(
        first["test"]
    )
    assert first["path"] == "models/0/model.keras"


def test_findings_name_worse_model_and_cheaper_tie(summary):
    assert summary["findings"] == [
        "It is significantly better than scratch-ensemble.",
        "It ties with transfer-2: the difference on the test images is not significant.",
        "If cost matters, transfer-2 is 2.0× faster and 2.0× smaller.",
        "The weakest class is dog, with a recall of 98.8% (988 of 1,000 test images).",
    ]
    assert summary["notes"][0] == "scratch-1 is not retrained yet: run the command again."
    assert "test split 3 times" in summary["notes"][1]


def test_better_test_accuracy_is_reported_without_changing_rank(tmp_path):
    summary = publish_report(simulate_report(tmp_path, separations=(1, 3), image_count=200))
    assert summary["champion"] == "model-1"
    assert summary["findings"][0].startswith("model-2 scored significantly better")


def test_notes_describe_small_test_split_and_missing_classes(tmp_path):
    labels = np.array([0, 0, 1])
    summary = publish_report(
        create_report(tmp_path, [create_hard_predictions(labels, 0 * labels, 3)], list("abc"))
    )
    notes = " ".join(summary["notes"])
    assert "only 3 test images" in notes
    assert "no test images of c" in notes
    assert "labelled no test image as b" in notes
    assert "balanced accuracy of 50.00%" in summary["verdict"]


def test_csv_has_unrounded_metrics(summary):
    rows = list(csv.DictReader(io.StringIO(format_csv(summary))))
    assert [row["versus_champion"] for row in rows] == ["champion", "tie", "worse"]
    for row, model in zip(rows, summary["models"], strict=True):
        assert float(row["test_f1"]) == model["test"]["f1"]
    assert float(rows[2]["difference"]) == summary["models"][2]["versus_champion"]["difference"]


@pytest.mark.parametrize("name", SPECIAL_CHARACTER_NAMES)
def test_csv_and_markdown_escape_names(summary, name):
    modified = replace_summary_text(summary, name)
    [row] = csv.DictReader(io.StringIO(format_csv(modified)))
    assert row["name"] == ("'=1+1" if name == "=1+1" else name)
    rendered = MarkdownIt().enable("table").render(format_markdown(modified))
    assert f">{html.escape(name)}</td>" in rendered


def test_csv_and_markdown_escape_control_characters(summary):
    modified = replace_summary_text(summary, "a\x1b[2Jb")
    for text in (format_csv(modified), format_markdown(modified)):
        assert "\x1b" not in text


def test_text_modules_import_no_heavy_library():
    code = (
        "import sys, results.reporting.leaderboard, results.reporting.status; print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "sklearn", "scipy", "matplotlib", "rich", "keras"} & set(modules)
