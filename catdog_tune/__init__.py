"""catdog-tune's Python API. Each function does what the command of the same name does."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from catdog_tune._import_path import validate_import_path

validate_import_path()

if TYPE_CHECKING:
    from results.errors import CatdogError, InputError
    from tuner.api import auto, inspect, report, search, space, status, train
    from tuner.inference.export import Export, export
    from tuner.inference.predict import Answer, Prediction, predict

__all__ = [
    "Answer",
    "CatdogError",
    "Export",
    "InputError",
    "Prediction",
    "auto",
    "export",
    "inspect",
    "predict",
    "report",
    "search",
    "space",
    "status",
    "train",
]

_DEFINING_MODULES = (
    "results.errors",
    "tuner.api",
    "tuner.inference.predict",
    "tuner.inference.export",
)


def __getattr__(name: str) -> Any:
    """Import on first use: NumPy's own import adds warning filters, and delays `--help`."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tuner.cli.display import install_display

    install_display()
    modules = map(import_module, _DEFINING_MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return __all__
