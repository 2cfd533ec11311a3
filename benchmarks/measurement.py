"""Measure a command's wall time, CPU time and memory, from process start to exit."""

import contextlib
import os
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import psutil

SAMPLE_INTERVAL_SECONDS = 0.5


@dataclass(frozen=True)
class Measurement:
    command: list[str]
    output: str
    seconds: float
    peak_megabytes: float  # of the whole process tree, excluding memory-mapped files
    peak_megabytes_by_quarter: list[float]
    machine_busy_seconds: float  # far above `cpu_seconds` if other processes were running
    cpu_seconds: float


def measure_command(
    command: Sequence[object], environment: Mapping[str, str] | None = None
) -> Measurement:
    arguments = [str(argument) for argument in command]
    start_time, initial_busy_seconds = time.perf_counter(), _get_machine_busy_seconds()
    megabytes = []
    cpu_seconds_by_pid: dict[int, float] = {}
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(arguments, stdout=output, env={**os.environ, **(environment or {})})
        while True:
            megabytes.append(_sample_process_tree(process, cpu_seconds_by_pid) / 1e6)
            with contextlib.suppress(psutil.TimeoutExpired):
                exit_status = process.wait(SAMPLE_INTERVAL_SECONDS)
                break
        seconds = time.perf_counter() - start_time
        if exit_status:
            raise subprocess.CalledProcessError(exit_status, arguments)
        output.seek(0)
        busy_seconds = _get_machine_busy_seconds() - initial_busy_seconds
        peaks = [float(quarter.max(initial=0)) for quarter in np.array_split(megabytes, 4)]
        cpu_seconds = sum(cpu_seconds_by_pid.values())
        return Measurement(
            arguments, output.read(), seconds, max(peaks), peaks, busy_seconds, cpu_seconds
        )


def _sample_process_tree(root: psutil.Process, cpu_seconds_by_pid: dict[int, float]) -> int:
    """Update `cpu_seconds_by_pid`, and return the tree's unshared resident bytes."""
    resident_bytes = 0
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                memory, cpu_times = process.memory_info(), process.cpu_times()
                resident_bytes += memory.rss - getattr(memory, "shared", 0)
                cpu_seconds_by_pid[process.pid] = cpu_times.user + cpu_times.system
    return resident_bytes


def _get_machine_busy_seconds() -> float:
    cpu_times = psutil.cpu_times()
    return float(cpu_times.user + cpu_times.system)
