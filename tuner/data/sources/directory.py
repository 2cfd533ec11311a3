"""Walks a directory in sorted order, without hidden and operating system files."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from tuner.data.sources.image_file import PathParts

_IGNORED_NAMES = {
    "$recycle.bin",
    "@eadir",
    "__macosx",
    "__pycache__",
    "_ds_store",
    "desktop.ini",
    "ehthumbs.db",
    "icon\r",
    "lost+found",
    "system volume information",
    "thumbs.db",
}

type _Entries = Iterator[tuple[PathParts, os.stat_result | OSError]]
type _Inode = tuple[int, int]


def is_ignored_name(name: str) -> bool:
    return (
        name.startswith((".", "~$"))
        or name.lower() in _IGNORED_NAMES
        or name.endswith(("Zone.Identifier", ":encryptable"))
    )


def walk_directory(directory: Path) -> _Entries:
    """Yield each file's path relative to `directory`, with its stat result or the error."""
    resolved = directory.resolve()
    ancestors = frozenset(_get_inode(path.stat()) for path in (resolved, *resolved.parents))
    return _walk_subdirectory(str(directory), (), ancestors)


def _get_inode(status: os.stat_result) -> _Inode:
    return status.st_dev, status.st_ino


def _walk_subdirectory(directory: str, parts: PathParts, ancestors: frozenset[_Inode]) -> _Entries:
    # Paths are strings, because constructing a Path takes longer than the stat call.
    try:
        names = sorted(name for name in os.listdir(directory) if not is_ignored_name(name))  # noqa: PTH208
    except OSError as error:
        yield parts, error
        return
    if parts and "pyvenv.cfg" in names:  # a virtual environment, whose packages contain images
        return
    for name in names:
        path = f"{directory}/{name}"
        try:
            status = os.stat(path)  # noqa: PTH116
        except OSError as error:
            yield (*parts, name), error
            continue
        if stat.S_ISREG(status.st_mode):
            yield (*parts, name), status
        elif stat.S_ISDIR(status.st_mode) and _get_inode(status) not in ancestors:
            yield from _walk_subdirectory(path, (*parts, name), ancestors | {_get_inode(status)})
