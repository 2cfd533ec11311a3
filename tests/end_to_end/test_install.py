import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
PACKAGES = ["catdog_tune", "results", "search_spaces", "tuner"]


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """The wheel, unpacked away from the checkout. Its requirements are the tests' own."""
    directory = tmp_path_factory.mktemp("install")
    for name in [*PACKAGES, "README.md", "setup.cfg", "pyproject.toml"]:
        copy = shutil.copytree if name in PACKAGES else shutil.copy
        (directory / "source").mkdir(exist_ok=True)
        copy(CHECKOUT / name, directory / "source" / name)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", directory / "source"]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = directory.glob("source/dist/*.whl")
    shutil.unpack_archive(wheel, directory / "site", "zip")
    return directory / "site"


def test_demo_from_wheel_runs_scratch_search_without_network(site_directory, tmp_path):
    variables = {
        "PYTHONPATH": str(site_directory),
        "HF_HOME": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": "1",
        "CATDOG_WEIGHTS_DIR": "",
    }
    program = "import tuner; print(tuner.__file__); from tuner.cli.main import main; main()"
    options = ["--max-trials", "1", "--workers", "1", "--time-budget", "30s"]
    result = subprocess.run(
        [sys.executable, "-c", program, "demo", *options],
        env=os.environ | variables,
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith(str(site_directory))
    assert "skips the transfer search" in result.stderr and "scratch-1" in result.stdout
    assert (tmp_path / "runs/demo/report.html").exists()
