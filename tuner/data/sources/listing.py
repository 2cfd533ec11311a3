"""Selects the source for a path, and expands the archives in a directory."""

import os
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from results.errors import InputError
from tuner.data.sources.archive import has_archive_suffix, list_archive
from tuner.data.sources.directory import walk_directory
from tuner.data.sources.image_file import ImageFile, format_read_error, get_stat_key


def list_files(path: Path) -> Iterator[ImageFile]:
    """Yield the files under `path`, sorted by name. An archive counts as a directory."""
    try:
        status = path.stat()
    except OSError as error:
        raise InputError(f"{path} {format_read_error(error)}. Check the path.") from error
    if path.is_dir():
        return _list_directory(path)
    if not path.is_file():
        raise InputError(f"{path} is neither a regular file nor a directory. Check the path.")
    file = ImageFile(
        path=_escape_undecodable_bytes(str(path)),
        parts=(_escape_undecodable_bytes(path.name),),
        size=status.st_size,
        stat_key=get_stat_key(status),
        disk_path=str(path.absolute()),
    )
    if has_archive_suffix(file) or (not file.is_image() and zipfile.is_zipfile(path)):
        return list_archive(replace(file, parts=()))
    return iter([file])


def _list_directory(directory: Path) -> Iterator[ImageFile]:
    prefix = _escape_undecodable_bytes(str(directory)).rstrip("/") + "/"
    prefix = "" if directory == Path() else prefix
    root = str(directory.absolute())
    for parts, status in walk_directory(directory):
        if isinstance(status, OSError) and not parts:
            raise InputError(f"{directory} {format_read_error(status)}. Check its permissions.")
        relative_path = "/".join(parts)
        escaped_path = _escape_undecodable_bytes(relative_path)
        parts = parts if escaped_path == relative_path else tuple(escaped_path.split("/"))
        path = prefix + escaped_path
        if isinstance(status, OSError):
            yield ImageFile(path, parts, 0, "", "", error=format_read_error(status))
            continue
        disk_path = f"{root}/{relative_path}"
        file = ImageFile(path, parts, status.st_size, get_stat_key(status), disk_path)
        yield from list_archive(file) if has_archive_suffix(file) else [file]


def _escape_undecodable_bytes(name: str) -> str:
    """Replace surrogates with backslash escapes, so that `name` can be encoded as UTF-8."""
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")
