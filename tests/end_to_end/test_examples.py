"""The examples in docs/, run as scripts."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
from commands import run_json
from PIL import Image

DOCS = Path(__file__).parents[2] / "docs"


def run_example(name, *arguments, cwd):
    command = [sys.executable, DOCS / "examples" / name, *arguments]
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_script_runs_without_main_guard(pets, tmp_path):
    stdout = run_example("from_python.py", pets, cwd=tmp_path)
    assert stdout.count("best trial:") == 1
    assert "build_tiny-1" in stdout
    assert (tmp_path / "tiny.keras").exists()


def test_search_runs_space_from_file(pets, tmp_path):
    space = f"{DOCS / 'examples/own_space.py'}:build"
    budget = ["--max-trials", 2, "--max-epochs", 1, "--workers", 1, "--set", "blocks=2"]
    status = run_json("search", space, "--data", pets, "--run-dir", tmp_path, *budget)
    trials = status["searches"]["own_space.build"]["trials"]
    assert [(t["state"], t["config"]["blocks"]) for t in trials] == [("completed", 2)] * 2


def test_built_in_space_learns_in_stock_tuner(tmp_path):
    """The example trains one epoch, so the classes are colors. Chance accuracy is 1/3."""
    rng = np.random.default_rng(0)
    for split, image_count in [("train", 500), ("validation", 20)]:
        for channel in range(3):
            directory = tmp_path / "images" / split / str(channel)
            directory.mkdir(parents=True)
            pixels = rng.integers(0, 100, (image_count, 8, 8, 3), np.uint8)
            pixels[..., channel] += 150
            for index, image in enumerate(pixels):
                Image.fromarray(image).save(directory / f"{index}.png")
    stdout = run_example("stock_tuner.py", tmp_path / "images", cwd=tmp_path)
    assert float(stdout.split("best score:")[1]) >= 0.95


def test_command_reference_is_up_to_date():
    expected = runpy.run_path(str(DOCS / "write_commands.py"))["render_reference"]()
    assert (DOCS / "commands.md").read_text(encoding="utf-8") == expected
