"""Finds and kills the processes that a test has started, by a tag in their environment."""

import os
import sys
import time
from contextlib import suppress

import psutil

TAG_VARIABLE = "CATDOG_TEST_PROCESS_TAG"  # every descendant inherits it, including an orphan


def wait_until(condition, timeout=180):
    end_time = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < end_time, f"the condition was not met within {timeout} s"
        time.sleep(0.05)
    return value


def build_environment(tag, **variables):
    python_path = os.pathsep.join(path for path in sys.path if path)
    return {**os.environ, "PYTHONPATH": python_path, TAG_VARIABLE: str(tag), **variables}


def find_tagged_processes(tag):
    processes = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(TAG_VARIABLE) == str(tag):
                processes.append(process)
    return processes


def filter_workers(processes):
    workers = []
    for process in processes:
        with suppress(psutil.Error):
            if "PJRT_NPROC" in process.environ():
                workers.append(process)
    return workers


def list_network_sockets(processes):
    sockets = []
    for process in processes:
        with suppress(psutil.Error):
            sockets += process.net_connections("inet")
    return sockets


def kill_tagged_processes(tag):
    for process in find_tagged_processes(tag):
        with suppress(psutil.Error):
            process.kill()
