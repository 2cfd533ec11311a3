"""The package beside a user's own modules, settings and libraries."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from commands import run_command

CONSOLE_SCRIPT = Path(sys.executable).with_name("catdog-tune")
SPACE = """
import os
import warnings

import keras


def build(hp, classes):
    {statement}
    pixels = keras.Input((16, 16, 3))
    features = keras.layers.Conv2D(hp.Choice("filters", [2, 4]), 3)(pixels)
    features = keras.layers.GlobalAveragePooling2D()(features)
    return keras.Model(pixels, keras.layers.Dense(classes)(features))
"""


def run_python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


def search_space_file(directory, pets, statement, **options):
    (directory / "tuner.py").write_text(SPACE.format(statement=statement))
    counts = ["--max-trials", 1, "--max-epochs", 1, "--workers", 1]
    return run_command(
        "search", "tuner.py:build", "--data", pets, *counts, cwd=directory, **options
    )


def test_search_ignores_shadowing_files_and_disables_telemetry_in_workers(tmp_path, pets):
    for name in ("results.py", "search_spaces.py"):
        (tmp_path / name).write_text("raise SystemExit('imported the wrong module')")
    enabled = {"ORT_DISABLE_TELEMETRY": "", "ENABLE_RUNTIME_UPTIME_TELEMETRY": "1"}
    statement = "open('environment.txt', 'w').write(repr(dict(os.environ)))"

    assert "finished" in search_space_file(tmp_path, pets, statement, env=enabled).stderr

    environment = (tmp_path / "environment.txt").read_text()
    assert "'ORT_DISABLE_TELEMETRY': '1'" in environment
    assert "'ENABLE_RUNTIME_UPTIME_TELEMETRY': '0'" in environment


def test_deprecation_in_worker_is_an_error_under_tests(tmp_path, pets):
    statement = "warnings.warn('this call is deprecated', FutureWarning)"
    assert "FutureWarning" in search_space_file(tmp_path, pets, statement, expected_status=2).stderr


def test_console_script_ignores_working_directory_on_pythonpath(tmp_path, monkeypatch):
    (tmp_path / "tuner.py").write_text("raise SystemExit('imported the wrong module')")
    monkeypatch.setenv("PYTHONPATH", ".")
    assert b"Usage" in subprocess.check_output([CONSOLE_SCRIPT, "--help"], cwd=tmp_path)


@pytest.mark.parametrize(
    ("file", "name"), [("tuner.py", "tuner.py"), ("results/__init__.py", "results")]
)
def test_import_in_script_names_the_shadowing_path(tmp_path, file, name):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).touch()
    (tmp_path / "script.py").write_text("import catdog_tune")
    message = run_python(tmp_path / "script.py").stderr.splitlines()[-1]
    assert message.startswith(f"ImportError: {tmp_path / name} shadows") and "Rename" in message


def test_import_accepts_plain_results_directory(tmp_path):
    (tmp_path / "results").mkdir()
    (tmp_path / "script.py").write_text("from catdog_tune import InputError")
    assert run_python(tmp_path / "script.py").stderr == ""


def test_import_and_decoding_change_no_global_state(pets):
    program = f"""
import json, logging, os, sys, warnings
from PIL import Image

def get_state():
    pixel_limit, handlers = Image.MAX_IMAGE_PIXELS, logging.root.handlers
    return repr([pixel_limit, warnings.filters, os.environ, sys.path, handlers])

states = [get_state()]
import catdog_tune
states.append(get_state())
import numpy, cv2  # their own imports add warning filters and environment variables
states.append(get_state())
from catdog_tune import *
inspect({str(pets)!r})
print(json.dumps([*states, get_state()]))
"""
    before_import, after_import, before_use, after_use = json.loads(
        run_python("-c", program).stdout
    )
    assert after_import == before_import
    assert after_use == before_use


def test_hub_client_imported_earlier_reports_no_usage(monkeypatch):
    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY")
    monkeypatch.setenv("AI_AGENT", "some-agent")
    program = """
from huggingface_hub.utils import build_hf_headers
from search_spaces.backbones import BACKBONES, find_weights_file
find_weights_file(BACKBONES["mobilenetv2"])
print(build_hf_headers()["user-agent"])
"""
    fields = [field.split("/")[0] for field in run_python("-c", program).stdout.split("; ")]
    assert fields == ["unknown", "hf_hub", "python"]
