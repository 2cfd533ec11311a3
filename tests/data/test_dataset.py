import os
import shutil

import pytest
from data.image_sets import (
    UNSPLIT_FILES,
    build_dataset,
    build_zip,
    encode_image,
    generate_files,
    generate_image,
    write_files,
)

from results.errors import InputError
from results.storage.manifest import compute_dataset_version
from tuner.cli.output.dataset_overview import format_dataset_headline
from tuner.data.dataset import load_dataset
from tuner.data.run_dataset import describe_manifest_changes


def test_unreadable_files_are_listed_and_ignored_files_are_not(tmp_path):
    invalid_files = {
        "cat/empty.jpg": b"",
        "cat/clip.mov": b"\0\0\0\x14ftypqt  ",
        "dog/cut.jpg": UNSPLIT_FILES["dog/0.jpg"][:700],
        "dog/no suffix": encode_image(generate_image("bare"), "PNG"),
        "dog/0.xml": "<annotation/>",
        "LICENSE": "Free to use",
        **dict.fromkeys(["cat/Thumbs.db", "cat/._0.jpg", "__MACOSX/a.jpg", ".git/b.jpg"], b"\1"),
    }
    write_files(tmp_path, UNSPLIT_FILES | invalid_files)
    (tmp_path / "cat/gone.jpg").symlink_to("nowhere")
    (tmp_path / "cat/loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "cat/pipe.jpg")
    dataset = load_dataset(tmp_path)
    assert sum(map(len, dataset.splits.values())) == 21
    assert {file["path"]: file["reason"] for file in dataset.get_summary()["skipped"]} == {
        "cat/clip.mov": "not an image",
        "cat/empty.jpg": "empty file",
        "cat/gone.jpg": "does not exist",
        "dog/cut.jpg": "truncated image",
    }
    assert "4 files skipped" in format_dataset_headline(dataset.get_summary()).splitlines()[1]


def test_small_class_is_kept_with_note(tmp_path):
    dataset = build_dataset(tmp_path, UNSPLIT_FILES | generate_files("owl/{n}.jpg", 2))
    assert [split["owl"] for split in dataset.get_summary()["splits"].values()] == [1, 1, 0]
    assert "Too few images for test: owl." in format_dataset_headline(dataset.get_summary())
    assert "cat has 6 training images and owl has 1" in format_dataset_headline(
        dataset.get_summary()
    )


INVALID_DATASETS = {
    "no images in .* extract pets.tar.gz": {"pets.tar.gz": b"\x1f\x8b"},
    "only one class, cat": generate_files("cat/{n}.jpg") | generate_files("test/{n}.jpg"),
    "in one directory, cat. .* pass the parent directory": generate_files("cat/{n}.jpg"),
    "No column of l.csv contains classes": generate_files("{n}.jpg")
    | {"l.csv": "file,label,split\n0.jpg,,train\n1.jpg,,test\n"},
    "no classes.* labels.xlsx, save that as CSV": generate_files("{n}.jpg")
    | {"labels.xlsx": b"PK"},
    "none of its columns names the images": generate_files("{n}.jpg")
    | {"l.csv": "id,y\nx,a\ny,b\n"},
    '8 of the 28 images .* "empty file"': UNSPLIT_FILES | {f"cat/x{n}.jpg": b"" for n in range(8)},
    "too few images to generate a test split": generate_files("{c}/{n}.jpg", 2),
    "of no class. That is after dropping 20 duplicates": UNSPLIT_FILES
    | {f"all/{p[0]}{p[4:]}": c for p, c in UNSPLIT_FILES.items()},
    "exceeds the limit of 3 nested zip": {
        "a.zip": build_zip(
            {"b.zip": build_zip({"c.zip": build_zip({"d.zip": build_zip(UNSPLIT_FILES)})})}
        )
    },
    "a zip that cannot be opened": {"a.zip": build_zip(UNSPLIT_FILES)[:5000]},
}


@pytest.mark.parametrize("message", INVALID_DATASETS)
def test_invalid_dataset_raises_with_cause(message, tmp_path):
    with pytest.raises(InputError, match=message):
        build_dataset(tmp_path, INVALID_DATASETS[message])


def test_moving_and_renaming_keep_manifest_and_version(tmp_path):
    first = build_dataset(tmp_path / "here", UNSPLIT_FILES)
    shutil.move(tmp_path / "here", tmp_path / "there")
    (tmp_path / "there/cat/0.jpg").rename(tmp_path / "there/cat/tom.jpg")
    moved = load_dataset(tmp_path / "there")
    assert describe_manifest_changes(first.get_manifest(), moved.get_manifest()) == []
    assert moved.version == first.version


def test_version_depends_on_content_labels_splits_and_class_names(tmp_path):
    files = generate_files("{split}/{c}/{n}.jpg", split=["train", "val", "test"])

    def move_file(new_path):
        return {new_path if path == "train/cat/0.jpg" else path: files[path] for path in files}

    variants = [
        files,
        files | {"train/cat/0.jpg": encode_image(generate_image("new"))},
        move_file("train/dog/moved.jpg"),
        move_file("test/cat/moved.jpg"),
        {path.replace("dog", "fox"): content for path, content in files.items()},
    ]
    datasets = [build_dataset(tmp_path / str(index), each) for index, each in enumerate(variants)]
    assert len({dataset.version for dataset in datasets}) == len(variants)
    assert datasets[0].version == compute_dataset_version(datasets[0].get_manifest())
