"""Lists and reads the members of zip archives, including nested ones."""

import hashlib
import os
import shutil
import threading
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import IO, override

from results.errors import InputError
from tuner.data.errors import UnreadableImageError
from tuner.data.names import parse_split
from tuner.data.sources.directory import is_ignored_name
from tuner.data.sources.image_file import ImageFile, get_stat_key

MAX_NESTING_DEPTH = 3
# Images barely compress, so an archive that exceeds both of these limits is a zip bomb.
MAX_COMPRESSION_RATIO = 100
MIN_DECOMPRESSION_LIMIT_BYTES = 2_000_000_000

_COMPRESSION_METHODS = (
    zipfile.ZIP_STORED,
    zipfile.ZIP_DEFLATED,
    zipfile.ZIP_BZIP2,
    zipfile.ZIP_LZMA,
)
_ENCRYPTED_FLAG, _UTF8_FLAG = 0x1, 0x800
_MIN_REDUNDANT_FRACTION = 0.9  # A few files may have been deleted after extraction.
_COMPARED_MEMBER_COUNT = 4
_read_lock = threading.Lock()

type _MatchKey = tuple[str, int, frozenset[str]]


class _ZipMember(ImageFile):
    __slots__ = ()

    @override
    @contextmanager
    def _open_stream(self) -> Iterator[IO[bytes]]:
        with _read_lock, _get_zip_file(self.disk_path).open(str(self.member)) as stream:
            yield stream


class _DecompressionLimit:
    """Limits the total uncompressed size of an archive and the archives nested in it."""

    def __init__(self, archive: ImageFile) -> None:
        self._path = archive.path
        self._remaining_bytes = max(
            MIN_DECOMPRESSION_LIMIT_BYTES, MAX_COMPRESSION_RATIO * archive.size
        )

    def consume_bytes(self, size: int) -> None:
        self._remaining_bytes -= size
        if self._remaining_bytes < 0:
            raise InputError(
                f"{self._path} decompresses to over {MAX_COMPRESSION_RATIO} times its size, which "
                "exceeds the limit for an archive. If you trust it, extract it and pass the "
                "directory."
            )


def has_archive_suffix(file: ImageFile) -> bool:
    return file.path.lower().endswith(".zip") and not file.error


def list_archive(archive: ImageFile) -> Iterator[ImageFile]:
    return _list_members(archive, _DecompressionLimit(archive), depth=1)


def _list_members(
    archive: ImageFile, limit: _DecompressionLimit, depth: int
) -> Iterator[ImageFile]:
    if depth > MAX_NESTING_DEPTH:
        raise InputError(
            f"{archive.path} exceeds the limit of {MAX_NESTING_DEPTH} nested zip archives. "
            "Extract the outer ones and pass the directory."
        )
    try:
        is_nested = archive.member is not None
        disk_path = _extract_nested_archive(archive) if is_nested else archive.disk_path
        members = {_decode_member_name(info): info for info in _get_zip_file(disk_path).infolist()}
    except (zipfile.BadZipFile, NotImplementedError, ValueError, PermissionError) as error:
        if not archive.parts:
            raise InputError(
                f"{archive.path} cannot be opened as a zip archive ({error}). It may be "
                "truncated: download or copy it again."
            ) from error
        yield replace(archive, error=f"a zip that cannot be opened: {error}")
        return
    limit.consume_bytes(sum(info.file_size for info in members.values()))
    for name, info in sorted(members.items(), key=lambda member: member[0].split("/")):
        parts = tuple(part for part in name.split("/") if part not in ("", "."))
        is_ignored = any(is_ignored_name(part) for part in parts if part != "..")
        if name.endswith("/") or not parts or is_ignored:
            continue
        is_encrypted = info.flag_bits & _ENCRYPTED_FLAG
        if is_encrypted or info.compress_type not in _COMPRESSION_METHODS:
            cause = "a password" if is_encrypted else "an unsupported compression method"
            raise InputError(f"{archive.path} has {cause}. Extract it and pass the directory.")
        member = _ZipMember(
            path="/".join((archive.path, *parts)),
            parts=archive.parts + parts,
            size=info.file_size,
            stat_key=f"{archive.stat_key} {info.CRC}",
            disk_path=disk_path,
            member=info.filename,
            error="its path leads outside the zip" if ".." in parts else None,
        )
        if has_archive_suffix(member):
            yield from _list_members(member, limit, depth + 1)
        else:
            yield member


def _extract_nested_archive(archive: ImageFile) -> str:
    """Copy `archive` into the cache, as a compressed member allows no random access."""
    from tuner.runtime import cache

    key = hashlib.sha256(f"{archive.stat_key} {archive.parts}".encode()).hexdigest()[:32]
    entry = f"inner-{key}.zip"
    if not cache.has_entry(entry):
        with (
            cache.write_entry(entry) as staged_path,
            zipfile.ZipFile(archive.disk_path) as parent,
            staged_path.open("wb") as output,
        ):
            try:
                shutil.copyfileobj(parent.open(str(archive.member)), output)
            except (zlib.error, EOFError) as error:
                raise zipfile.BadZipFile(error) from error
    return str(cache.get_entry_path(entry))


def _get_zip_file(path: str) -> zipfile.ZipFile:
    return _open_zip_file(path, get_stat_key(Path(path).stat()), os.getpid())


@lru_cache(maxsize=16)
def _open_zip_file(path: str, _stat_key: str, _pid: int) -> zipfile.ZipFile:
    return zipfile.ZipFile(path)


def _decode_member_name(info: zipfile.ZipInfo) -> str:
    name = info.filename
    if not info.flag_bits & _UTF8_FLAG:
        with suppress(UnicodeError):  # macOS writes UTF-8 names without setting the flag.
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


def find_redundant_archives(images: Sequence[ImageFile]) -> dict[str, str]:
    """Find archives whose images are also present extracted, or in another archive.

    Returns each one's relative path by its `disk_path`.
    """
    archives: dict[str, list[ImageFile]] = defaultdict(list)
    for image in images:
        if image.member is not None:
            archives[image.disk_path].append(image)
    if not archives:
        return {}
    seen: dict[_MatchKey, list[ImageFile]] = defaultdict(list)
    redundant = {}
    extracted = [image for image in images if image.member is None]
    for group in (extracted, *sorted(archives.values(), key=len, reverse=True)):
        if group is not extracted and _is_redundant(group, seen):
            path = group[0].relative_path
            redundant[group[0].disk_path] = path[: path.lower().rfind(".zip/")] + ".zip"
        else:
            for image in group:
                seen[_get_match_key(image)].append(image)
    return redundant


def _get_match_key(image: ImageFile) -> _MatchKey:
    """Include the splits in the path: a test.zip of training images must be reported as a leak."""
    splits = frozenset(filter(None, map(parse_split, image.parts[:-1])))
    return image.parts[-1], image.size, splits


def _is_redundant(
    members: Sequence[ImageFile], seen: Mapping[_MatchKey, Sequence[ImageFile]]
) -> bool:
    matched = [member for member in members if _get_match_key(member) in seen]
    if len(matched) < _MIN_REDUNDANT_FRACTION * len(members):
        return False
    try:  # Uncompressed images can all have the same size, so a few are compared by content.
        return all(
            member.read() in (other.read() for other in seen[_get_match_key(member)])
            for member in matched[:: 1 + len(matched) // _COMPARED_MEMBER_COUNT]
        )
    except UnreadableImageError:
        return False
