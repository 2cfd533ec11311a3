"""The scan and pixel caches, checked by counting real file reads and decoder calls."""

import errno

import numpy as np
import pytest
from data.image_sets import (
    UNSPLIT_FILES,
    build_dataset,
    build_zip,
    encode_image,
    generate_image,
    write_files,
)

from results.errors import InputError
from tuner.data import decoding
from tuner.data.dataset import load_dataset
from tuner.data.pixels import cache_pixels
from tuner.data.run_dataset import describe_manifest_changes
from tuner.data.sources import ImageFile
from tuner.data.sources.stat_fingerprint import compute_stat_fingerprint
from tuner.runtime import cache

SIZES = (32, 160, 224)
NEW_IMAGE = encode_image(generate_image("new"))


@pytest.fixture(autouse=True)
def use_empty_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("CATDOG_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


def record_calls(monkeypatch, owner, name):
    """Return a list that receives the first argument of each call."""
    calls, function = [], getattr(owner, name)

    def record_call(argument, *arguments):
        calls.append(argument)
        return function(argument, *arguments)

    monkeypatch.setattr(owner, name, record_call)
    return calls


@pytest.fixture
def decoded_contents(monkeypatch):
    return record_calls(monkeypatch, decoding, "_open_image")


@pytest.fixture
def read_files(monkeypatch):
    return record_calls(monkeypatch, ImageFile, "read")


def load_all_sizes(path):
    dataset = load_dataset(path)
    for size in SIZES:
        for images in dataset.splits.values():
            cache_pixels(dataset, images, size)
    return dataset


def remove_entries(pattern):
    paths = list(cache.get_entry_path("").glob(pattern))
    assert paths
    for path in paths:
        path.unlink()


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("is_base_evicted", [False, True])
def test_cached_pixels_equal_decoded_pixels(size, is_base_evicted, tmp_path):
    dataset = build_dataset(tmp_path, UNSPLIT_FILES)
    if is_base_evicted:
        remove_entries("pixels-*")
    cache_pixels(dataset, dataset.train[::3], size)
    images = [*dataset.test, *dataset.train, dataset.test[0]]
    expected = [decoding.decode_image(tmp_path / image.path, size) for image in images]
    np.testing.assert_array_equal(cache_pixels(dataset, images, size).read_array(), expected)


def test_first_load_reads_and_decodes_each_image_once(tmp_path, decoded_contents, read_files):
    dataset = build_dataset(tmp_path, UNSPLIT_FILES)
    for size in (32, 160):
        cache_pixels(dataset, dataset.train, size)
    assert sorted(decoded_contents) == sorted(UNSPLIT_FILES.values())
    assert len(read_files) == len(UNSPLIT_FILES)


def test_repeated_load_reads_no_file(tmp_path, read_files):
    write_files(tmp_path, UNSPLIT_FILES | {"cat/corrupt.jpg": b"text"})
    first, signature = load_all_sizes(tmp_path), compute_stat_fingerprint(tmp_path)
    read_files.clear()
    assert load_all_sizes(tmp_path).get_summary() == first.get_summary()
    assert read_files == []
    assert compute_stat_fingerprint(tmp_path) == signature


@pytest.mark.parametrize("is_zip", [False, True])
def test_adding_an_image_decodes_only_that_image(is_zip, tmp_path, decoded_contents):
    for files in (UNSPLIT_FILES, UNSPLIT_FILES | {"cat/new.jpg": NEW_IMAGE}):
        decoded_contents.clear()
        load_all_sizes(write_files(tmp_path, {"a.zip": build_zip(files)} if is_zip else files))
    assert decoded_contents == [NEW_IMAGE] * 2  # at the base size and at 224


def test_renamed_and_touched_files_are_read_but_not_decoded(tmp_path, decoded_contents, read_files):
    first = load_all_sizes(write_files(tmp_path, UNSPLIT_FILES))
    decoded_contents.clear()
    read_files.clear()
    (tmp_path / "cat/0.jpg").rename(tmp_path / "cat/renamed.jpg")
    (tmp_path / "dog/0.jpg").touch()
    assert load_all_sizes(tmp_path).version == first.version
    assert sorted(file.relative_path for file in read_files) == ["cat/renamed.jpg", "dog/0.jpg"]
    assert decoded_contents == []


def test_added_near_duplicate_is_matched_with_cached_original(tmp_path):
    build_dataset(tmp_path, UNSPLIT_FILES)
    downscaled = encode_image(generate_image("cat/0.jpg", (48, 36)), quality=85)
    summary = build_dataset(tmp_path, {"cat/small.jpg": downscaled}).get_summary()
    pairs = [(duplicate["path"], duplicate["of"]) for duplicate in summary["duplicates"]]
    assert pairs == [("cat/small.jpg", "cat/0.jpg")]


def test_changed_image_is_detected(tmp_path):
    first, signature = build_dataset(tmp_path, UNSPLIT_FILES), compute_stat_fingerprint(tmp_path)
    path = first.train[0].path
    second = build_dataset(tmp_path, {path: NEW_IMAGE})
    changes = describe_manifest_changes(first.get_manifest(), second.get_manifest())
    assert f"1 image was changed: {path}." in changes
    assert compute_stat_fingerprint(tmp_path) != signature
    with pytest.raises(InputError, match="was changed or removed"):
        cache_pixels(first, first.train, 200)


def test_read_error_is_not_cached(tmp_path, monkeypatch, decoded_contents):
    open_stream = ImageFile._open_stream

    def open_or_raise(file):
        if file.relative_path == "cat/0.jpg":
            raise OSError(errno.EIO, "Input/output error")
        return open_stream(file)

    with monkeypatch.context() as patch:
        patch.setattr(ImageFile, "_open_stream", open_or_raise)
        skipped = build_dataset(tmp_path, UNSPLIT_FILES).get_summary()["skipped"]
    assert skipped == [{"path": "cat/0.jpg", "reason": "cannot be read: Input/output error"}]
    decoded_contents.clear()
    assert load_dataset(tmp_path).get_summary()["skipped"] == []
    assert decoded_contents == [UNSPLIT_FILES["cat/0.jpg"]]


@pytest.mark.parametrize("pattern", ["file-index-*", "metadata-*", "pixels-*", "near-duplicates-*"])
def test_load_recovers_from_eviction(pattern, tmp_path):
    expected = build_dataset(tmp_path, UNSPLIT_FILES).get_summary()
    remove_entries(pattern)
    assert load_dataset(tmp_path).get_summary() == expected
