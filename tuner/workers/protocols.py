"""The interfaces that local and Ray workers both implement, and the messages that they exchange."""

from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Protocol

from tuner.runtime.hardware import Device, Gpu, Hardware
from tuner.workers.tasks import TaskFailure


@dataclass(frozen=True)
class WorkerConfig:
    """The settings that cannot change after a worker process has started."""

    backend: str
    thread_count: int
    gpu: Gpu | None


@dataclass(frozen=True)
class WorkerRequest:
    """A serialized `WorkerTask`, and the device to run it on."""

    function: str
    pickled_argument: bytes  # only the worker unpickles it, and so imports its classes
    device: Device
    cache_entries: tuple[str, ...]
    weights_files: tuple[Path, ...]


class WorkerStatus(Enum):
    """A worker's condition after a request. Only a HEALTHY worker receives another."""

    HEALTHY = auto()
    OUT_OF_MEMORY = auto()
    CRASHED = auto()  # the process exited, was killed or hung; the task may be the cause
    UNAVAILABLE = auto()  # it did not start, or its node disconnected; the task is not the cause

    @property
    def is_lost(self) -> bool:
        return self in (WorkerStatus.CRASHED, WorkerStatus.UNAVAILABLE)


@dataclass(frozen=True)
class WorkerResponse:
    pickled_value: bytes = b""
    failure: TaskFailure | None = None
    status: WorkerStatus = WorkerStatus.HEALTHY
    memory_bytes: int = 0  # the worker's private resident memory after the request


class Worker(Protocol):
    """One process, which starts in the background. `kill` interrupts the two blocking methods."""

    def wait_until_ready(self) -> WorkerResponse:
        """Block until the worker has imported Keras and verified its GPU, or has failed to."""

    def run_task(self, request: WorkerRequest) -> WorkerResponse: ...

    def kill(self) -> None: ...


class Machine(Protocol):
    name: str
    hardware: Hardware

    def start_worker(self, config: WorkerConfig) -> Worker: ...


class Cluster(Protocol):
    def get_machines(self) -> list[Machine]:
        """Return the machines that are available now, without blocking."""

    def close(self) -> None: ...
