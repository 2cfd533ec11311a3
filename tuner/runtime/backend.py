"""Selects the Keras backend, and imports Keras on demand without its start-up messages."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType

from results.errors import InputError
from results.files import read_json
from results.telemetry import disable_telemetry

BACKEND_TITLES = {"tensorflow": "TensorFlow", "jax": "JAX"}

ENVIRONMENT_DEFAULTS = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    # By default, both backends allocate most of a GPU's memory at their first operation.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}

# Keras, KerasTuner and TensorFlow import these if installed, for features that no search uses.
OPTIONAL_IMPORTS = ("IPython", "cv2", "matplotlib", "pandas", "sklearn")

_is_process_claimed = False


def claim_process() -> None:
    """Declare that this process is a command or a worker, and not a user's notebook or script.

    `load_keras` is then faster, because it skips `OPTIONAL_IMPORTS` and the other backend.
    """
    global _is_process_claimed
    _is_process_claimed = True
    disable_telemetry()


def get_backend_name() -> str:
    """Return the backend that Keras has loaded, or else the one that it would load."""
    if "keras" in sys.modules and hasattr(sys.modules["keras"], "backend"):
        name, source = sys.modules["keras"].backend.backend(), "The imported Keras"
    elif os.environ.get("KERAS_BACKEND"):
        name, source = os.environ["KERAS_BACKEND"], "KERAS_BACKEND"
    else:
        keras_home = Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser()
        name, source = "tensorflow", str(keras_home / "keras.json")
        with suppress(OSError, ValueError):  # Keras also ignores a missing or invalid file
            name = read_json(Path(source)).get("backend", name)
    if name not in BACKEND_TITLES:
        raise InputError(
            f"{source} selects the backend {name!r}, which catdog-tune does not support. "
            "Set KERAS_BACKEND to tensorflow or jax."
        )
    if name not in sys.modules and importlib.util.find_spec(name) is None:
        raise InputError(f"The {name} backend is not installed. Run: pip install {name}")
    return str(name)


def load_keras() -> ModuleType:
    """Import Keras without start-up messages, and without initializing a GPU."""
    if "keras" not in sys.modules:
        name = get_backend_name()
        disable_telemetry()
        for variable, value in ENVIRONMENT_DEFAULTS.items():
            os.environ.setdefault(variable, value)
        blocked_modules = [*OPTIONAL_IMPORTS] if _is_process_claimed else []
        if name == "jax":
            blocked_modules += ["tensorflow"]
        elif _is_process_claimed:
            blocked_modules += ["jax", "scipy"]
        with _suppress_native_stderr(), _block_imports(blocked_modules):
            importlib.import_module("keras")
            # Keras tests for TensorFlow once, by importing it, and caches the result.
            _ = importlib.import_module("keras.src.utils.module_utils").tensorflow.available
            if _is_process_claimed:
                importlib.import_module("keras_tuner")
    return importlib.import_module("keras")


@contextmanager
def _block_imports(module_names: Iterable[str]) -> Iterator[None]:
    """Make importing each of `module_names` raise ImportError, unless it is already imported."""
    blocked_names = {name for name in module_names if name not in sys.modules}
    sys.modules.update(dict.fromkeys(blocked_names))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in blocked_names:
            del sys.modules[name]


@contextmanager
def _suppress_native_stderr() -> Iterator[None]:
    """Redirect file descriptor 2, which TensorFlow writes to before it reads its log level."""
    sys.stderr.flush()
    original_descriptor = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as null_file:
            os.dup2(null_file.fileno(), 2)
        yield
    finally:
        sys.stderr.flush()
        os.dup2(original_descriptor, 2)
        os.close(original_descriptor)
