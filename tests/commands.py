"""Runs the real command in a subprocess."""

import json
import os
import subprocess
import sys
import time

COMMAND = [sys.executable, "-m", "catdog_tune"]
TINY_SEARCH_OPTIONS = ["--set=input_size=32", "--set=filters=16", "--set=depth=2", "--workers", 1]


def start_command(*arguments, env=None, **options):
    return subprocess.Popen(
        [*COMMAND, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, **(env or {})},
        **options,
    )


def run_command(*arguments, expected_status=0, **options):
    process = start_command(*arguments, **options)
    stdout, stderr = process.communicate(timeout=900)
    assert process.returncode == expected_status, stderr
    assert "Traceback" not in stderr
    return subprocess.CompletedProcess(arguments, expected_status, stdout, stderr)


def run_json(*arguments, **options):
    return json.loads(run_command(*arguments, "--json", **options).stdout)


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)


def read_events(journal_path, event_name):
    lines = journal_path.read_text().split("\n")[:-1] if journal_path.exists() else []
    return [event for event in map(json.loads, lines) if event["event"] == event_name]
