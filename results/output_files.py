"""The overwrite rule for every output path that a user names.

Call `validate_outputs` before any work, then write inside `OutputFile.stage`.
"""

import csv
import hashlib
import itertools
import logging
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from results.errors import InputError

logger = logging.getLogger(__name__)

STAGING_PREFIX = ".catdog-tune-"
MAX_LINE_LENGTH = 1 << 22
MAX_SYMLINK_DEPTH = 40
_LEADERBOARD_COLUMNS = {"rank", "name", "space", "val_loss", "test_accuracy", "versus_champion"}


class OutputFile:
    """An output path: a file, a device or pipe, or with `is_directory` a directory.

    `is_own_output` recognizes an earlier output of the same kind by its content.
    `expected_hash` is the earlier output's hash, if the caller stores one.
    """

    def __init__(
        self,
        path: Path,
        is_own_output: Callable[[Path], bool],
        *,
        force: bool = False,
        is_directory: bool = False,
        expected_hash: str | None = None,
    ) -> None:
        self.path = path
        self.target = Path(os.path.realpath(path))
        self.descriptor = _find_descriptor(path)
        self.is_stdout = self.descriptor == 1
        self.is_stream = is_stream(path)
        self._is_own_output = is_own_output
        self._force, self._is_directory = force, is_directory
        self._expected_hash = expected_hash

    def validate(self) -> None:
        """Raise InputError if the path is unwritable or holds a foreign file. Creates nothing."""
        try:
            self._validate_writable()
            is_foreign = not (self.is_stream or _is_empty(self.target) or self._is_own_target())
        except OSError as error:
            raise InputError(f"Cannot write {self.path}: {error.strerror}.") from error
        if is_foreign and not self._force:
            raise InputError(
                f"{self.path} already exists and is not an earlier output of this command. "
                "Pass another path, or --force to replace it."
            )

    @contextmanager
    def stage(self) -> Iterator[Path]:
        """Yield a path in an empty temporary directory, and commit it if the block succeeds."""
        if self.is_stream:
            # Opened first, so that a FIFO's reader gets end-of-file if the block fails.
            with self._open_stream() as stream, tempfile.TemporaryDirectory() as directory:
                staged_path = Path(directory, "output")
                yield staged_path
                with staged_path.open("rb") as file:
                    shutil.copyfileobj(file, stream)
            return
        parent = _find_existing_parent(self.target)
        with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=parent) as directory:
            staged_path = Path(directory, "output")
            yield staged_path
            self._commit(staged_path)

    def _validate_writable(self) -> None:
        if self.descriptor is not None:
            os.write(self.descriptor, b"")  # raises if it is closed or read-only
        with suppress(FileNotFoundError):
            mode = self.path.stat().st_mode
            if stat.S_ISDIR(mode) and not self._is_directory:
                raise InputError(f"Cannot write {self.path}: it is a directory.")
            if self.is_stream and self._is_directory:
                raise InputError(f"Cannot write a directory to {self.path}, a device or pipe.")
            if self.descriptor is None and stat.S_ISSOCK(mode):
                raise InputError(f"Cannot write {self.path}: it is a socket.")
            if self.descriptor is None and not os.access(self.path, os.W_OK):
                raise InputError(f"Cannot write {self.path}: it is read-only.")
        if not self.is_stream:
            tempfile.TemporaryFile(dir=_find_existing_parent(self.target)).close()

    def _is_own_target(self) -> bool:
        is_same_type = self.target.is_dir() if self._is_directory else self.target.is_file()
        return is_same_type and self._is_own_output(self.target)

    def _open_stream(self) -> BinaryIO:
        if self.descriptor is None:
            return self.path.open("wb")
        # Reopening /dev/stdout would truncate a file that the shell redirected it to.
        return os.fdopen(os.dup(self.descriptor), "wb")

    def _commit(self, staged_path: Path) -> None:
        content_hash = compute_content_hash(staged_path)
        if staged_path.is_file():
            with staged_path.open("rb+") as file:
                os.fsync(file.fileno())
        self.target.parent.mkdir(parents=True, exist_ok=True)
        backup_path = displaced_path = None
        if self.target.exists():
            if self.target.is_dir() == staged_path.is_dir():
                shutil.copymode(self.target, staged_path)
            if self._needs_backup(content_hash):
                backup_path = displaced_path = _find_backup_path(self.target)
            elif self._is_directory:  # rename(2) cannot replace a non-empty directory
                displaced_path = staged_path.with_name("replaced")
        try:
            if displaced_path:
                self.target.rename(displaced_path)
            staged_path.replace(self.target)
        except BaseException:
            if displaced_path and displaced_path.exists() and not self.target.exists():
                displaced_path.rename(self.target)
            raise
        with suppress(OSError):  # a missing record only causes one extra backup
            record_path = _get_record_path(self.target)
            record_path.parent.mkdir(parents=True, exist_ok=True)
            record_path.write_text(content_hash)
        if backup_path:
            logger.info(f"{self.path} may have been edited, so it was renamed to {backup_path}.")

    def _needs_backup(self, content_hash: str) -> bool:
        """Evaluated at commit time, because the target can change during the work."""
        if _is_empty(self.target):
            return False
        known_hashes = {content_hash, self._expected_hash}
        with suppress(OSError, ValueError):
            known_hashes.add(_get_record_path(self.target).read_text())
        if compute_content_hash(self.target) in known_hashes:
            return False
        # --force discards a foreign file, but never a directory tree or edits to our output.
        return not self._force or self.target.is_dir() or self._is_own_target()


def validate_outputs(*outputs: OutputFile | None) -> None:
    """Validate all outputs of one command. None stands for an option that was not passed."""
    requested = [output for output in outputs if output]
    for first, second in itertools.permutations(requested, 2):
        if first.target.is_relative_to(second.target) and first.target != Path(os.devnull):
            raise InputError(
                f"The outputs {first.path} and {second.path} use the same path. "
                "Pass a different path for each."
            )
    for output in requested:
        output.validate()


def is_stream(path: Path) -> bool:
    """Return whether `path` is a device, a pipe or a file descriptor such as /dev/stdout."""
    with suppress(OSError):
        mode = path.stat().st_mode
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            return True
    return _find_descriptor(path) is not None


def compute_content_hash(path: Path) -> str:
    """Return a file's SHA-256, or for a directory that of its entries' names and hashes.

    Exports store this value, so the algorithm must not change.
    """
    if path.is_dir():
        entries = {entry.name: compute_content_hash(entry) for entry in sorted(path.iterdir())}
        return hashlib.sha256(ascii(entries).encode()).hexdigest()
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_predictions_csv(path: Path) -> bool:
    """Match `path`, `label`, `confidence` and `p_CLASS`, with or without a model's prefix."""
    columns = _read_csv_columns(path)
    prefixes = [name.removesuffix("confidence") for name in columns if name.endswith("confidence")]
    return "path" in columns and any(
        f"{prefix}label" in columns and any(name.startswith(f"{prefix}p_") for name in columns)
        for prefix in prefixes
    )


def is_leaderboard_csv(path: Path) -> bool:
    return _read_csv_columns(path) >= _LEADERBOARD_COLUMNS


def is_leaderboard_markdown(path: Path) -> bool:
    """Match the bold verdict followed by the table header; notes that quote the table do not."""
    verdict, _, header = _read_first_lines(path, 3)
    is_header = re.match(r"\| *# *\| *Model *\| *Space *\| *Configuration *\|", header)
    return verdict.startswith("**") and bool(is_header)


def _read_csv_columns(path: Path) -> set[str]:
    """Return the header's names, also after a spreadsheet changed the delimiter or quoting."""
    (header,) = _read_first_lines(path, 1)
    with suppress(csv.Error):
        rows = [next(csv.reader([header], delimiter=delimiter)) for delimiter in ",;\t"]
        return {name.strip() for row in rows for name in row}
    return set()


def _read_first_lines(path: Path, line_count: int) -> list[str]:
    with path.open("rb") as binary_file:
        is_utf16 = binary_file.read(2) in (b"\xff\xfe", b"\xfe\xff")
    with path.open(encoding="utf-16" if is_utf16 else "utf-8-sig", errors="replace") as file:
        return [file.readline(MAX_LINE_LENGTH) for _ in range(line_count)]


def _is_empty(path: Path) -> bool:
    """Return whether replacing `path` loses no content, as with a file that mktemp created."""
    if path.is_dir():
        return not any(path.iterdir())
    return not path.exists() or (path.is_file() and path.stat().st_size == 0)


def _find_descriptor(path: Path) -> int | None:
    """Return N if `path` is /dev/fd/N or a symbolic link to it."""
    descriptor_directory = os.path.realpath("/dev/fd")
    with suppress(OSError):  # readlink raises at the end of the chain
        for _ in range(MAX_SYMLINK_DEPTH):
            if path.name.isdecimal() and os.path.realpath(path.parent) == descriptor_directory:
                return int(path.name)
            path = path.parent / path.readlink()
    return None


def _find_existing_parent(path: Path) -> Path:
    return next((parent for parent in path.parents if parent.exists()), path)


def _find_backup_path(path: Path) -> Path:
    candidates = (path.with_stem(f"{path.stem}.backup-{index}") for index in itertools.count(1))
    return next(candidate for candidate in candidates if not os.path.lexists(candidate))


def _get_record_path(target: Path) -> Path:
    """Return the cache file that holds the hash of the content last written to `target`."""
    import platformdirs

    root = os.environ.get("CATDOG_CACHE_DIR") or platformdirs.user_cache_dir("catdog-tune")
    return Path(root, "outputs", hashlib.sha256(os.fsencode(target)).hexdigest()).expanduser()
