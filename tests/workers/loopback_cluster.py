"""A real Ray cluster on the loopback address, whose nodes have separate caches.

Running this module starts one node.
"""

import importlib.util
import os
import secrets
import shutil
import subprocess
import sys
import tempfile

import pytest
from workers.processes import (
    build_environment,
    filter_workers,
    find_tagged_processes,
    kill_tagged_processes,
)

requires_ray = pytest.mark.skipif(
    not importlib.util.find_spec("ray"), reason="the ray extra is not installed"
)
# A node that is killed is detected in about 5 seconds, instead of 20.
FAST_HEALTH_CHECK_CONFIG = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 1000,
    "health_check_failure_threshold": 4,
}


class LoopbackCluster:
    def __init__(self, directory):
        self.directory, self.address, self.nodes = directory, "", {}
        self._ray_directory = tempfile.mkdtemp(prefix="ray")  # socket paths must be short
        self.variables = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback, with no route lookup
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_worker_niceness": "0",  # at the default, other tests would starve Ray's workers
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_TMPDIR": self._ray_directory,
        }

    def add_node(self, name, python_path_prefix=""):
        node_directory = self.directory / name
        node_variables = {
            "CATDOG_CACHE_DIR": str(node_directory / "cache"),
            "CATDOG_WEIGHTS_DIR": "",
            "CUDA_VISIBLE_DEVICES": "",
            "HF_HUB_CACHE": str(node_directory / "hub"),
            "HF_HUB_OFFLINE": "1",
        }
        self.nodes[name] = node = subprocess.Popen(
            [sys.executable, "-m", "workers.loopback_cluster", self.address, python_path_prefix],
            env=build_environment(node_directory, **(self.variables | node_variables)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.address = node.stdout.readline().strip()
        assert self.address.startswith("127.0.0.1:")

    def find_workers(self, name):
        return filter_workers(find_tagged_processes(self.directory / name))

    def kill_node(self, name):
        """Kill all of the node's processes, as a power failure would."""
        with self.nodes.pop(name):
            kill_tagged_processes(self.directory / name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in reversed(list(self.nodes)):
            self.kill_node(name)
        shutil.rmtree(self._ray_directory, ignore_errors=True)


def run_node(head_address, python_path_prefix):
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    from tuner.workers.ray.gateway import disable_dashboard

    if python_path_prefix:
        os.environ["PYTHONPATH"] = python_path_prefix + os.pathsep + os.environ["PYTHONPATH"]
    parameters = RayParams(
        gcs_address=head_address or None,
        node_ip_address="127.0.0.1",
        num_cpus=1,
        num_gpus=0,
        object_store_memory=200 * 2**20,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=0,
        _system_config={} if head_address else FAST_HEALTH_CHECK_CONFIG,
    )
    with disable_dashboard():
        node = Node(parameters, head=not head_address)
    print(node.gcs_address, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    run_node(*sys.argv[1:])
