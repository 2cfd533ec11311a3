"""The Ray actor on each node, which stores the node's artifacts and runs its workers."""

import os
import threading
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from results.files import write_atomically
from tuner.runtime import cache
from tuner.runtime.hardware import Hardware, detect_hardware
from tuner.workers.local import LocalWorker
from tuner.workers.protocols import WorkerConfig, WorkerRequest, WorkerResponse, WorkerStatus
from tuner.workers.ray.messages import ArtifactKey
from tuner.workers.tasks import TaskFailure

WORKER_STOPPED_RESPONSE = WorkerResponse(
    failure=TaskFailure("the worker was stopped", is_retryable=True),
    status=WorkerStatus.UNAVAILABLE,
)


class NodeAgent:
    """Ray calls these methods concurrently, from many threads."""

    def __init__(self, backend: str, hang_timeout: float) -> None:
        os.environ["KERAS_BACKEND"] = backend
        self._hang_timeout = hang_timeout
        self._workers: dict[int, LocalWorker] = {}
        self._killed_worker_ids: set[int] = set()  # `kill_worker` can arrive before `start_worker`
        self._lock = threading.Lock()
        self._open_transfers: dict[ArtifactKey, tuple[ExitStack, Path]] = {}

    def describe_node(self, core_count: int, has_gpus: bool) -> tuple[str, Hardware]:
        """Return the node's catdog-tune version, and the hardware that this actor has reserved."""
        hardware = replace(detect_hardware(), core_count=core_count)
        return version("catdog-tune"), hardware if has_gpus else replace(hardware, gpus=())

    def ping(self) -> None:
        """Return immediately, which shows that the actor is responsive."""

    def start_worker(self, worker_id: int, config: WorkerConfig) -> WorkerResponse:
        environment = {"CATDOG_WEIGHTS_DIR": str(_create_weights_directory())}
        with self._lock:
            if worker_id in self._killed_worker_ids:
                return WORKER_STOPPED_RESPONSE
            worker = self._workers[worker_id] = LocalWorker(config, self._hang_timeout, environment)
        return worker.wait_until_ready()

    def run_task(self, worker_id: int, request: WorkerRequest) -> WorkerResponse:
        worker = self._workers.get(worker_id)
        return worker.run_task(request) if worker else WORKER_STOPPED_RESPONSE

    def kill_worker(self, worker_id: int) -> None:
        with self._lock:
            self._killed_worker_ids.add(worker_id)
            worker = self._workers.pop(worker_id, None)
        if worker:
            worker.kill()

    def find_missing_artifacts(self, keys: list[ArtifactKey]) -> list[ArtifactKey]:
        """Return the keys that the node lacks. The others are not evicted while this actor runs."""
        return [key for key in keys if not _has_artifact(key)]

    def write_chunk(self, key: ArtifactKey, offset: int, chunk: bytes, total_bytes: int) -> None:
        """Append `chunk` to a temporary file, which the last chunk renames to the artifact."""
        if offset == 0:
            stack = ExitStack()
            self._open_transfers[key] = stack, stack.enter_context(_write_artifact(key))
        stack, temporary_path = self._open_transfers.pop(key)
        with stack:
            with temporary_path.open("ab") as file:
                file.write(chunk)
            if offset + len(chunk) < total_bytes:
                self._open_transfers[key] = stack.pop_all(), temporary_path


def _create_weights_directory() -> Path:
    directory = cache.get_cache_root() / "weights"
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def _get_weights_path(checksum: str) -> Path:
    return _create_weights_directory() / f"{checksum}.safetensors"


def _has_artifact(key: ArtifactKey) -> bool:
    if key.kind == "weights":
        return _get_weights_path(key.name).exists()
    return cache.has_entry(key.name)


def _write_artifact(key: ArtifactKey) -> AbstractContextManager[Path]:
    if key.kind == "weights":
        return write_atomically(_get_weights_path(key.name))
    return cache.write_entry(key.name)
