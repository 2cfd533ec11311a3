"""Worker processes on this machine, with hang detection. Each Ray node also runs these."""

import os
import threading
from contextlib import suppress
from functools import partial

import psutil

from results.errors import InputError
from results.formatting import format_duration
from tuner.runtime.hardware import detect_hardware
from tuner.workers.protocols import (
    Machine,
    WorkerConfig,
    WorkerRequest,
    WorkerResponse,
    WorkerStatus,
)
from tuner.workers.subprocesses import Subprocess
from tuner.workers.tasks import TaskFailure
from tuner.workers.worker_main import serve_requests

DEFAULT_HANG_TIMEOUT_SECONDS = 120.0
POLLS_PER_HANG_TIMEOUT = 20
MIN_CPU_FRACTION = 0.002  # more than the idle threads of a deadlocked backend use
THREAD_COUNT_VARIABLES = (
    "TF_NUM_INTRAOP_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "PJRT_NPROC",
)


def read_hang_timeout() -> float:
    """Return the seconds without CPU use after which a worker that has a task is killed."""
    value = os.environ.get("CATDOG_HANG_SECONDS") or DEFAULT_HANG_TIMEOUT_SECONDS
    with suppress(ValueError):
        if 0 < float(value) < threading.TIMEOUT_MAX:
            return float(value)
    raise InputError(f"CATDOG_HANG_SECONDS must be a number of seconds above 0, not {value!r}.")


class LocalWorker:
    def __init__(
        self, config: WorkerConfig, hang_timeout: float, extra_environment: dict[str, str]
    ) -> None:
        environment = extra_environment | _build_environment(config)
        self._subprocess = Subprocess(partial(serve_requests, config), environment)
        self._hang_timeout = hang_timeout
        self._request_count = 0
        self._is_busy = self._is_hung = False
        threading.Thread(target=self._kill_if_hung, daemon=True).start()

    def wait_until_ready(self) -> WorkerResponse:
        return self._fetch_response(None)

    def run_task(self, request: WorkerRequest) -> WorkerResponse:
        return self._fetch_response(request)

    def kill(self) -> None:
        self._subprocess.kill()

    def _fetch_response(self, request: WorkerRequest | None) -> WorkerResponse:
        self._request_count += 1
        self._is_busy = True  # set before sending, which blocks if the worker does not read
        if request:
            self._subprocess.connection.send(request)
        response: WorkerResponse | None = self._subprocess.connection.receive()
        self._is_busy = False
        if response:
            return response
        self.kill()
        reason = self._subprocess.exit_reason
        if self._is_hung:
            reason = f"hung, using no CPU for {format_duration(self._hang_timeout)}"
        output = self._subprocess.last_output
        failure = TaskFailure(f"the worker {reason}", output, is_retryable=True)
        return WorkerResponse(failure=failure, status=WorkerStatus.CRASHED)

    def _kill_if_hung(self) -> None:
        """Kill the worker if it uses no CPU time for the hang timeout while it has a request.

        A slow task on an overloaded machine still uses some CPU time. The timeout is counted in
        polls, so time during which the machine or the driver is suspended does not count.
        """
        poll_interval = self._hang_timeout / POLLS_PER_HANG_TIMEOUT
        idle_poll_count, last_request_count, last_cpu_seconds = 0, 0, 0.0
        with suppress(psutil.NoSuchProcess):
            while not self._subprocess.kill_requested.wait(poll_interval):
                if not (self._is_busy and (process := self._subprocess.process)):
                    continue
                cpu_seconds = _measure_cpu_seconds(process)
                cpu_fraction = abs(cpu_seconds - last_cpu_seconds) / self._hang_timeout
                if cpu_fraction >= MIN_CPU_FRACTION or last_request_count != self._request_count:
                    idle_poll_count = 0
                    last_request_count, last_cpu_seconds = self._request_count, cpu_seconds
                elif process.status() not in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP):
                    idle_poll_count += 1
                if idle_poll_count >= POLLS_PER_HANG_TIMEOUT:
                    self._is_hung = True
                    self.kill()


class LocalMachine:
    """This machine, as both a `Machine` and a `Cluster` that contains only itself."""

    name = "this machine"

    def __init__(self) -> None:
        self.hardware = detect_hardware()
        self._hang_timeout = read_hang_timeout()

    def start_worker(self, config: WorkerConfig) -> LocalWorker:
        return LocalWorker(config, self._hang_timeout, {})

    def get_machines(self) -> list[Machine]:
        return [self]

    def close(self) -> None:
        """Do nothing: the supervisor stops the workers, and no other resource is open."""


def _build_environment(config: WorkerConfig) -> dict[str, str]:
    return dict.fromkeys(THREAD_COUNT_VARIABLES, str(config.thread_count)) | {
        "TF_NUM_INTEROP_THREADS": str(min(config.thread_count, 2)),
        "KERAS_BACKEND": config.backend,
        "CUDA_VISIBLE_DEVICES": config.gpu.id if config.gpu else "-1",
        "JAX_PLATFORMS": "" if config.gpu else "cpu",
    }


def _measure_cpu_seconds(process: psutil.Process) -> float:
    """Return the CPU time of `process` and its descendants, such as a GPU kernel compiler."""
    seconds = sum(process.cpu_times()[:4])
    with suppress(psutil.NoSuchProcess):
        seconds += sum(sum(child.cpu_times()[:4]) for child in process.children(recursive=True))
    return float(seconds)
