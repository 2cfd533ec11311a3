"""Keeps a user's tuner.py or results.py from being imported in place of our packages."""

import os.path
import sys
from importlib.util import find_spec

PACKAGES = ("results", "search_spaces", "tuner")
INSTALL_DIRECTORY = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))


def validate_import_path() -> None:
    """The command drops the working directory from `sys.path`. A script's path is not ours."""
    working_directory = os.path.realpath(os.curdir)
    if _is_command() and working_directory != INSTALL_DIRECTORY:
        sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != working_directory]
    for package in PACKAGES:
        if path := _find_shadowing_path(package):
            raise ImportError(
                f"{path} shadows catdog-tune's own package {package!r}. "
                f"Rename it, for example to my_{os.path.basename(path)}.",
                name=package,
            )


def _is_command() -> bool:
    if sys.argv[:1] == ["-m"]:  # until Python has located the module that it is to run
        return sys.orig_argv[-len(sys.argv)].endswith("catdog_tune")
    return any(os.path.basename(name).startswith("catdog-tune") for name in sys.argv[:1])


def _find_shadowing_path(package: str) -> str | None:
    spec = find_spec(package)
    if spec is None:
        return None
    path = next(iter(spec.submodule_search_locations or [str(spec.origin)]))
    is_ours = os.path.realpath(path) == os.path.realpath(os.path.join(INSTALL_DIRECTORY, package))
    return None if is_ours else path
