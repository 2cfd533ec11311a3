import json

import pytest
from click.testing import CliRunner
from runtime.fake_nvml import TESLA_T4, install_fake_gpus

from tuner.cli.commands.doctor import doctor


@pytest.fixture(autouse=True)
def empty_weights_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("CATDOG_WEIGHTS_DIR", str(tmp_path))


def test_healthy_machine_passes_without_writing_files(tmp_path):
    result = CliRunner().invoke(doctor, ["--run-dir", str(tmp_path / "runs" / "a")])
    assert result.exit_code == 0, result.output
    for expected_text in ("back end", "CPU core", "vgg16 weights", "cache", "GB free"):
        assert expected_text in result.stdout
    assert not list(tmp_path.iterdir())


def test_each_problem_is_reported_with_its_fix(tmp_path, monkeypatch, worker_log):
    """The backend is real, so it fails to use the fake GPU."""
    install_fake_gpus(monkeypatch, TESLA_T4)
    (tmp_path / "vgg16.safetensors").write_text("truncated")
    (tmp_path / "file").touch()
    result = CliRunner().invoke(doctor, ["--json", "--run-dir", str(tmp_path / "file" / "run")])
    assert result.exit_code == 1
    checks = json.loads(result.stdout)["checks"]
    problems = {check["name"]: check["detail"] for check in checks if check["state"] == "problem"}
    assert problems.keys() == {"devices", "vgg16 weights", "run folder"}
    assert "cannot use the Tesla T4" in problems["devices"] and "pip install" in problems["devices"]
    assert "× Tesla" not in problems["devices"]  # so the CPU defaults apply
    assert "WARNING: No GPU is in use" in worker_log.text
    assert "--run-dir" in problems["run folder"]
