import zipfile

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
from tuner.data import validation
from tuner.data.dataset import load_dataset
from tuner.data.sources import archive


def get_split_contents(dataset):
    return [
        [(image.content_hash, image.label) for image in split] for split in dataset.splits.values()
    ]


def test_directory_zip_and_nested_zip_give_same_dataset(tmp_path):
    by_class = {
        label: {p: c for p, c in UNSPLIT_FILES.items() if label in p} for label in ("cat", "dog")
    }
    archives = {
        "one.zip": build_zip({f"pets\\{path}": content for path, content in UNSPLIT_FILES.items()}),
        "nested.zip": build_zip(
            {f"{label}.zip": build_zip(each) for label, each in by_class.items()}
        ),
        "no-suffix": build_zip(dict(reversed(UNSPLIT_FILES.items())), zipfile.ZIP_DEFLATED),
    }
    write_files(tmp_path, archives)
    expected = get_split_contents(build_dataset(tmp_path / "directory", UNSPLIT_FILES))
    assert [len(split) for split in expected] == [12, 4, 4]
    for name in archives:
        assert get_split_contents(load_dataset(tmp_path / name)) == expected


WRAPPED_FILES = {f"Pets/{path}": content for path, content in UNSPLIT_FILES.items()}


@pytest.mark.parametrize(
    "other_files", [WRAPPED_FILES, UNSPLIT_FILES, {"download (1).zip": build_zip(WRAPPED_FILES)}]
)
def test_redundant_archive_is_skipped(other_files, tmp_path):
    summary = build_dataset(
        tmp_path, {"download.zip": build_zip(WRAPPED_FILES)} | other_files
    ).get_summary()
    assert summary["splits"]["train"] == {"cat": 6, "dog": 6}
    assert summary["duplicates"] == []
    assert summary["notes"][-1].endswith("already present: download.zip.")


def test_archives_with_equal_names_and_sizes_are_both_read(tmp_path):
    archives = {
        f"{label}.zip": build_zip(
            {f"{n}.bmp": encode_image(generate_image((label, n)), "BMP") for n in range(5)}
        )
        for label in ("cat", "dog")
    }
    assert build_dataset(tmp_path, archives).classes == ("cat", "dog")


def test_decompression_and_file_count_limits_raise(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MIN_DECOMPRESSION_LIMIT_BYTES", 1000)
    with pytest.raises(InputError, match="over 100 times its size"):
        build_dataset(
            tmp_path / "a", {"a.zip": build_zip({"cat/0.jpg": bytes(10**6)}, zipfile.ZIP_DEFLATED)}
        )
    monkeypatch.setattr(validation, "MAX_FILES", 19)
    with pytest.raises(InputError, match="limit of 19 files"):
        build_dataset(tmp_path / "b", UNSPLIT_FILES)


def test_zip_member_with_parent_path_is_skipped(tmp_path):
    write_files(
        tmp_path,
        {
            "in/a.zip": build_zip(
                UNSPLIT_FILES | {"../cat/out.jpg": encode_image(generate_image("out"))}
            )
        },
    )
    summary = load_dataset(tmp_path / "in/a.zip").get_summary()
    assert summary["skipped"] == [
        {"path": "../cat/out.jpg", "reason": "its path leads outside the zip"}
    ]
    assert [path.name for path in tmp_path.rglob("*")] == ["in", "a.zip"]
