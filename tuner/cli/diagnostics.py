"""The checks of the `doctor` command. They download nothing and train nothing."""

import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from results.errors import CatdogError
from search_spaces.backbones import BACKBONES, WEIGHTS_DIRECTORY_VARIABLE, find_weights_file
from tuner.cli.output.hardware_text import format_hardware
from tuner.runtime import cache
from tuner.runtime.backend import BACKEND_TITLES, get_backend_name, load_keras
from tuner.runtime.hardware import GB, detect_hardware, get_worker_device
from tuner.workers.placement import compute_default_worker_count
from tuner.workers.pool import open_pool
from tuner.workers.tasks import WorkerTask

MIN_FREE_BYTES = GB
RECOMMENDED_FREE_BYTES = 10 * GB

type CheckState = Literal["ok", "warning", "problem"]


@dataclass(frozen=True)
class CheckResult:
    """The field names are keys of `doctor --json`."""

    name: str
    state: CheckState
    detail: str


def run_checks(run_directory: Path) -> list[CheckResult]:
    # The check names are released, as values in `doctor --json`.
    checks: dict[str, Callable[[], tuple[CheckState, str]]] = {
        "back end": _check_backend,
        "devices": _check_devices,
        **{f"{name} weights": partial(_check_weights, name) for name in BACKBONES},
        "cache": lambda: _check_directory(
            cache.get_cache_root(), "Set CATDOG_CACHE_DIR to another directory."
        ),
        "run folder": lambda: _check_directory(run_directory, "Pass another --run-dir."),
    }
    check_results = []
    for name, check in checks.items():
        try:
            check_results.append(CheckResult(name, *check()))
        except (CatdogError, OSError) as error:
            check_results.append(CheckResult(name, "problem", str(error)))
    return check_results


def verify_matmul(_: None) -> str:
    """In a worker, multiply two matrices in the device's fastest dtype, and return that dtype."""
    ops, dtype = load_keras().ops, get_worker_device().half_precision or "float32"
    ones = ops.ones((4, 4), dtype)
    if float(ops.sum(ops.matmul(ones, ones))) != 4**3:
        raise CatdogError(f"The backend's matrix product in {dtype} is wrong. Reinstall it.")
    return dtype


def _check_backend() -> tuple[CheckState, str]:
    name = get_backend_name()
    return "ok", f"{BACKEND_TITLES[name]} {version(name)} with Keras {version('keras')}"


def _check_devices() -> tuple[CheckState, str]:
    """Start a worker on each GPU, or one on the CPU, and run a task."""
    with open_pool(max(1, len(detect_hardware().gpus))) as pool:
        dtype = pool.call(WorkerTask("tuner.cli.diagnostics:verify_matmul", None))
        hardware = pool.hardware
    worker_count = compute_default_worker_count(hardware)
    detail = f"{format_hardware(hardware)}. Workers: {worker_count}. Precision: {dtype}."
    if hardware.gpu_problem:
        return "problem", f"{hardware.gpu_problem} {detail}"
    return "ok", detail


def _check_weights(backbone_name: str) -> tuple[CheckState, str]:
    backbone = BACKBONES[backbone_name]
    if path := find_weights_file(backbone):
        return "ok", str(path)
    weights = backbone.weights
    return "warning", (
        f"Not downloaded yet: `transfer` will download {weights.file_bytes / 1e6:.0f} MB. With no "
        f"network, save {weights.url} in a directory and set {WEIGHTS_DIRECTORY_VARIABLE} to it."
    )


def _check_directory(directory: Path, hint: str) -> tuple[CheckState, str]:
    """Check that `directory`, or its nearest existing ancestor, is writable and has free space."""
    directory = directory.absolute()
    existing_path = next(path for path in (directory, *directory.parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=existing_path).close()
    except OSError as error:
        return "problem", f"{directory} is not writable ({error.strerror}). {hint}"
    free_bytes = shutil.disk_usage(existing_path).free
    detail = f"{directory}, with {free_bytes / GB:.1f} GB free"
    if free_bytes >= RECOMMENDED_FREE_BYTES:
        return "ok", detail
    state: CheckState = "warning" if free_bytes >= MIN_FREE_BYTES else "problem"
    return state, f"{detail}, which a search may fill. {hint}"
