"""Real searches through the command line, during which workers and nodes are killed."""

import importlib.util
import json
import signal
import subprocess
import sysconfig
from contextlib import contextmanager
from pathlib import Path

import pytest
from runtime.fake_nvml import TESLA_T4
from workers.loopback_cluster import LoopbackCluster, requires_ray
from workers.processes import (
    build_environment,
    filter_workers,
    find_tagged_processes,
    kill_tagged_processes,
    list_network_sockets,
    wait_until,
)

from results.storage.run_directory import RunDirectory

COMMAND = Path(sysconfig.get_path("scripts"), "catdog-tune")
TRIAL_COUNT = 8
SMALL_MODEL_SETTINGS = ["input_size=32", "depth=2", "filters=16", "stem_stride=2", "residual=false"]
SEARCH_OPTIONS = ["--seed", 0, "--max-trials", TRIAL_COUNT, "--max-epochs", 6]
# One thread for each worker on any machine, so that floating-point sums are reproducible.
SINGLE_CORE_VARIABLES = {"LOKY_MAX_CPU_COUNT": "1", "CUDA_VISIBLE_DEVICES": ""}


class SearchProcess:
    def __init__(self, directory, data_directory, **variables):
        self.directory, self.log_path = directory / "run", directory / "log"
        self.data_directory = data_directory
        self.variables = SINGLE_CORE_VARIABLES | variables

    @contextmanager
    def start_command(self, *arguments):
        command = [str(argument) for argument in (COMMAND, *arguments, "--run-dir", self.directory)]
        variables = build_environment(self.directory, **self.variables)
        with (
            self.log_path.open("w") as log,
            subprocess.Popen(command, env=variables, stdout=log, stderr=log) as self.driver,
        ):
            try:
                yield self.driver
                wait_until(lambda: self.driver.poll() is not None, timeout=600)
                wait_until(lambda: not self.find_processes(), timeout=20)
            finally:
                kill_tagged_processes(self.directory)

    def start_search(self, *options):
        set_options = [
            argument for setting in SMALL_MODEL_SETTINGS for argument in ("--set", setting)
        ]
        return self.start_command("scratch", "--data", self.data_directory, *set_options, *options)

    def run_to_completion(self, *options):
        with self.start_search(*options) as driver:
            pass
        assert driver.returncode == 0, self.log_path.read_text()

    def find_processes(self):
        return find_tagged_processes(self.directory)

    def count_epochs(self):
        searches = RunDirectory(self.directory).read_search_logs()
        return sum(trial.epochs for log in searches for trial in log.search.trials.values())

    def wait_for_next_epoch(self):
        initial_count = self.count_epochs()
        wait_until(
            lambda: self.count_epochs() > initial_count or self.driver.poll() is not None,
            timeout=300,
        )
        assert self.driver.poll() is None, self.log_path.read_text()

    def read_results(self):
        status = [COMMAND, "status", "--json", "--run-dir", self.directory]
        search = json.loads(subprocess.check_output(status))["searches"]["scratch"]
        assert search["done"]
        assert not [trial for trial in search["trials"] if trial["state"] == "failed"]
        trial_results = [(t["config"], t["epochs"], t["val_loss"]) for t in search["trials"]]
        return search["best"], trial_results


@pytest.fixture(scope="module")
def expected_results(tmp_path_factory, pets):
    run = SearchProcess(tmp_path_factory.mktemp("reference"), pets)
    run.run_to_completion(*SEARCH_OPTIONS, "--workers", 1)
    _, trials = search_results = run.read_results()
    assert len({json.dumps(config, sort_keys=True) for config, _, _ in trials}) == TRIAL_COUNT
    return search_results


def test_two_workers_match_one_worker_after_worker_and_driver_kills(
    tmp_path, pets, expected_results
):
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under nohup, the driver would ignore it too
    run = SearchProcess(tmp_path, pets)
    with run.start_search(*SEARCH_OPTIONS, "--workers", 2) as driver:
        run.wait_for_next_epoch()
        assert not list_network_sockets(run.find_processes())
        killed_worker, _ = filter_workers(run.find_processes())
        killed_worker.kill()
        wait_until(lambda: len(set(filter_workers(run.find_processes())) - {killed_worker}) == 2)
        run.wait_for_next_epoch()
        driver.kill()
    assert "TensorFlow on 1 CPU core" in run.log_path.read_text()

    with run.start_search("--workers", 2) as driver:
        run.wait_for_next_epoch()
        driver.send_signal(signal.SIGHUP)
    assert driver.returncode == 128 + signal.SIGHUP

    run.run_to_completion("--workers", 2)
    assert run.read_results() == expected_results


@requires_ray
def test_search_resumes_on_and_off_ray_after_a_node_is_killed(tmp_path, pets, expected_results):
    with LoopbackCluster(tmp_path) as cluster:
        cluster.add_node("head")
        cluster.add_node("second")
        run = SearchProcess(tmp_path, pets, **cluster.variables)
        with run.start_search(*SEARCH_OPTIONS, "--workers", 1) as driver:
            run.wait_for_next_epoch()
            driver.terminate()
        assert driver.returncode == 128 + signal.SIGTERM

        with run.start_search("--ray", cluster.address) as driver:
            wait_until(
                lambda: all(any(tmp_path.glob(f"{n}/cache/entries/[!.]*")) for n in cluster.nodes)
            )
            assert not filter_workers(run.find_processes())
            cluster.kill_node("second")
            wait_until(
                lambda: "left the cluster" in run.log_path.read_text() or driver.poll() is not None
            )
            run.wait_for_next_epoch()
            driver.kill()
        assert "2 workers on 2 Ray nodes" in run.log_path.read_text()
        wait_until(lambda: not cluster.find_workers("head"), timeout=30)

    run.run_to_completion("--workers", 1)
    assert run.read_results() == expected_results


@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="the jax extra is not installed")
def test_search_and_report_on_jax_never_import_tensorflow(tmp_path, pets, monkeypatch):
    stub_directory = tmp_path / "stubs"
    stub_directory.mkdir()
    (stub_directory / "tensorflow.py").write_text(
        f"open({str(stub_directory / 'imported')!r}, 'w')\nraise ImportError"
    )
    monkeypatch.syspath_prepend(stub_directory)
    run = SearchProcess(tmp_path, pets, KERAS_BACKEND="jax")
    run.run_to_completion("--max-trials", 2, "--max-epochs", 2)
    assert "JAX on" in run.log_path.read_text()
    with run.start_command("report", "--top", 1) as driver:
        pass
    assert driver.returncode == 0, run.log_path.read_text()
    assert (run.directory / "report.html").exists()
    assert not (stub_directory / "imported").exists()


def test_search_started_on_a_gpu_keeps_its_defaults_on_a_cpu(tmp_path, pets, monkeypatch):
    """Workers skip verifying the fake GPU, and so run the GPU code path on the CPU."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(
        "import os\n"
        "from runtime.fake_nvml import TESLA_T4, FakeNvmlLibrary\n"
        "FakeNvmlLibrary([TESLA_T4]).install()\n"
        "if 'PJRT_NPROC' in os.environ:\n"
        "    from tuner.workers import worker_main\n"
        "    worker_main._verify_gpu = lambda keras: None\n"
    )
    monkeypatch.syspath_prepend(tmp_path / "site")
    run = SearchProcess(tmp_path, pets, CUDA_VISIBLE_DEVICES=TESLA_T4.uuid)
    run.run_to_completion("--max-trials", 1, "--max-epochs", 2)
    assert "1 × Tesla T4" in run.log_path.read_text()

    run.variables["CUDA_VISIBLE_DEVICES"] = ""
    run.run_to_completion("--max-trials", 2)
    assert "Tesla" not in run.log_path.read_text()
    assert len(run.read_results()[1]) == 2
    assert RunDirectory(run.directory).read_searches()[0].settings.device_kind == "gpu"
