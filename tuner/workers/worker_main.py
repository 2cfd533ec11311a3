"""The main loop of a worker process: import Keras, then run tasks until the driver disconnects."""

import pickle
import pkgutil
import sys
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import cloudpickle
import psutil

from results.errors import CatdogError, RetryableError
from tuner.runtime.backend import claim_process, load_keras
from tuner.runtime.hardware import set_worker_device
from tuner.workers.protocols import WorkerConfig, WorkerRequest, WorkerResponse, WorkerStatus
from tuner.workers.subprocesses import Connection
from tuner.workers.tasks import TaskFailure

MAX_MESSAGE_LENGTH = 300
OUT_OF_MEMORY_SUBSTRINGS = (
    "MemoryError",
    "ResourceExhaustedError",
    "RESOURCE_EXHAUSTED",
    "CUDA_ERROR_OUT_OF_MEMORY",
    "_STATUS_ALLOC_FAILED",
    "std::bad_alloc",
)


def serve_requests(config: WorkerConfig, connection: Connection) -> None:
    connection.send(_capture_response(partial(_initialize_backend, config)))
    while request := connection.receive():
        connection.send(_capture_response(partial(_run_task, request)))


def create_error_response(error: BaseException) -> WorkerResponse:
    """Classify `error` as out of memory, as retryable, or as the task's own failure."""
    details = "".join(traceback.format_exception(error))
    is_retryable = isinstance(error, OSError | RetryableError)
    if isinstance(error, CatdogError):
        message = " ".join(str(error).split())
        return WorkerResponse(failure=TaskFailure(message, details, is_retryable, error))
    message = " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")
    if isinstance(error, MemoryError) or any(text in message for text in OUT_OF_MEMORY_SUBSTRINGS):
        failure = TaskFailure("out of memory", details)
        return WorkerResponse(failure=failure, status=WorkerStatus.OUT_OF_MEMORY)
    if len(message) > MAX_MESSAGE_LENGTH:  # the backends put the cause last, after a stack trace
        message = (
            f"{message[: MAX_MESSAGE_LENGTH // 3]} ... {message[-MAX_MESSAGE_LENGTH * 2 // 3 :]}"
        )
    return WorkerResponse(failure=TaskFailure(message, details, is_retryable))


def _initialize_backend(config: WorkerConfig) -> None:
    claim_process()
    keras = load_keras()
    if config.gpu:
        _verify_gpu(keras)


def _verify_gpu(keras: Any) -> None:
    """Raise unless a convolution runs on the GPU.

    Both backends silently fall back to the CPU, and load cuDNN only at the first convolution.
    """
    backend_module = sys.modules[keras.backend.backend()]
    if backend_module.__name__ == "jax":
        has_gpu = backend_module.default_backend() == "gpu"
    else:
        has_gpu = bool(backend_module.config.list_physical_devices("GPU"))
    if not has_gpu:
        raise CatdogError("the CUDA libraries are missing or fail to load")
    images, kernel = keras.ops.ones((1, 8, 8, 3)), keras.ops.ones((3, 3, 3, 8))
    keras.ops.convert_to_numpy(keras.ops.conv(images, kernel))


def _run_task(request: WorkerRequest) -> Any:
    set_worker_device(request.device)
    return pkgutil.resolve_name(request.function)(pickle.loads(request.pickled_argument))


def _capture_response(function: Callable[[], Any]) -> WorkerResponse:
    try:
        response = WorkerResponse(cloudpickle.dumps(function()))
    except (Exception, SystemExit) as error:
        response = create_error_response(error)
    memory = psutil.Process().memory_info()
    # Shared pages are memory-mapped cache entries, which the kernel can reclaim.
    return replace(response, memory_bytes=memory.rss - getattr(memory, "shared", 0))
