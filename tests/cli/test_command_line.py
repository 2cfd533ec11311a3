"""The behaviour of the commands before any training starts."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import click
import pytest
from commands import run_command, run_json

from results.errors import InputError
from results.storage.run_directory import RunDirectory
from search_spaces.presets import TUTORIALS
from search_spaces.recipes import read_recipe
from tuner.cli.commands.training_options import offer_download


@pytest.mark.parametrize("arguments", [["--help"], ["scratch", "--help"], ["status"]])
def test_help_and_status_import_no_heavy_library(arguments, tmp_path):
    RunDirectory(tmp_path / "runs/default").update_settings(data_path="pets")
    result = run_command(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}, cwd=tmp_path)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"keras", "tensorflow", "numpy"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["scratch"], "No images were given"),
        (["scratch", "--data", "absent"], "--data absent does not exist"),
        (["scratch", "--data", "."], "is inside --data"),
        (["scratch", "--max-trials", 0], "--max-trials is from 1"),
        (["scratch", "--time-budget", 20], "with a unit"),
        (["scratch", "--seed", -1], "from 0 up"),
        (["scratch", "--set", "depth"], "NAME=VALUE"),
        (["search", "space.py"], "FILE.py:NAME"),
        (["train", "two-blocks"], "The presets are"),
        (["report"], "There is no run"),
        (["status"], "There is no run"),
    ],
)
def test_invalid_usage_exits_with_message_and_creates_nothing(arguments, message, tmp_path):
    assert message in run_command(*arguments, cwd=tmp_path, expected_status=2).stderr
    assert not list(tmp_path.iterdir())


def test_download_is_offered_only_for_usable_run_directory(tmp_path, monkeypatch):
    prompts = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(click, "confirm", lambda question, **_: prompts.append(question))
    for stream in (sys.stdin, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    (tmp_path / "report.html").write_text("notes")
    with pytest.raises(InputError, match=r"report\.html"):
        offer_download({"data": None, "run_dir": tmp_path})
    assert prompts == []
    offer_download({"data": None, "run_dir": tmp_path / "new"})
    assert len(prompts) == 1


def test_status_rejects_newer_run_format(tmp_path):
    (tmp_path / "run.json").write_text('{"format": 99}')
    assert (
        "newer catdog-tune"
        in run_command("status", "--run-dir", tmp_path, expected_status=2).stderr
    )


def test_spaces_lists_both_spaces_and_every_preset():
    catalog = run_json("spaces")
    assert "learning_rate" in {entry["name"] for entry in catalog["spaces"]["transfer"]}
    assert set(catalog["presets"]) == {*TUTORIALS, "scratch-first", "transfer-first"}


def test_shell_completion_lists_commands():
    variables = {"_CATDOG_TUNE_COMPLETE": "bash_complete", "COMP_WORDS": "c tra", "COMP_CWORD": "1"}
    command = Path(sysconfig.get_path("scripts"), "catdog-tune")
    output = subprocess.check_output([command], env=os.environ | variables, text=True)
    assert output.split() == ["plain,transfer", "plain,train"]


def test_train_accepts_trial_json_from_status():
    trial = json.dumps({"id": "0003", "config": {"backbone": "vgg16", "dropout": 0.2}})
    recipe = read_recipe(trial, {"dropout": 0.5}, "custom")
    assert (recipe.space, recipe.config) == ("transfer", {"backbone": "vgg16", "dropout": 0.5})
    assert read_recipe("pooling", {"dropout": 0.5}, None).name != "pooling"
    for name in ("../up", "scratch-1"):
        with pytest.raises(InputError, match="cannot name a model"):
            read_recipe("pooling", {}, name)


def test_train_fills_defaults_and_rejects_unknown_override():
    assert read_recipe('{"depth": 3, "epochs": 2}', {}, None).config["input_size"] == 96
    with pytest.raises(InputError, match="has no backbone"):
        read_recipe("two-block", {"backbone": "vgg16"}, None)
