import subprocess
import sys

import numpy as np
from commands import run_command, run_json
from data.image_sets import generate_files, write_files
from PIL import Image

from tuner.data.sources.image_file import get_stat_key


def test_json_and_sheet_do_not_modify_read_only_directory(tmp_path):
    data = write_files(
        tmp_path / "data",
        generate_files("train/{c}/{n}.jpg", 10, c=[0, 1]) | generate_files("test/{n}.jpg"),
    )

    def get_state():
        return {
            path: (get_stat_key(path.stat()), path.is_file() and path.read_bytes())
            for path in [data, *data.rglob("*")]
        }

    for path in get_state():
        path.chmod(0o555)
    before = get_state()
    summary = run_json("inspect", data, "--class-names", "cat,dog", "--sheet", tmp_path / "a.png")
    assert summary["classes"] == ["cat", "dog"]
    assert summary["splits"]["train"] == {"cat": 6, "dog": 6}
    assert summary["made_splits"] == {"validation": "train", "test": "train"}
    assert (summary["unlabelled"], summary["skipped"], summary["duplicates"]) == (4, [], [])
    assert summary["sizes"]["width"] == {"min": 64, "median": 64, "max": 64}
    original, augmented, *_ = np.array_split(np.asarray(Image.open(tmp_path / "a.png"), int), 4)
    assert min(original.std(), augmented.std()) > 30
    assert (
        "never written to"
        in run_command("inspect", data, "--sheet", data / "a.png", expected_status=2).stderr
    )
    assert get_state() == before
    for path in before:
        path.chmod(0o755)


def test_markup_and_control_characters_in_names_are_escaped(tmp_path):
    classes = ["[bold]cat", "dog\x1b[2J"]
    write_files(
        tmp_path, generate_files("{c}/{n}.jpg", c=classes) | {"[bold]cat/:cat:{0}\x07.jpg": b""}
    )
    output = run_command("inspect", tmp_path).stdout
    assert "[bold]cat/:cat:{0}\\x07.jpg: empty file" in output
    assert "dog\\x1b[2J" in output
    assert "\x1b" not in output
    assert Image.open(output.splitlines()[-1].split(": ")[1]).format == "PNG"


def test_inspect_does_not_load_keras(tmp_path):
    write_files(tmp_path, generate_files("{c}/{n}.jpg"))
    command = [sys.executable, "-X", "importtime", "-m", "catdog_tune", "inspect", tmp_path]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "search_spaces.augmentation" in imports
    assert "keras" not in imports
