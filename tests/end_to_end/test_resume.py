"""Searches and reports that are interrupted, through the real command."""

import os
import random
import resource
import shutil
import signal
import time
from collections import Counter
from pathlib import Path

import pytest
from commands import (
    TINY_SEARCH_OPTIONS,
    read_events,
    run_command,
    run_json,
    start_command,
    wait_until,
)

from results.storage.predictions import Predictions
from results.storage.run_directory import RunDirectory

KILL_COUNT = int(os.environ.get("CATDOG_TEST_KILLS", 3))
FIXED_ARCHITECTURE = ["--set", "stem_stride=2", "--set", "residual=false", "--set", "head=average"]
SEARCH = [
    "scratch",
    *TINY_SEARCH_OPTIONS,
    *FIXED_ARCHITECTURE,
    "--max-trials",
    6,
    "--max-epochs",
    max(9, 2 * KILL_COUNT),
]
EXPIRED_BUDGET = ["--time-budget", "0.01s"]
JOURNAL = "searches/scratch/journal.jsonl"


def read_outcome(directory):
    search = run_json("status", "--run-dir", directory)["searches"]["scratch"]
    assert search["done"]
    return search["best"], [(t["config"], t["epochs"], t["val_loss"]) for t in search["trials"]]


def count_epochs(journal):
    return Counter((e["trial"], e["epoch"]["number"]) for e in read_events(journal, "epoch"))


def start_and_train(directory, *arguments, epochs=1):
    expected_count = len(count_epochs(directory / JOURNAL)) + epochs
    process = start_command(*arguments, "--run-dir", directory)
    wait_until(lambda: len(count_epochs(directory / JOURNAL)) >= expected_count, process)
    return process


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory, pets):
    directory = tmp_path_factory.mktemp("reference")
    result = run_command(*SEARCH, "--data", pets, "--run-dir", directory)
    assert "tensorflow/" not in result.stderr and "\x1b" not in result.stderr
    return directory


@pytest.fixture
def finished_run(reference_run, tmp_path):
    return shutil.copytree(reference_run, tmp_path / "copied")


@pytest.fixture(scope="module")
def expired_run(tmp_path_factory, pets):
    """The time budget expires before the first epoch, on any machine."""
    directory = tmp_path_factory.mktemp("expired")
    run_command(*SEARCH, "--data", pets, "--run-dir", directory, *EXPIRED_BUDGET)
    return directory


def test_expired_budget_stores_usable_trial_and_next_report_retrains_it(expired_run, tmp_path):
    run = RunDirectory(shutil.copytree(expired_run, tmp_path / "run"))
    (search,) = run.read_searches()
    assert not search.done and search.planned_trial_count == 6
    assert [trial.epochs for trial in search.trials.values() if trial.epochs] == [1]

    command = ["report", "--run-dir", run.path, "--epochs", 2, "--workers", 1]
    report = run_json(*command, *EXPIRED_BUDGET)
    (record,) = run.registry.read_records()
    assert record.is_provisional and record.training.method == "trial"
    assert record.validation == search.best_trial.score
    assert "too little time to retrain" in report["models"][0]["trained_on"]
    assert "scratch-1 is not retrained yet" in report["notes"][0]
    assert "search is unfinished" in report["notes"][1]
    provisional = Predictions.load(run.path / record.predictions_path)

    report = run_json(*command)
    (record,) = run.registry.read_records()
    assert not record.is_provisional and not record.training.is_shortened
    assert (record.training.method, len(record.history)) == ("retrained", 2)
    assert "Retrained on" in report["models"][0]["trained_on"]
    assert "not retrained" not in " ".join(report["notes"])
    retrained = Predictions.load(run.path / record.predictions_path)
    assert retrained.probabilities.tolist() != provisional.probabilities.tolist()


def test_outcome_survives_time_budget_kills_full_disk_and_move(
    tmp_path, pets, reference_run, expired_run
):
    directory, rng = shutil.copytree(expired_run, tmp_path / "run"), random.Random(0)
    with start_and_train(directory, *SEARCH) as process:
        process.send_signal(signal.SIGSTOP)
        assert (
            "already running"
            in run_command("scratch", "--run-dir", directory, expected_status=2).stderr
        )
        assert not run_json("status", "--run-dir", directory)["searches"]["scratch"]["done"]
        process.send_signal(signal.SIGINT)
        process.send_signal(signal.SIGCONT)
    assert process.returncode == 130

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    resume = ["scratch", "--workers", 1]
    stopped = run_command(
        *resume, "--run-dir", directory, expected_status=1, preexec_fn=limit_file_size
    )
    assert "disk is full" in stopped.stderr

    for kill in range(KILL_COUNT):
        while_starting = kill % 4 == 3
        with start_and_train(directory, *resume, epochs=0 if while_starting else 1) as process:
            time.sleep(rng.uniform(0, 6 if while_starting else 0.3))
            process.kill()
        assert process.returncode == -signal.SIGKILL

    moved, images = directory.rename(tmp_path / "moved"), shutil.copytree(pets, tmp_path / "images")
    empty_cache = {"CATDOG_CACHE_DIR": str(tmp_path / "empty cache")}
    run_command(*resume, "--run-dir", moved, "--data", images, env=empty_cache)
    assert read_outcome(moved) == read_outcome(reference_run)
    assert count_epochs(moved / JOURNAL) == count_epochs(reference_run / JOURNAL)
    assert set(count_epochs(moved / JOURNAL).values()) == {1}


def test_larger_max_trials_extends_finished_search(finished_run):
    _, before = read_outcome(finished_run)
    run_command("scratch", "--run-dir", finished_run, "--max-trials", 7, "--workers", 1)
    _, after = read_outcome(finished_run)
    assert after[:6] == before
    assert len({str(config) for config, _, _ in after}) == 7


def test_changed_settings_are_rejected_by_name(finished_run):
    changes = ["--seed", 1, "--max-epochs", 4, "--set", "depth=3", "--workers", 1]
    message = run_command("scratch", "--run-dir", finished_run, *changes, expected_status=2).stderr
    assert "--seed was 0 and is now 1" in message
    assert "--max-epochs was" in message and "depth=3" in message


def test_changed_images_are_rejected_and_restart_archives_search(finished_run, pets, tmp_path):
    images = shutil.copytree(pets, tmp_path / "images")
    (images / "train/cat/cat.0.jpg").rename(images / "train/dog/relabelled.jpg")
    (images / "train/cat/cat.1.jpg").unlink()
    message = run_command(
        "scratch", "--run-dir", finished_run, "--data", images, expected_status=2
    ).stderr
    assert "relabelled: train/dog/relabelled.jpg" in message
    assert "removed: train/cat/cat.1.jpg" in message

    journal = (finished_run / JOURNAL).read_bytes()
    diverging = [
        "--set",
        "learning_rate=1e30",
        "--set",
        "optimizer=muon",
        *FIXED_ARCHITECTURE,
        *TINY_SEARCH_OPTIONS,
    ]
    diverging += ["--set", "dense_units=0", "--set", "dropout=0", "--set", "weight_decay=0.2"]
    arguments = ["scratch", "--run-dir", finished_run, "--data", images, "--restart", *diverging]
    assert "NaN" in run_command(*arguments, expected_status=1).stderr
    assert [path.read_bytes() for path in finished_run.glob("set-aside/*/journal.jsonl")] == [
        journal
    ]
    assert (
        len(read_events(finished_run / JOURNAL, "failed")) < 10
    )  # of 40: the search stopped early


def test_killed_report_resumes_and_repeated_report_trains_nothing(finished_run):
    def read_retraining_journals():
        return [j.read_text().splitlines() for j in finished_run.glob("searches/**/epochs.jsonl")]

    report = ["report", "--run-dir", finished_run, "--top", 1, "--epochs", 20, "--workers", 1]
    with start_command(*report) as process:
        wait_until(lambda: any(len(lines) >= 3 for lines in read_retraining_journals()), process)
        process.kill()
    (before,) = read_retraining_journals()
    first = run_json(*report)
    (after,) = read_retraining_journals()
    assert after[:3] == before[:3] and len(after) == 20

    profiled = run_command(
        "report", "--run-dir", finished_run, "--json", env={"PYTHONPROFILEIMPORTTIME": "1"}
    )
    assert run_json("report", "--run-dir", finished_run) == first
    assert "keras" not in profiled.stderr
    assert first["test_looks"] == 1

    model_path = Path(first["models"][0]["path"])
    model_path.unlink()
    assert "Retrained on" in run_json(*report)["models"][0]["trained_on"]
    assert model_path.exists()


def test_retryable_failure_stops_search_without_failing_trial(pets, tmp_path):
    required_path = tmp_path / "mounted"
    journal_path = tmp_path / "searches/space.build/journal.jsonl"
    # The journal exists only after planning, so the OSError is raised in the trial.
    (tmp_path / "space.py").write_text(f"""
import errno, pathlib, keras

def build(hp, classes):
    is_mounted = pathlib.Path({str(required_path)!r}).exists()
    if pathlib.Path({str(journal_path)!r}).exists() and not is_mounted:
        raise OSError(errno.EIO, "Input/output error")
    layers = [keras.Input((8, 8, 3)), keras.layers.Flatten(), keras.layers.Dense(classes)]
    return keras.Sequential(layers)
""")
    command = ["search", f"{tmp_path / 'space.py'}:build", "--data", pets, "--run-dir", tmp_path]
    command += ["--max-trials", 1, "--max-epochs", 2, "--workers", 1]

    message = " ".join(run_command(*command, expected_status=1).stderr.split())
    assert "Input/output error" in message and "same command again" in message
    (search,) = RunDirectory(tmp_path).read_searches()
    assert [(trial.state, trial.epochs) for trial in search.trials.values()] == [("paused", 0)]

    required_path.touch()
    (trial,) = run_json(*command)["searches"]["space.build"]["trials"]
    assert (trial["state"], trial["epochs"], trial["failure"]) == ("completed", 2, None)
