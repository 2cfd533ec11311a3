"""Detects that a data set is unmodified, without reading its files."""

import hashlib
import os
from pathlib import Path

from tuner.data.sources.directory import walk_directory
from tuner.data.sources.image_file import get_stat_key


def compute_stat_fingerprint(path: Path) -> str:
    """Hash the names, sizes and timestamps under a directory, or one file's size and timestamps.

    Equal fingerprints imply equal content, but different ones do not imply different content.
    """
    if path.is_dir():
        hash_inputs = []
        for path_parts, stat_result in walk_directory(path):
            stat_key = (
                str(stat_result.errno)
                if isinstance(stat_result, OSError)
                else get_stat_key(stat_result)
            )
            hash_inputs += ["/".join(path_parts), stat_key]
    else:
        hash_inputs = [get_stat_key(path.stat()) if path.exists() else "missing"]
    return hashlib.sha256(os.fsencode("\0".join(hash_inputs))).hexdigest()[:32]
