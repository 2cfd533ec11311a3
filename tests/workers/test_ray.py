import hashlib
import importlib.util
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from workers.loopback_cluster import LoopbackCluster, requires_ray
from workers.processes import (
    build_environment,
    find_tagged_processes,
    kill_tagged_processes,
    list_network_sockets,
    wait_until,
)
from workers.task_functions import (
    create_task,
    get_worker_info,
    inspect_cache_entry,
    raise_error,
    return_argument,
    run_tasks,
)

from results.errors import InputError, RetryableError
from tuner.cli.output.hardware_text import format_workers
from tuner.runtime import cache
from tuner.workers.pool import open_pool
from tuner.workers.ray.cluster import RayMachine
from tuner.workers.tasks import WorkerTask

pytestmark = [requires_ray, pytest.mark.usefixtures("keras_stub")]

CONTENT = os.urandom(2**20 + 5)
CHECKSUM = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """A cluster with one node, named "head"."""
    # Ray adds the driver's working directory, which may be the checkout, to each node's sys.path.
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tuner.workers.ray.cluster.CHUNK_BYTES", 2**18)
    with LoopbackCluster(tmp_path) as cluster:
        for name, value in cluster.variables.items():
            monkeypatch.setenv(name, value)
        cluster.add_node("head")
        yield cluster


def create_entry(name, content):
    with cache.write_entry(name) as path:
        path.write_bytes(content)
    return name


def test_missing_ray_raises_with_the_install_command(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="pip install ray"), open_pool(None, "local"):
        pass


@pytest.mark.parametrize("template", ["127.0.0.1:{}", "127.0.0.1", "ray://127.0.0.1:{}", ":x", ""])
def test_invalid_or_unreachable_address_raises(template):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        address = template.format(non_listening_socket.getsockname()[1])
        with pytest.raises(InputError, match="Cannot connect to --ray"), open_pool(None, address):
            pass


def test_nodes_receive_files_once_and_may_join_or_disconnect(cluster, tmp_path, worker_log):
    weights_path = tmp_path / "weights"
    weights_path.write_bytes(CONTENT)
    entry = create_entry("images", CONTENT)
    read_task = create_task(
        inspect_cache_entry, entry, cache_entries=(entry,), weights_files=(weights_path,)
    )
    with open_pool(None, cluster.address) as pool:
        description = format_workers(pool.hardware, pool.size, pool.ray_node_count)
        assert description.endswith("1 worker on 1 Ray node")
        cluster.add_node("second")
        wait_until(lambda: pool.call(create_task(return_argument, 1)) and pool.size == 2)

        node_files = {result.get_value() for result in run_tasks(pool, [read_task] * 8)}
        assert len(node_files) == 2  # a second transfer would have created another inode
        assert {checksum for _, checksum, _ in node_files} == {CHECKSUM}
        for node in cluster.nodes:
            assert any(path.startswith(str(tmp_path / node)) for path, _, _ in node_files)
        weights_directory = Path(pool.call(WorkerTask("os:getenv", "CATDOG_WEIGHTS_DIR")))
        assert [path.read_bytes() for path in weights_directory.glob("*.safetensors")] == [CONTENT]
        checkpoint = CONTENT * 20
        assert pool.call(create_task(return_argument, checkpoint)) == checkpoint
        with pytest.raises(InputError, match="invalid option"):
            pool.call(create_task(raise_error, InputError("invalid option")))

        pool.submit(create_task(get_worker_info, 2))
        pool.submit(create_task(get_worker_info, 2))
        cluster.kill_node("second")
        directories = [pool.wait_for_result().get_value()["cache_directory"] for _ in range(2)]
        assert directories == [str(tmp_path / "head" / "cache")] * 2
        assert pool.size == 1
        assert "left the cluster" in worker_log.text
    wait_until(lambda: not cluster.find_workers("head"), timeout=20)

    package_directory = tmp_path / "incompatible" / "tuner"
    package_directory.mkdir(parents=True)
    (package_directory / "__init__.py").write_text("raise ModuleNotFoundError('tuner')")
    cluster.add_node("incompatible", python_path_prefix=str(package_directory.parent))
    with (
        pytest.raises(InputError, match=r"cannot run this search.*Install catdog-tune"),
        open_pool(None, cluster.address) as pool,
    ):
        pool.call(create_task(return_argument))


def test_transfers_are_remembered_and_their_faults_are_retryable(cluster, tmp_path, monkeypatch):
    entries = tuple(create_entry(f"shard-{index}", CONTENT[:index]) for index in range(20))
    read_task = create_task(inspect_cache_entry, entries[-1], cache_entries=entries)
    node_entries_directory = tmp_path / "head" / "cache" / "entries"
    called_methods, call_agent = [], RayMachine.call_agent

    def record_call(machine, method, *arguments):
        called_methods.append(method)
        return call_agent(machine, method, *arguments)

    monkeypatch.setattr(RayMachine, "call_agent", record_call)
    with open_pool(None, cluster.address) as pool:
        _, expected_checksum, _ = pool.call(read_task)
        called_methods.clear()
        pool.call(read_task)
        assert called_methods == ["run_task"]

        shutil.rmtree(tmp_path / "head" / "cache")
        assert pool.call(read_task)[1] == expected_checksum

        with pytest.raises(RetryableError, match="absent-from-driver"):
            pool.call(create_task(return_argument, cache_entries=("absent-from-driver",)))

        shutil.rmtree(node_entries_directory)
        node_entries_directory.touch()  # makes every write fail, as a full disk does
        with pytest.raises(RetryableError, match=r"Ray node .* failed .*entries"):
            pool.call(read_task)


DRIVER_SCRIPT = """
import sys
from workers.task_functions import compute_slowly, create_task, return_argument
from tuner.workers.pool import open_pool

with open_pool(1, "local") as pool:
    print(pool.call(create_task(return_argument, "busy")), "ray" in sys.modules, flush=True)
    pool.call(create_task(compute_slowly, 600))
"""


def test_local_ray_binds_only_to_loopback_and_exits_with_the_driver(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", DRIVER_SCRIPT],
        env=build_environment(tmp_path),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as driver:
        try:
            assert driver.stdout.readline() == "busy False\n"
            processes = find_tagged_processes(tmp_path)
            assert not any("dashboard.py" in " ".join(p.cmdline()) for p in processes)
            sockets = list_network_sockets(processes)
            addresses = [address for s in sockets for address in (s.laddr, s.raddr) if address]
            hosts = {address.ip.removeprefix("::ffff:") for address in addresses}
            assert hosts and hosts <= {"127.0.0.1", "::1"}
            driver.kill()
            wait_until(lambda: not find_tagged_processes(tmp_path), timeout=20)
        finally:
            kill_tagged_processes(tmp_path)
