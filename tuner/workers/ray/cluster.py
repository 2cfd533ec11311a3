"""The driver's side of a Ray cluster, whose nodes join, disconnect and share no file system."""

import functools
import hashlib
import importlib.util
import itertools
import logging
import secrets
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from results.errors import CatdogError, InputError, RetryableError
from results.telemetry import TELEMETRY_OPT_OUTS
from tuner.runtime import cache
from tuner.runtime.backend import get_backend_name
from tuner.workers.local import read_hang_timeout
from tuner.workers.protocols import (
    Machine,
    Worker,
    WorkerConfig,
    WorkerRequest,
    WorkerResponse,
    WorkerStatus,
)
from tuner.workers.ray.messages import ArtifactKey, ClusterState, NodeInfo, RpcRequest, RpcResponse
from tuner.workers.subprocesses import KILL_TIMEOUT_SECONDS, Connection, Subprocess
from tuner.workers.tasks import TaskFailure

logger = logging.getLogger(__name__)

CHUNK_BYTES = 32 * 2**20
SOCKET_TIMEOUT_SECONDS = 5
STARTUP_TIMEOUT_SECONDS = 120
ADDRESS_HINT = (
    "Run this command on a node of the cluster, and pass --ray the HOST:PORT that "
    "`ray start --head` printed, or `local` to use only this machine."
)


class NodeUnavailableError(Exception):
    """The node has disconnected, or its agent has raised an exception."""


class RayMachine:
    def __init__(self, node: NodeInfo, send_request: Callable[..., Future[RpcResponse]]) -> None:
        self.name, self.hardware, self.send_request = node.name, node.hardware, send_request
        self.is_available = True
        self.error_message: str | None = None
        # The artifacts that the node is known to have. Its agent's lease prevents their eviction.
        self.known_artifacts: set[ArtifactKey] = set()
        self._worker_ids = itertools.count()
        self._transfer_lock = threading.Lock()

    def start_worker(self, config: WorkerConfig) -> Worker:
        return RayWorker(self, next(self._worker_ids), config)

    def call_agent(self, method: str, *arguments: object) -> Any:
        response = self.send_request(method, *arguments).result()
        if response.is_disconnected or response.error_message:
            self.error_message = self.error_message or response.error_message
            self.is_available = False
            raise NodeUnavailableError
        return response.value

    def transfer_artifacts(self, request: WorkerRequest) -> None:
        """Send the files of `request` that the node lacks. Known artifacts cost no remote call."""
        weights_paths = {_get_weights_key(path): path for path in request.weights_files}
        keys = {ArtifactKey("cache_entry", name) for name in request.cache_entries}
        keys.update(weights_paths)
        if keys <= self.known_artifacts:
            return
        with self._transfer_lock:  # another worker's task may need the same files
            unknown_keys = sorted(keys - self.known_artifacts)
            for key in self.call_agent("find_missing_artifacts", unknown_keys):
                self._send_file(key, weights_paths.get(key) or cache.get_entry_path(key.name))
            self.known_artifacts.update(unknown_keys)

    def _send_file(self, key: ArtifactKey, path: Path) -> None:
        total_bytes = path.stat().st_size
        with path.open("rb") as file:
            for offset in range(0, max(total_bytes, 1), CHUNK_BYTES):
                self.call_agent("write_chunk", key, offset, file.read(CHUNK_BYTES), total_bytes)


class RayWorker:
    def __init__(self, machine: RayMachine, worker_id: int, config: WorkerConfig) -> None:
        self._machine, self._id, self._config = machine, worker_id, config

    def wait_until_ready(self) -> WorkerResponse:
        try:
            response: WorkerResponse = self._machine.call_agent(
                "start_worker", self._id, self._config
            )
        except NodeUnavailableError:
            return self._create_unavailable_response()
        return response

    def run_task(self, request: WorkerRequest) -> WorkerResponse:
        response = self._transfer_and_run_task(request)
        if response.failure and response.failure.is_retryable and not response.status.is_lost:
            # The node's cache may have been deleted since its artifacts were last checked.
            self._machine.known_artifacts.clear()
            response = self._transfer_and_run_task(request)
        return response

    def kill(self) -> None:
        with suppress(TimeoutError):
            self._machine.send_request("kill_worker", self._id).result(KILL_TIMEOUT_SECONDS)

    def _transfer_and_run_task(self, request: WorkerRequest) -> WorkerResponse:
        try:
            self._machine.transfer_artifacts(request)
            response: WorkerResponse = self._machine.call_agent("run_task", self._id, request)
        except NodeUnavailableError:
            return self._create_unavailable_response()
        return response

    def _create_unavailable_response(self) -> WorkerResponse:
        error_message = self._machine.error_message
        reason = f"failed ({error_message})" if error_message else "left the cluster"
        failure = TaskFailure(f"{self._machine.name} {reason}", is_retryable=True)
        return WorkerResponse(failure=failure, status=WorkerStatus.UNAVAILABLE)


class RayCluster:
    def __init__(self, address: str) -> None:
        if importlib.util.find_spec("ray") is None:
            raise InputError("--ray needs Ray. Run: pip install ray")
        _validate_address(address)
        self._address, self._start_time = address, time.monotonic()
        self._state: ClusterState | None = None
        self._machines: dict[int, RayMachine] = {}  # keyed by NodeInfo.id
        self._logged_warnings: set[str] = set()
        self._request_ids = itertools.count()
        self._pending_requests: dict[int, tuple[int, Future[RpcResponse]]] = {}  # node id, future
        self._is_disconnected = False
        entry_point = functools.partial(
            _run_gateway, address, get_backend_name(), read_hang_timeout()
        )
        self._gateway = Subprocess(entry_point, _build_gateway_environment(address))
        threading.Thread(target=self._receive_messages, daemon=True).start()

    def get_machines(self) -> list[Machine]:
        state = self._state
        has_timed_out = not state and time.monotonic() > self._start_time + STARTUP_TIMEOUT_SECONDS
        if self._is_disconnected or has_timed_out:
            raise self._create_connection_error()
        if not state:
            return []
        for name, reason in state.incompatible_nodes:
            problem = (
                f"{name} cannot run this search ({reason}). Install catdog-tune "
                f"{version('catdog-tune')} with the same extras there, in Ray's own environment."
            )
            if not self._machines:
                raise InputError(problem)
            self._log_warning_once(f"{problem} Continuing without it.")
        for node in state.nodes:
            if node.id not in self._machines:
                send_request = functools.partial(self._send_request, node.id)
                self._machines[node.id] = RayMachine(node, send_request)
        connected = [self._machines[node.id] for node in state.nodes]
        available: list[Machine] = [machine for machine in connected if machine.is_available]
        for machine in connected:
            if machine.error_message:  # the node is excluded, and its tasks are retried elsewhere
                problem = f"{machine.name} failed ({machine.error_message})."
                if not available:
                    raise RetryableError(
                        f"{problem} Fix the cause, then run the same command again to resume."
                    )
                self._log_warning_once(f"{problem} Continuing without it.")
        if not available:
            self._log_warning_once("Waiting for a Ray node with a free CPU.")
        return available

    def close(self) -> None:
        self._gateway.kill()

    def _send_request(self, node_id: int, method: str, *arguments: object) -> Future[RpcResponse]:
        request = RpcRequest(next(self._request_ids), node_id, method, arguments)
        future: Future[RpcResponse] = Future()
        self._pending_requests[request.id] = node_id, future
        self._gateway.connection.send(request)
        if self._is_disconnected:
            self._resolve_request(RpcResponse(request.id, is_disconnected=True))
        return future

    def _receive_messages(self) -> None:
        while message := self._gateway.connection.receive():
            if isinstance(message, ClusterState):
                self._state = message
                self._fail_orphaned_requests({node.id for node in message.nodes})
            else:
                self._resolve_request(message)
        self._gateway.kill()
        self._is_disconnected = True
        self._fail_orphaned_requests(set())

    def _fail_orphaned_requests(self, connected_node_ids: set[int]) -> None:
        for request_id, (node_id, _) in self._pending_requests.copy().items():
            if node_id not in connected_node_ids:
                self._resolve_request(RpcResponse(request_id, is_disconnected=True))

    def _resolve_request(self, response: RpcResponse) -> None:
        if pending_request := self._pending_requests.pop(response.request_id, None):
            _, future = pending_request
            future.set_result(response)

    def _create_connection_error(self) -> CatdogError:
        last_line = self._gateway.last_output.strip().rpartition("\n")[2] or "no response"
        error: CatdogError
        if self._state:
            error = RetryableError(
                f"The connection to the Ray cluster at {self._address} was lost. "
                "Run the same command again, with or without --ray, to resume."
            )
        elif self._address == "local":
            error = CatdogError(f"Ray did not start ({last_line}). Run without --ray local.")
        else:
            error = InputError(
                f"Cannot join a Ray cluster at {self._address} ({last_line}). {ADDRESS_HINT}"
            )
        error.add_note(self._gateway.last_output)
        return error

    def _log_warning_once(self, message: str) -> None:
        if message not in self._logged_warnings:
            self._logged_warnings.add(message)
            logger.warning(message)


def _get_weights_key(path: Path) -> ArtifactKey:
    return ArtifactKey("weights", _compute_checksum(path, path.stat().st_mtime_ns))


@functools.cache
def _compute_checksum(path: Path, mtime_ns: int) -> str:
    """Return the SHA-256 of `path`. `mtime_ns` only invalidates the cached result."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _validate_address(address: str) -> None:
    """Fail fast on a wrong address, which Ray would retry for many minutes."""
    if address in ("local", "auto"):
        return
    try:
        parts = urlsplit(f"//{address}")
        if parts.path or not (parts.hostname and parts.port):
            raise ValueError("it is not of the form HOST:PORT")
        socket.create_connection((parts.hostname, parts.port), SOCKET_TIMEOUT_SECONDS).close()
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot connect to --ray {address} ({reason}). {ADDRESS_HINT}") from error


def _build_gateway_environment(address: str) -> dict[str, str]:
    environment = dict(TELEMETRY_OPT_OUTS)
    if address == "local":
        environment |= {
            # Despite its name, this binds Ray to the loopback address on every platform.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            # Without a token, any user of this machine could run code through Ray's ports.
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
    return environment


def _run_gateway(address: str, backend: str, hang_timeout: float, connection: Connection) -> None:
    from tuner.workers.ray.gateway import run_gateway  # only the gateway process imports Ray

    run_gateway(address, backend, hang_timeout, connection)
