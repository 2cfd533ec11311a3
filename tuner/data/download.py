"""Downloads Microsoft's cats and dogs, resuming an interrupted transfer.

pooch is not used: it deletes a partial file and sends no Range header, so every interruption
would restart the 825 MB from zero.
"""

import http.client
import logging
import shutil
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from results.errors import CatdogError, InputError
from results.output_files import OutputFile, compute_content_hash, validate_outputs
from tuner.runtime.events import track_progress

logger = logging.getLogger(__name__)

URL = (
    "https://download.microsoft.com/download/3/E/1/3E1C3F21-ECDB-4869-8368-6DEBA77B919F/"
    "kagglecatsanddogs_5340.zip"
)
SIZE = 824_887_076
SHA256 = "b7974bd00a84a99921f36ee4403f089853777b5ae8d151c76a86e64900334af9"

_MAX_ATTEMPTS_WITHOUT_PROGRESS = 3
_TIMEOUT_SECONDS = 30
_ALTERNATIVE_HINT = "or obtain the images elsewhere and pass their directory or zip with --data"


def download_dataset(
    directory: Path, url: str = URL, sha256: str = SHA256, size: int = SIZE, *, force: bool = False
) -> Path:
    """Download the zip into `directory`, verify its checksum, and return its path."""
    target = directory / url.rsplit("/", 1)[-1]

    def is_downloaded(path: Path) -> bool:
        return path.is_file() and compute_content_hash(path) == sha256

    if is_downloaded(target):
        return target
    output = OutputFile(target, is_downloaded, force=force)
    validate_outputs(output)
    # Hidden names, so that a partial download is never listed as part of a data set.
    partial_path, lock_path = (
        directory / f".{target.name}.{suffix}" for suffix in ("part", "lock")
    )
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(lock_path, blocking=False):
            _fetch_with_retries(url, partial_path, size)
            if not is_downloaded(partial_path):
                partial_path.unlink()
                raise CatdogError(
                    f"The download from {url} has an unexpected checksum, and was deleted. "
                    f"The remote file may have changed. Try again, {_ALTERNATIVE_HINT}."
                )
            with output.stage() as staged_path:
                shutil.move(partial_path, staged_path)
    except Timeout:
        raise InputError(f"Another download into {directory} is running. Wait for it.") from None
    except OSError as error:
        raise CatdogError(
            f"Cannot write to {directory}: {error.strerror}. Fix that and run the command again."
        ) from error
    return target


class _NetworkError(Exception):
    pass


def _fetch_with_retries(url: str, partial_path: Path, size: int) -> None:
    partial_path.touch()
    max_offset, failure_count = partial_path.stat().st_size, 0
    while partial_path.stat().st_size < size:
        try:
            return _fetch_remaining_bytes(url, partial_path, size)
        except _NetworkError as error:
            offset = partial_path.stat().st_size
            max_offset, failure_count = (
                max(offset, max_offset),
                0 if offset > max_offset else failure_count + 1,
            )
            if failure_count >= _MAX_ATTEMPTS_WITHOUT_PROGRESS:
                raise CatdogError(
                    f"Could not download {url}: {error}. Run the command again to resume from "
                    f"{offset / size:.0%}, {_ALTERNATIVE_HINT}."
                ) from error
    return None


def _fetch_remaining_bytes(url: str, partial_path: Path, size: int) -> None:
    offset = partial_path.stat().st_size
    request = urllib.request.Request(url, headers={"Range": f"bytes={offset}-"} if offset else {})
    with _wrap_network_errors():
        response = urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS)
    is_resumed = response.status == http.HTTPStatus.PARTIAL_CONTENT
    with (
        response,
        partial_path.open("ab" if is_resumed else "wb") as file,
        track_progress("Downloading", size) as progress,
    ):
        progress.update(file.tell())
        while file.tell() <= size:
            with _wrap_network_errors():
                chunk = response.read1(1 << 20)
            if not chunk:
                if response.length:
                    raise _NetworkError("the connection was closed early")
                return
            file.write(chunk)
            progress.update(file.tell(), detail=f"{file.tell() / 1e6:.0f} of {size / 1e6:.0f} MB")


@contextmanager
def _wrap_network_errors() -> Iterator[None]:
    """Distinguish network errors, which are retried, from disk errors."""
    try:
        yield
    except (OSError, http.client.HTTPException) as error:
        raise _NetworkError(getattr(error, "reason", error)) from error
