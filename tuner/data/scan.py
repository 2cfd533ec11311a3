"""The pass that hashes and decodes each image, skipping whatever is already cached.

The caches have two levels. One index for each source maps a file's path and stat key to its
content hash, so an unchanged file is not read. The metadata, fingerprint and base pixels are
cached by content hash, so a renamed or touched file is read but not decoded.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from results.files import read_json
from tuner.data.decoding import BASE_SIZE, DECODER_VERSION, Pixels, decode_with_metadata
from tuner.data.errors import FileReadError, UnreadableImageError
from tuner.data.near_duplicates import compute_fingerprint, find_near_duplicates
from tuner.data.parallel import map_in_threads
from tuner.data.sources import ImageFile
from tuner.runtime import cache
from tuner.runtime.events import track_progress
from tuner.runtime.row_cache import RowCache

_SCAN_VERSION = 4  # Increment it when the metadata, fingerprints or near-duplicates change.
_VERSION_TAG = f"v{DECODER_VERSION}.{_SCAN_VERSION}"
_METADATA_DTYPE = np.dtype(
    [
        ("width", np.int32),
        ("height", np.int32),
        ("mode", "S16"),
        ("format", "S16"),
        ("fingerprint", np.int16, 64),
    ]
)


class ImageMetadata(NamedTuple):
    """An unreadable file has only `error`."""

    content_hash: str = ""
    width: int = 0
    height: int = 0
    mode: str = ""
    format: str = ""
    error: str = ""


@dataclass(frozen=True)
class ScanResult:
    metadata: list[ImageMetadata]  # for each file
    near_duplicates: list[list[str]]  # pairs of content hashes


class _FileResult(NamedTuple):
    content_hash: str = ""
    error: str = ""
    is_cacheable: bool = True


def hash_content(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def open_pixel_cache(size: int) -> RowCache:
    """Return the cache of (size, size, 3) pixels, keyed by content hash."""
    return RowCache(f"pixels-{size}-v{DECODER_VERSION}")


def scan_images(source: Path, files: Sequence[ImageFile]) -> ScanResult:
    """Return the metadata of `files`, which are under `source`, and cache their base pixels."""
    index_entry = f"file-index-{_VERSION_TAG}-{hash_content(os.fsencode(source))}.json"
    index = _read_json_entry(index_entry) or {}
    keys = [f"{file.relative_path} {file.stat_key}" for file in files]
    results = [_FileResult(*index[key]) if key in index else None for key in keys]
    scanner = _Scanner()
    is_index_stale = False
    # A second iteration occurs only if rows that the first relied on were evicted during it.
    while pending := scanner.find_pending_indices(results):
        is_index_stale = True
        scanned = scanner.scan_files([files[file_index] for file_index in pending])
        for file_index, result in zip(pending, scanned, strict=True):
            results[file_index] = result
    complete = [result for result in results if result is not None]
    if is_index_stale:
        pairs = zip(keys, complete, strict=True)
        _write_json_entry(index_entry, {key: each[:2] for key, each in pairs if each.is_cacheable})
    return scanner.collect_result(complete)


class _Scanner:
    def __init__(self) -> None:
        self._metadata_cache = RowCache(f"metadata-{_VERSION_TAG}")
        self._pixel_cache = open_pixel_cache(BASE_SIZE)

    def find_pending_indices(self, results: Sequence[_FileResult | None]) -> list[int]:
        """Return the indices of the files that have no result, or whose rows are not cached."""
        hashes = [result.content_hash for result in results if result and not result.error]
        missing = {
            *self._metadata_cache.find_missing_keys(hashes),
            *self._pixel_cache.find_missing_keys(hashes),
        }
        return [
            index
            for index, result in enumerate(results)
            if result is None or result.content_hash in missing
        ]

    def scan_files(self, files: Sequence[ImageFile]) -> list[_FileResult]:
        """Read each file once, and stream the rows of uncached content into new shards."""
        cached = np.intersect1d(self._metadata_cache.list_keys(), self._pixel_cache.list_keys())
        results = []
        with (
            track_progress("Reading images", len(files)) as progress,
            self._metadata_cache.open_shard((), _METADATA_DTYPE) as append_metadata,
            self._pixel_cache.open_shard((BASE_SIZE, BASE_SIZE, 3), np.uint8) as append_pixels,
        ):
            for result, rows in map_in_threads(partial(_scan_file, cached_hashes=cached), files):
                results.append(result)
                if rows:
                    append_metadata(result.content_hash, rows[0])
                    append_pixels(result.content_hash, rows[1])
                progress.advance()
        return results

    def collect_result(self, results: Sequence[_FileResult]) -> ScanResult:
        # Sorted by content hash, so that near-duplicates do not depend on file names.
        hashes = sorted({result.content_hash for result in results if not result.error})
        if not hashes:
            return ScanResult([ImageMetadata(error=result.error) for result in results], [])
        rows = self._metadata_cache.locate_rows(hashes).read_array()
        fields = rows[["width", "height", "mode", "format"]].tolist()
        by_hash = {
            key: ImageMetadata(key, width, height, mode.decode(), image_format.decode())
            for key, (width, height, mode, image_format) in zip(hashes, fields, strict=True)
        }
        return ScanResult(
            [by_hash.get(each.content_hash) or ImageMetadata(error=each.error) for each in results],
            self._get_near_duplicates(hashes, rows["fingerprint"]),
        )

    def _get_near_duplicates(
        self, hashes: Sequence[str], fingerprints: NDArray[np.int16]
    ) -> list[list[str]]:
        entry = f"near-duplicates-{_VERSION_TAG}-{hash_content(''.join(hashes).encode())}.json"
        pairs: list[list[str]] | None = _read_json_entry(entry)
        if pairs is None:
            read_pixels = self._pixel_cache.locate_rows(hashes).read_row
            indices = find_near_duplicates(fingerprints.astype(np.float32), read_pixels)
            pairs = [[hashes[first], hashes[second]] for first, second in indices]
            _write_json_entry(entry, pairs)
        return pairs


def _scan_file(
    file: ImageFile, cached_hashes: NDArray[np.bytes_]
) -> tuple[_FileResult, tuple[NDArray[np.void], Pixels] | None]:
    """Return the result, with the metadata and pixel rows unless sorted `cached_hashes` has it."""
    try:
        content = file.read()
        content_hash = hash_content(content)
        position = cached_hashes.searchsorted(content_hash.encode())
        if cached_hashes[position : position + 1].tolist() == [content_hash.encode()]:
            return _FileResult(content_hash), None
        image = decode_with_metadata(content)
    except UnreadableImageError as error:
        is_cacheable = not isinstance(error, FileReadError)
        return _FileResult(error=error.reason, is_cacheable=is_cacheable), None
    fields = image.width, image.height, image.mode, image.format, compute_fingerprint(image.pixels)
    return _FileResult(content_hash), (np.array(fields, _METADATA_DTYPE), image.pixels)


def _read_json_entry(entry: str) -> Any:
    """Return None if the entry is missing or corrupt."""
    if cache.has_entry(entry):
        with suppress(ValueError):
            return read_json(cache.get_entry_path(entry))
    return None


def _write_json_entry(entry: str, value: object) -> None:
    with cache.write_entry(entry) as staged_path:
        staged_path.write_text(json.dumps(value))
