"""Array rows cached under a key each, such as an image's content hash.

Rows are written in shards. A shard is one cache entry: a .npy array, followed by a second one that
holds its keys. So a new image adds a shard of one row, and the other rows stay where they are.
"""

import glob
import math
import mmap
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import DTypeLike, NDArray

from tuner.runtime import cache


@dataclass(frozen=True, eq=False)
class CachedRows:
    """A sequence of rows in the cache, which a worker can read once it has `entries`."""

    entries: tuple[str, ...]
    entry_indices: NDArray[np.int64]  # for each row, into `entries`
    row_indices: NDArray[np.int64]  # for each row, into its entry

    def __len__(self) -> int:
        return len(self.row_indices)

    def __add__(self, other: CachedRows) -> CachedRows:
        return CachedRows(
            self.entries + other.entries,
            np.concatenate([self.entry_indices, other.entry_indices + len(self.entries)]),
            np.concatenate([self.row_indices, other.row_indices]),
        )

    def __getitem__(self, selection: NDArray[Any] | slice) -> CachedRows:
        """The selected rows, without the entries that hold none of them."""
        used, entry_indices = np.unique(self.entry_indices[selection], return_inverse=True)
        entries = tuple(self.entries[index] for index in used)
        return CachedRows(entries, entry_indices, self.row_indices[selection])

    def map_rows(self) -> list[NDArray[Any]]:
        """A read-only, memory-mapped view of each row."""
        arrays = [_map_array(cache.get_entry_path(entry)) for entry in self.entries]
        locations = zip(self.entry_indices.tolist(), self.row_indices.tolist(), strict=True)
        return [arrays[entry_index][row_index] for entry_index, row_index in locations]

    def read_array(self) -> NDArray[Any]:
        """A writable copy of all rows, of which there must be at least one."""
        arrays = [_map_array(cache.get_entry_path(entry)) for entry in self.entries]
        rows = np.empty((len(self), *arrays[0].shape[1:]), arrays[0].dtype)
        for entry_index, array in enumerate(arrays):
            is_in_entry = self.entry_indices == entry_index
            rows[is_in_entry] = array[self.row_indices[is_in_entry]]
        return rows

    def read_row(self, index: int) -> NDArray[Any]:
        """One row, read without a memory map, so that resident memory stays flat. Thread-safe."""
        path = cache.get_entry_path(self.entries[self.entry_indices[index]])
        shape, dtype, offset = _get_array_header(path)
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        with path.open("rb", buffering=0) as file:
            file.seek(offset + int(self.row_indices[index]) * row_bytes)
            return np.frombuffer(file.read(row_bytes), dtype).reshape(shape[1:])


class RowCache:
    """The rows of one `namespace`, which must identify all that determines a key's row."""

    def __init__(self, namespace: str) -> None:
        self._prefix = f"{namespace}.shard-"
        self._locations: dict[str, tuple[str, int]] = {}  # of the requested keys only

    def find_missing_keys(self, keys: Iterable[str]) -> list[str]:
        """The distinct keys that have no row. Rows that are found stay until the process ends."""
        missing = dict.fromkeys(key for key in keys if key not in self._locations)
        if not missing:
            return []
        for entry, shard_keys in self._read_shard_keys():
            decoded_keys = map(bytes.decode, shard_keys.tolist())
            found = {key: (entry, row) for row, key in enumerate(decoded_keys) if key in missing}
            if found and cache.has_entry(entry):
                self._locations |= found
                missing = {key: None for key in missing if key not in found}
                if not missing:
                    break
        return list(missing)

    def list_keys(self) -> NDArray[np.bytes_]:
        """The keys of all shards. Unlike `find_missing_keys`, it does not prevent eviction."""
        shard_keys = [keys for _, keys in self._read_shard_keys()]
        return np.concatenate([np.empty(0, np.bytes_), *shard_keys])

    def write_rows(
        self,
        rows: Iterable[tuple[str, NDArray[Any]]],
        shape: tuple[int, ...],
        dtype: DTypeLike,
    ) -> None:
        """Stream `shape[0]` pairs of an ASCII key and its row into a new shard."""
        row_count = 0
        with self.open_shard(shape[1:], dtype) as append_row:
            for key, row in rows:
                append_row(key, row)
                row_count += 1
            if row_count != shape[0]:
                raise ValueError(f"rows has {row_count} items, but shape is {shape}")

    @contextmanager
    def open_shard(
        self, row_shape: tuple[int, ...], dtype: DTypeLike
    ) -> Iterator[Callable[[str, NDArray[Any]], None]]:
        """Yield a function that appends an ASCII key's row, for an unknown number of rows.

        The shard is created only if the block succeeds and has appended a row.
        """
        entry = f"{self._prefix}{os.urandom(8).hex()}.npy"
        header = {"descr": npy.dtype_to_descr(np.dtype(dtype)), "fortran_order": False}
        keys: list[str] = []
        file: BinaryIO | None = None

        def append_row(key: str, row: NDArray[Any]) -> None:
            nonlocal file
            if file is None:
                # Plain writes raise OSError on a full disk, where a memory map raises SIGBUS.
                path = stack.enter_context(cache.write_entry(entry))
                file = stack.enter_context(path.open("wb", buffering=1 << 20))
                npy.write_array_header_1_0(file, header | {"shape": (0, *row_shape)})
            file.write(np.ascontiguousarray(row, dtype).reshape(row_shape).data)
            keys.append(key)

        with ExitStack() as stack:
            yield append_row
            if file is not None:
                np.save(file, np.array(keys, np.bytes_))
                file.seek(0)  # NumPy pads the header, so its length is independent of shape[0].
                npy.write_array_header_1_0(file, header | {"shape": (len(keys), *row_shape)})
        self._locations |= {key: (entry, row) for row, key in enumerate(keys)}

    def locate_rows(self, keys: Sequence[str]) -> CachedRows:
        """Each of `keys` must have been found or written through this object."""
        locations = [self._locations[key] for key in keys]
        entries = sorted({entry for entry, _ in locations})
        entry_indices = {entry: index for index, entry in enumerate(entries)}
        return CachedRows(
            tuple(entries),
            np.array([entry_indices[entry] for entry, _ in locations], np.int64),
            np.array([row for _, row in locations], np.int64),
        )

    def _read_shard_keys(self) -> Iterator[tuple[str, NDArray[np.bytes_]]]:
        """Yield each shard's entry name and keys, most recently used first."""
        shards = []
        for path in cache.get_entry_path("").glob(f"{glob.escape(self._prefix)}*"):
            with suppress(FileNotFoundError):
                shards.append((path.stat().st_mtime_ns, path))
        for _, path in sorted(shards, reverse=True):
            try:
                with path.open("rb") as file:
                    _skip_array(file)
                    keys = np.load(file)
            except OSError, ValueError, EOFError:  # evicted meanwhile, or truncated
                continue
            yield path.name, keys


def _skip_array(file: BinaryIO) -> tuple[tuple[int, ...], np.dtype[Any], int]:
    """Seek past the array at the start of `file`, and return its shape, dtype and offset."""
    npy.read_magic(file)
    shape, _, dtype = npy.read_array_header_1_0(file)
    offset = file.tell()
    file.seek(math.prod(shape) * dtype.itemsize, os.SEEK_CUR)
    return shape, dtype, offset


@lru_cache(maxsize=4096)
def _get_array_header(path: Path) -> tuple[tuple[int, ...], np.dtype[Any], int]:
    with path.open("rb") as file:
        return _skip_array(file)


@lru_cache(maxsize=4096)
def _map_array(path: Path) -> NDArray[Any]:
    shape, dtype, offset = _get_array_header(path)
    with path.open("rb") as file:
        # np.memmap would keep a descriptor open for each of hundreds of shards.
        buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False)
    return np.ndarray(shape, dtype, buffer, offset)
