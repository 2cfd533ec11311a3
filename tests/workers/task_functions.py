"""Functions for workers to run in tests."""

import hashlib
import os
import signal
import sys
import threading
import time
from pathlib import Path

import psutil

from tuner.runtime import cache
from tuner.runtime.hardware import get_worker_device
from tuner.workers.tasks import WorkerTask

leaked_buffers = []


def create_task(function, argument=None, **options):
    return WorkerTask(f"{function.__module__}:{function.__name__}", argument, **options)


def run_tasks(pool, tasks):
    """Submit all `tasks`, and return their results in order of completion."""
    for task in tasks:
        pool.submit(task)
    return list(iter(pool.wait_for_result, None))


def return_argument(argument):
    return argument


def raise_error(error):
    raise error


def get_worker_info(delay_seconds):
    time.sleep(delay_seconds or 0)
    return {
        "pid": os.getpid(),
        "thread_count": int(os.environ["TF_NUM_INTRAOP_THREADS"]),
        "gpu": os.environ["CUDA_VISIBLE_DEVICES"],
        "cache_directory": os.environ["CATDOG_CACHE_DIR"],
        "device": get_worker_device(),
    }


def print_to_both_streams(text):
    print(text, flush=True)
    print(text, file=sys.stderr, flush=True)


def record_attempt(log_path):
    """Append this process's id to `log_path`, and return the number of attempts so far."""
    with Path(log_path).open("a") as file:
        file.write(f"{os.getpid()}\n")
    return len(Path(log_path).read_text().split())


def inject_fault(argument):
    """Fail with `fault` in the first `failure_count` attempts, then return the attempt count."""
    log_path, fault, failure_count = argument
    attempt_count = record_attempt(log_path)
    if attempt_count <= failure_count:
        print_to_both_streams("output before the fault")
        {
            "SIGKILL": lambda: os.kill(os.getpid(), signal.SIGKILL),
            "SIGSTOP": lambda: os.kill(os.getpid(), signal.SIGSTOP),
            "deadlock": threading.Event().wait,
            "exit": lambda: os._exit(3),
            "out of memory": lambda: bytearray(2**60),
        }[fault]()
    return attempt_count


def compute_slowly(seconds):
    """Use 5% of a core for `seconds`, like a task on an overloaded machine."""
    for _ in range(round(seconds / 0.2)):
        end_time = time.process_time() + 0.01
        while time.process_time() < end_time:
            pass
        time.sleep(0.19)
    return os.getpid()


def require_exclusive_device(worker_pids):
    """Raise a backend's out-of-memory error while any other of `worker_pids` is alive."""
    if any(psutil.pid_exists(pid) for pid in worker_pids if pid != os.getpid()):
        raise RuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate")
    return "succeeded"


def leak_memory(byte_count):
    leaked_buffers.append(b"x" * byte_count)
    return os.getpid()


def inspect_cache_entry(name):
    """Return the entry's path, SHA-256 and inode."""
    path = cache.get_entry_path(name)
    return str(path), hashlib.sha256(path.read_bytes()).hexdigest(), path.stat().st_ino
