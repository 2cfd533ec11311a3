import os
import shutil
import subprocess
import sys

import pytest

from results.errors import InputError
from tuner.runtime import cache

LEASE_SCRIPT = """
import sys
from tuner.runtime import cache
cache.has_entry("leased")
with cache.write_entry("unfinished") as temporary_path:
    temporary_path.write_bytes(b"x")
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def small_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CATDOG_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("CATDOG_CACHE_GB", "250e-9")


def create_unleased_entry(name, mtime, size=100):
    cache.get_entry_path(name).parent.mkdir(exist_ok=True)
    cache.get_entry_path(name).write_bytes(bytes(size))
    os.utime(cache.get_entry_path(name), (mtime, mtime))


def list_entries():
    return {path.name for path in cache.get_entry_path("any").parent.iterdir()}


def test_eviction_removes_only_the_least_recently_used_entries(tmp_path):
    (tmp_path / "notes.txt").write_bytes(bytes(999))
    for mtime, name in enumerate(["oldest", "older", "old"]):
        create_unleased_entry(name, mtime)
    with cache.write_entry("new") as temporary_path:
        temporary_path.write_bytes(bytes(100))
    assert list_entries() == {"old", "new"}
    assert (tmp_path / "notes.txt").exists()


def test_leased_entry_is_kept_above_the_size_limit():
    create_unleased_entry("large", 0, size=999)
    assert cache.has_entry("large")
    cache.evict_entries()
    assert list_entries() == {"large"}


def test_entry_is_leased_again_after_the_cache_is_deleted(tmp_path):
    cache.has_entry("large")
    shutil.rmtree(tmp_path / "leases")
    create_unleased_entry("large", 0, size=999)
    assert cache.has_entry("large")
    cache.evict_entries()
    assert list_entries() == {"large"}


def test_failed_write_leaves_no_file():
    with pytest.raises(ZeroDivisionError), cache.write_entry("entry") as temporary_path:
        temporary_path.write_bytes(b"half")
        raise ZeroDivisionError
    assert list_entries() == set()


def test_lease_of_another_process_lasts_until_it_is_killed():
    create_unleased_entry("leased", 0, size=999)
    command = [sys.executable, "-c", LEASE_SCRIPT]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        cache.evict_entries()
        entries_while_running = list_entries()
        process.kill()
    assert len(entries_while_running) == 2
    cache.evict_entries()
    assert list_entries() == set()


@pytest.mark.parametrize("text", ["lots", "-1", "nan"])
def test_invalid_size_limit_raises(text, monkeypatch):
    monkeypatch.setenv("CATDOG_CACHE_GB", text)
    with pytest.raises(InputError, match="CATDOG_CACHE_GB"):
        cache.evict_entries()
