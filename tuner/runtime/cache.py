"""A file cache that all runs share, with a size limit and least-recently-used eviction.

Each process lists the entries that it uses in a lease file, and holds a lock on that file. The
kernel releases the lock when the process exits, so eviction can detect a stale lease.
"""

import fcntl
import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

import platformdirs

from results.errors import InputError
from results.files import PARTIAL_PREFIX, write_atomically

DEFAULT_SIZE_LIMIT_GB = 40

_PROCESS_TOKEN = os.urandom(4).hex()  # containers that share a cache can have equal process ids
_leases: dict[Path, tuple[TextIO, set[str]]] = {}
_thread_lock = threading.Lock()


def get_cache_root() -> Path:
    directory = os.environ.get("CATDOG_CACHE_DIR") or platformdirs.user_cache_dir("catdog-tune")
    return Path(directory).expanduser().absolute()


def get_entry_path(name: str) -> Path:
    # Entries are in a subdirectory, so eviction never removes other files in CATDOG_CACHE_DIR.
    return get_cache_root() / "entries" / name


def has_entry(name: str) -> bool:
    """Whether the entry exists. If it does, it is not evicted until this process exits."""
    _lease_entry(name)
    path = get_entry_path(name)
    with suppress(OSError):
        os.utime(path)
    return path.exists()


@contextmanager
def write_entry(name: str) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to the entry if the block succeeds.

    Do not write through a memory map: on a full disk that kills the process with SIGBUS, where
    an ordinary write raises OSError.
    """
    _lease_entry(name)
    evict_entries()  # temporary files of killed processes may be what fills the disk
    with write_atomically(get_entry_path(name)) as temporary_path:
        _lease_entry(temporary_path.name)
        yield temporary_path
    evict_entries()


def remove_entry(name: str) -> None:
    get_entry_path(name).unlink(missing_ok=True)


def evict_entries() -> None:
    """Remove unleased temporary files, and the oldest unleased entries above the size limit."""
    limit_bytes = _read_size_limit()
    with _lock_cache():
        entries = []
        with suppress(OSError), os.scandir(get_entry_path("")) as directory_entries:
            for entry in directory_entries:
                with suppress(FileNotFoundError):
                    stat = entry.stat()
                    entries.append((stat.st_mtime_ns, stat.st_size, entry.name))
        total_bytes = sum(size for _, size, _ in entries)
        leased_names = _collect_leased_names()
        for _, size, name in sorted(entries):
            is_evictable = total_bytes > limit_bytes or name.startswith(PARTIAL_PREFIX)
            if is_evictable and name not in leased_names:
                remove_entry(name)
                total_bytes -= size


def _read_size_limit() -> float:
    """Return CATDOG_CACHE_GB in bytes."""
    text = os.environ.get("CATDOG_CACHE_GB") or str(DEFAULT_SIZE_LIMIT_GB)
    with suppress(ValueError):
        if 0 <= float(text) <= math.inf:
            return float(text) * 1e9
    raise InputError(f"CATDOG_CACHE_GB is {text!r}. Set it to a number of gigabytes, such as 40.")


@contextmanager
def _lock_cache() -> Iterator[None]:
    """Serialize leasing and eviction across threads and processes."""
    lease_directory = get_cache_root() / "leases"
    lease_directory.mkdir(parents=True, exist_ok=True)
    with _thread_lock, (lease_directory / "lock").open("a") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        yield


def _lease_entry(name: str) -> None:
    lease_path = get_cache_root() / "leases" / f"{os.getpid()}-{_PROCESS_TOKEN}.lease"
    if lease_path in _leases and name in _leases[lease_path][1] and lease_path.exists():
        return
    with _lock_cache():
        if lease_path not in _leases or not lease_path.exists():
            _leases[lease_path] = lease_path.open("a"), set()
            fcntl.flock(_leases[lease_path][0], fcntl.LOCK_EX)
        lease_file, leased_names = _leases[lease_path]
        if name not in leased_names:
            lease_file.write(f"{name}\n")
            lease_file.flush()
            leased_names.add(name)


def _collect_leased_names() -> set[str]:
    """Return the entry names in all active leases, and remove the stale lease files."""
    names = set()
    for lease_path in (get_cache_root() / "leases").glob("*.lease"):
        with lease_path.open() as lease_file:
            try:
                fcntl.flock(lease_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                names.update(lease_file.read().splitlines())
            else:
                lease_path.unlink()
    return names
