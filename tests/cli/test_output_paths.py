"""The overwrite rule, as commands and run directories apply it."""

import os

import pytest
from click.testing import CliRunner
from commands import run_command
from PIL import Image
from simulated_runs import simulate_report

from results.errors import InputError
from results.reporting.publish import summarize_report
from results.storage.predictions import Predictions
from results.storage.run_directory import (
    RESERVED_DIRECTORY_NAMES,
    RESERVED_FILE_NAMES,
    RunDirectory,
)
from tuner import api
from tuner.cli.commands import reporting
from tuner.data import run_dataset


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture
def run_report(tmp_path_factory, monkeypatch):
    """Run `report` on a simulated leaderboard."""
    report = simulate_report(tmp_path_factory.mktemp("run"), image_count=20)
    predictions = [
        Predictions.load(report.run_dir / model.predictions_path) for model in report.models
    ]
    monkeypatch.setattr(api, "report", lambda **_: summarize_report(report, predictions))
    return lambda *arguments: CliRunner().invoke(
        reporting.report, list(map(str, arguments)), catch_exceptions=False
    )


@pytest.mark.parametrize(
    "arguments",
    [
        ["report", "--csv", "foreign.jpg"],
        ["report", "--markdown", "notes.md"],
        ["inspect", "missing", "--sheet", "foreign.png"],
    ],
)
def test_command_rejects_foreign_file_before_reading_its_input(tmp_path, arguments):
    for name in ("foreign.jpg", "foreign.png"):
        Image.new("RGB", (8, 8)).save(tmp_path / name)
    (tmp_path / "notes.md").write_text("**Notes**\n\n| a | b |\n")
    expected = read_directory(tmp_path)
    message = run_command(*arguments, cwd=tmp_path, expected_status=2).stderr
    assert arguments[-1] in message and "--force" in message
    assert read_directory(tmp_path) == expected


def test_report_runs_twice_and_rejects_conflicting_outputs(run_report, tmp_path):
    for _ in range(2):
        run_report("--csv", tmp_path / "a.csv", "--markdown", tmp_path / "a.md")
    assert set(read_directory(tmp_path)) == {"a.csv", "a.md"}
    with pytest.raises(InputError, match="same path"):
        run_report("--csv", tmp_path / "b", "--markdown", tmp_path / "b")


def test_report_writes_through_symlink_and_fifo(run_report, tmp_path):
    link, fifo = tmp_path / "link.md", tmp_path / "fifo.csv"
    link.symlink_to("target.md")
    os.mkfifo(fifo)
    with os.fdopen(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        run_report("--csv", fifo, "--markdown", link)
        assert reader.read().startswith(b"rank,name,")
    assert fifo.is_fifo() and link.is_symlink()
    assert link.read_text().startswith("**")


def test_inspect_replaces_tagged_and_untagged_sheets(pets, tmp_path):
    sheet = tmp_path / "sheet.png"
    for _ in range(2):
        run_command("inspect", pets, "--sheet", sheet)
    assert list(tmp_path.iterdir()) == [sheet]
    Image.open(sheet).copy().save(sheet)  # drops the Software tag
    assert "sheet.backup-1.png" in run_command("inspect", pets, "--sheet", sheet).stderr


@pytest.mark.parametrize("name", [*RESERVED_FILE_NAMES, *RESERVED_DIRECTORY_NAMES, "pets"])
def test_new_run_rejects_taken_name_and_creates_nothing(pets, tmp_path, name):
    (tmp_path / name).write_text('{"format": 1}')
    arguments = ["demo"] if name == "pets" else ["scratch", "--data", pets]
    assert name in run_command(*arguments, "--run-dir", tmp_path, expected_status=2).stderr
    assert read_directory(tmp_path) == {name: b'{"format": 1}'}


def test_new_run_accepts_unrelated_files_and_interrupted_first_start(pets, tmp_path):
    unrelated_paths = [tmp_path / name for name in ("train.log", ".DS_Store", ".partial-notes")]
    for path in unrelated_paths:
        path.write_text("notes")
    for _ in range(2):
        run_directory = RunDirectory(tmp_path)
        with run_directory.lock_for_writing():
            reading = run_dataset.load_run_dataset(run_directory, pets, {}, None, True)
            run_dataset.record_dataset(run_directory, reading, pets, True)
        (tmp_path / "run.json").unlink()  # as if killed between data.json and run.json
    assert all(path.exists() for path in unrelated_paths)
