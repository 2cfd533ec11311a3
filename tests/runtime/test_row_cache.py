import pickle

import numpy as np
import pytest

from tuner.runtime import cache
from tuner.runtime.row_cache import RowCache


@pytest.fixture(autouse=True)
def use_empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CATDOG_CACHE_DIR", str(tmp_path))


def create_rows(keys):
    return np.array([np.full((2, 3), ord(key)) for key in keys], np.uint8)


def write_shard(keys, namespace="rows"):
    rows = create_rows(keys)
    RowCache(namespace).write_rows(zip(keys, rows, strict=True), rows.shape, rows.dtype)


def locate_rows(keys):
    row_cache = RowCache("rows")
    assert row_cache.find_missing_keys(keys) == []
    return row_cache.locate_rows(keys)


def list_entries():
    return list(cache.get_entry_path("").glob("*"))


def test_missing_keys_are_distinct_ordered_and_per_namespace():
    write_shard("ab")
    write_shard("c", namespace="rows-2")
    assert RowCache("rows").find_missing_keys("dacdb") == ["d", "c"]
    assert sorted(RowCache("rows").list_keys()) == [b"a", b"b"]


def test_rows_from_several_shards_are_read_in_requested_order():
    write_shard("abc")
    write_shard("de")
    rows = pickle.loads(pickle.dumps(locate_rows("eaedc")))
    for actual in (rows.read_array(), rows.map_rows(), list(map(rows.read_row, range(5)))):
        np.testing.assert_array_equal(actual, create_rows("eaedc"))


def test_selection_drops_unused_entries_and_concatenation_keeps_order():
    write_shard("ab")
    write_shard("c")
    rows = locate_rows("acb")
    assert (len(rows.entries), len(rows[::2].entries), len(locate_rows(""))) == (2, 1, 0)
    combined = rows[np.array([1])] + rows[::2] + locate_rows("")
    np.testing.assert_array_equal(combined.read_array(), create_rows("cab"))


def test_open_shard_accepts_unknown_row_count():
    keys = [str(index) for index in range(1234)]
    with RowCache("rows").open_shard((), np.int64) as append_row:
        for key in keys:
            append_row(key, np.array(int(key)))
    assert locate_rows(keys).read_array().tolist() == list(range(1234))


def test_empty_or_failed_write_creates_no_entry():
    row_cache = RowCache("rows")
    with row_cache.open_shard((2, 3), np.uint8):
        pass
    with pytest.raises(ValueError, match="1 items, but shape is"):
        row_cache.write_rows(zip("a", create_rows("a"), strict=True), (2, 2, 3), np.uint8)
    assert (list_entries(), row_cache.find_missing_keys("a")) == ([], ["a"])


@pytest.mark.parametrize("length", [0, 20, 135, -1])
def test_truncated_shard_counts_as_missing(length):
    write_shard("ab")
    (path,) = list_entries()
    path.write_bytes(path.read_bytes()[:length])
    assert RowCache("rows").find_missing_keys("ab") == ["a", "b"]
