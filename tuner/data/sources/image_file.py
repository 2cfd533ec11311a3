"""One file of a data set, on disk or in an archive."""

import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import IO

from tuner.data.errors import FileReadError, UnreadableImageError

MAX_FILE_BYTES = 1_000_000_000
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff"),
    *(".heic", ".heif", ".hif", ".avif", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm", ".tga"),
    *(".pcx", ".psd", ".qoi", ".mpo", ".dib", ".sgi", ".dds", ".ico"),
)

type PathParts = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class ImageFile:
    """A file that may be an image. An archive format subclasses it and overrides `_open_stream`."""

    path: str  # for display: the listed path, then `parts`
    parts: PathParts  # relative to the listed path, with each archive as a directory
    size: int
    stat_key: str  # changes whenever the content does
    disk_path: str  # of the file, or of the archive that contains it
    member: str | None = None  # its name in that archive
    error: str | None = None  # why it cannot be read, if the listing already shows that

    @property
    def relative_path(self) -> str:
        return "/".join(self.parts)

    def read(self, max_bytes: int | None = None) -> bytes:
        """Return the content, or its first `max_bytes`. Thread-safe. Raises FileReadError."""
        if max_bytes is None:
            validate_file_size(self.size)
        if self.error:
            raise FileReadError(self.error)
        try:
            with self._open_stream() as stream:
                return stream.read(self.size + 1 if max_bytes is None else max_bytes)
        except Exception as error:  # Each compression method has its own error types.
            raise FileReadError(format_read_error(error)) from error

    def is_image(self) -> bool:
        """Whether the suffix or the magic number is an image's. The content may be corrupt."""
        if self.error:
            return False
        if self.parts[-1].lower().endswith(IMAGE_SUFFIXES):
            return True
        from tuner.data.decoding import has_image_magic_number

        with suppress(UnreadableImageError):
            return has_image_magic_number(self.read(16))
        return False

    def _open_stream(self) -> AbstractContextManager[IO[bytes]]:
        return open(self.disk_path, "rb")  # noqa: PTH123


def validate_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise FileReadError(f"larger than the limit of {MAX_FILE_BYTES / 1e9:g} GB for one file")


def format_read_error(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "does not exist"
    return f"cannot be read: {getattr(error, 'strerror', None) or error}"


def get_stat_key(status: os.stat_result) -> str:
    """Include ctime, which changes even if a tool restores the modification time."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def get_common_prefix(paths: Iterable[Sequence[str]]) -> PathParts:
    levels = takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    return tuple(names[0] for names in levels)
