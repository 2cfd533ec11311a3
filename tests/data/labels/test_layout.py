import tempfile
from collections import Counter
from pathlib import Path

import pytest
from data.image_sets import build_layout, expand_paths, get_assignments
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from results.errors import InputError


def count_assignments(layout):
    """Such as {"train": "cat 4, dog 4", "unlabelled": 2}."""
    counts = Counter(get_assignments(layout).values())
    summary = {
        split: ", ".join(
            f"{name} {n}"
            for (image_split, name), n in sorted(counts.items())
            if image_split == split
        )
        for split, _ in counts
    }
    return summary | ({"unlabelled": len(layout.unlabelled)} if layout.unlabelled else {})


FOUR, EIGHT = "cat 4, dog 4", "cat 8, dog 8"
TRAIN, TRAIN_TEST = {"train": FOUR}, {"train": FOUR, "test": FOUR}
ALL_THREE = {"train": FOUR, "validation": FOUR, "test": FOUR}
LAYOUTS = {
    "class directories": (["{c}/{n}.jpg"], TRAIN),
    "wrappers and a cover": (["a/b/{c}/{n}.jpg", "cover.png"], TRAIN | {"unlabelled": 1}),
    "images for a README": (["pets/{c}/{n}.jpg", "assets/logo.png"], TRAIN | {"unlabelled": 1}),
    "a wrapper named like a split": (["my_test/{c}/{n}.jpg"], TRAIN),
    "a wrapper named like a class": (["dog/{c}/{n}.jpg", "x.jpg"], TRAIN | {"unlabelled": 1}),
    "splits inside classes": (["{c}/train/{n}.jpg", "{c}/Test/{n}.jpg"], TRAIN_TEST),
    "class and split in one name": (["{c}_train/{n}.jpg", "{c}_test/{n}.jpg"], TRAIN_TEST),
    "classes next to a test directory": (["{c}/{n}.jpg", "test/{c}/{n}.jpg"], TRAIN_TEST),
    "plurals and capitals": (["train/{c}/{n}.jpg", "TEST/{c}S/{n}.jpg"], TRAIN_TEST),
    "evaluation as test": (
        ["training/{c}/{n}.jpg", "validation/{c}/{n}.jpg", "evaluation/{c}/{n}.jpg"],
        ALL_THREE,
    ),
    "evaluation as validation": (
        ["train/{c}/{n}.jpg", "eval/{c}/{n}.jpg", "test/{c}/{n}.jpg"],
        ALL_THREE,
    ),
    "prefixed and doubled splits": (
        ["x_train/x_train/{c}/{n}.jpg", "x_test/x_test/{c}/{n}.jpg", "seg_pred/seg_pred/{n}.jpg"],
        TRAIN_TEST | {"unlabelled": 4},
    ),
    "splits under different wrappers": (
        ["Training Data/set a/{c}/{n}.jpg", "Testing Data/{c}/{n}.jpg"],
        TRAIN_TEST,
    ),
    "a split inside train": (
        ["train/train/{c}/{n}.jpg", "train/val/{c}/{n}.jpg", "test/{c}/{n}.jpg"],
        ALL_THREE,
    ),
    "a test directory with one placeholder class": (
        ["train/{c}/{n}.jpg", "test/unknown/{n}.jpg"],
        TRAIN | {"unlabelled": 4},
    ),
    "a flat test directory": (["{c}/{n}.jpg", "test/{n}.jpg"], TRAIN | {"unlabelled": 4}),
    "a directory of unlabelled images": (
        ["train/{c}/{n}.jpg", "train/Unlabeled/{n}.jpg"],
        TRAIN | {"unlabelled": 4},
    ),
    "images to predict": (
        ["training_set/{c}/{n}.jpg", "single_prediction/cat_or_dog_{n}.jpg"],
        TRAIN | {"unlabelled": 4},
    ),
    "an images directory in each class": (["train/{c}/images/{n}.jpg"], TRAIN),
    "albums": (["{c}/{c} at home/{n}.jpg", "{c}/{n}.jpg"], {"train": EIGHT}),
    "an album named like another class": (
        ["train/{c}/{n}.jpg", "test/cat/dog/{n}.jpg", "test/dog/{n}.jpg"],
        TRAIN_TEST,
    ),
    "the same albums in each class of a split": (
        ["train/{c}/home/{n}.jpg", "train/{c}/vet/{n}.jpg", "test/{n}.jpg"],
        {"train": EIGHT, "unlabelled": 4},
    ),
    "the same albums in each split of a class": (
        ["{c}/train/home/{n}.jpg", "{c}/train/vet/{n}.jpg", "{c}/test/{n}.jpg"],
        {"train": EIGHT, "test": FOUR},
    ),
    "albums with years": (["{c}/May 2020/{n}.jpg", "{c}/June 2021/{n}.jpg"], {"train": EIGHT}),
    "unrelated directories next to the splits": (
        ["train/{c}/{n}.jpg", "test/{c}/{n}.jpg", "test-crowds/{n}.jpg", "plots/{n}.png"],
        TRAIN_TEST | {"unlabelled": 8},
    ),
    "unrelated directories next to splits of names": (
        ["train/{c}.{n}.jpg", "test/{c}.{n}.jpg", "misc/{n}.jpg", "plots/{n}.png"],
        TRAIN_TEST | {"unlabelled": 8},
    ),
    "more images next to train": (["train/{c}/{n}.jpg", "extra/{c}/{n}.jpg"], {"train": EIGHT}),
    "classes that repeat their split": (
        ["train/train_{c}/{n}.jpg", "test/test_{c}/{n}.jpg"],
        TRAIN_TEST,
    ),
    "splits in file names": (["train_{c}_{n}.jpg", "test_{c}_{n}.jpg"], TRAIN_TEST),
    "albums in one class": (
        ["cat/home/{n}.jpg", "cat/vet/{n}.jpg", "dog/{n}.jpg"],
        {"train": "cat 8, dog 4"},
    ),
    "years in classes": (["{c}/2023/{n}.jpg", "{c}/2024-06/{n}.jpg"], {"train": EIGHT}),
    "classes in batches": (["batch 1/{c}/{n}.jpg", "batch 2/{c}/{n}.jpg"], {"train": EIGHT}),
    "names that agree with a level": (
        ["in/{c}/{c}.{n}.jpg", "out/{c}/{c}.{n}.jpg"],
        {"train": EIGHT},
    ),
    "two sources with splits": (
        ["north/train/{c}/{n}.jpg", "south/train/{c}/{n}.jpg", "south/test/{c}/{n}.jpg"],
        {"train": EIGHT, "test": FOUR},
    ),
    "the tree repeated next to its classes": (
        ["{c}/{n}.jpg", "pets/{c}/{n}.jpg"],
        {"train": EIGHT},
    ),
    "the tree repeated in a deeper wrapper": (
        ["pets/{c}/{n}.jpg", "download/pets/{c}/{n}.jpg"],
        {"train": EIGHT},
    ),
    "names in train and directories in test": (
        ["train/{c}.{n}.jpg", "test/{c}/{n}.jpg"],
        TRAIN_TEST,
    ),
    "a split named after the directory next to it": (
        ["cat-or-dog/{c}/{n}.jpg", "validation-cat-or-dog/{c}/{n}.jpg"],
        {"train": FOUR, "validation": FOUR},
    ),
    "an unrelated directory next to the data": (
        ["repo/dataset/{c}/{n}.jpg", "repo/screenshots/{n}.png"],
        TRAIN | {"unlabelled": 4},
    ),
    "splits without vowels": (["trn/{c}/{n}.jpg", "tst/{c}/{n}.jpg"], TRAIN_TEST),
    "masks in each class": (
        ["{c}/images/{n}.png", "{c}/masks/{n}.png"],
        TRAIN | {"unlabelled": 8},
    ),
    "masks next to the images": (
        ["images/{c}_{n}.png", "masks/{c}_{n}.png"],
        TRAIN | {"unlabelled": 8},
    ),
    "a class called mask": (["mask/{n}.jpg", "no_mask/{n}.jpg"], {"train": "mask 4, no_mask 4"}),
    "names with a class number": (["class_0_{n}.jpg", "class_1_{n}.jpg"], {"train": "0 4, 1 4"}),
    "a class called train": (
        ["bus/{n}.jpg", "train/{n}.jpg"],
        {"train": "bus 4, train 4"},
    ),
    "a class called train in splits": (
        ["train/bus/{n}.jpg", "train/train/{n}.jpg", "test/bus/{n}.jpg", "test/train/{n}.jpg"],
        {"train": "bus 4, train 4", "test": "bus 4, train 4"},
    ),
    "classes called valid and invalid": (
        ["valid/{n}.jpg", "invalid/{n}.jpg"],
        {"train": "invalid 4, valid 4"},
    ),
    "classes with split words": (
        ["{c}/{n}.jpg", "bullet train/{n}.jpg", "test_tube/{n}.jpg"],
        {"train": "bullet train 4, cat 4, dog 4, test_tube 4"},
    ),
    "singular and plural side by side": (
        ["glass/{n}.jpg", "glasses/{n}.jpg"],
        {"train": "glass 4, glasses 4"},
    ),
    "a class that training lacks": (
        ["train/{c}/{n}.jpg", "test/{c}/{n}.jpg", "test/fox/{n}.jpg"],
        {"train": FOUR, "test": f"{FOUR}, fox 4"},
    ),
    "only held-out splits": (["val/{c}/{n}.jpg", "test/{c}/{n}.jpg"], TRAIN_TEST),
    "directories over names": (["cat/dog.{n}.jpg", "dog/cat.{n}.jpg"], TRAIN),
    "names": (["{c}.{n}.jpg"], TRAIN),
    "names without a separator": (["all/{c}{n}.png"], TRAIN),
    "names as Windows numbers them": (["{c} ({n}).JPG"], TRAIN),
    "names after the number": (["00{n}_{c}.jpg"], TRAIN),
    "names with a hash": (["{c}_fe{n}9a0b7c1.jpg"], TRAIN),
    "names from an export": (["{c}-{n}_jpg.rf.0a1b2c3d4e5f.jpg"], TRAIN),
    "names of several words": (
        ["images/great_dane_{n}.jpg", "images/Maine_Coon_{n}.jpg", "annotations/trimaps/{n}.png"],
        {"train": "Maine_Coon 4, great_dane 4", "unlabelled": 4},
    ),
    "names that are numbers": (["0_{n}.jpg", "10_{n}.jpg"], {"train": "0 4, 10 4"}),
    "names that are codes": (["n014_{n}.JPEG", "n027_{n}.JPEG"], {"train": "n014 4, n027 4"}),
    "names in splits": (
        ["train/{c}.{n}.jpg", "test/{c}.{n}.jpg", "test1/{n}.jpg"],
        TRAIN_TEST | {"unlabelled": 4},
    ),
    "names in parts": (["part1/{c}.{n}.jpg", "part2/{c}.1{n}.jpg"], {"train": EIGHT}),
    "names in test alone": (["train/{c}/{n}.jpg", "test/{c}_{n}.jpg"], TRAIN_TEST),
    "names next to a camera's": (["{c}.{n}.jpg", "IMG_{n}.jpg"], TRAIN | {"unlabelled": 4}),
    "a camera roll": (
        [
            "IMG_{n}.HEIC",
            "DSC0{n}.jpg",
            "PXL_2024_{n}.jpg",
            "Screenshot {n}.png",
            "2024010{n}_1.jpg",
        ],
        {"unlabelled": 20},
    ),
    "a camera's own directories": (
        ["DCIM/100APPLE/IMG_{n}.jpg", "DCIM/101APPLE/IMG_{n}.jpg"],
        {"unlabelled": 8},
    ),
    "splits without classes": (["train/train_{n}.jpg", "test/test_{n}.jpg"], {"unlabelled": 8}),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout_is_inferred(name, tmp_path):
    patterns, expected = LAYOUTS[name]
    assert (
        count_assignments(
            build_layout(tmp_path, [p for each in patterns for p in expand_paths(each)])
        )
        == expected
    )


def test_ambiguous_level_raises_until_class_level_is_set(tmp_path):
    names = expand_paths("{c}/{where}/{n}.jpg", where=["indoor", "outdoor"])
    with pytest.raises(
        InputError, match=r"level 1 if .* cat and dog, .* 2 if .* indoor and outdoor"
    ):
        build_layout(tmp_path, names)
    assert count_assignments(build_layout(tmp_path, names, class_level=1)) == {"train": EIGHT}
    assert count_assignments(build_layout(tmp_path, names, class_level=2)) == {
        "train": "indoor 8, outdoor 8"
    }
    with pytest.raises(InputError, match="level 3"):
        build_layout(tmp_path, names, class_level=3)


def test_class_level_applies_to_sources_with_unequal_wrappers(tmp_path):
    names = expand_paths("ours/{c}/{n}.jpg") + expand_paths("theirs/photos/{c}/{n}.jpg")
    assert count_assignments(build_layout(tmp_path, names, class_level=2)) == {"train": EIGHT}


def test_note_suggests_deeper_class_level(tmp_path):
    names = expand_paths("pets/{c}/{n}.jpg") + expand_paths("wild/{c}/{n}.jpg", c=["fox", "owl"])
    layout = build_layout(tmp_path, names)
    assert count_assignments(layout) == {"train": "pets 8, wild 8"}
    assert "cat, dog, fox and owl, add --class-level 2" in layout.notes[0]


def test_labels_from_names_overrides_directories(tmp_path):
    names = expand_paths("{who}/{c}.{n}.jpg", who=["ann", "bo"])
    assert "(cat and dog), add --labels-from names" in build_layout(tmp_path, names).notes[0]
    assert count_assignments(build_layout(tmp_path, names, labels_from="names")) == {"train": EIGHT}


def test_class_level_makes_albums_classes(tmp_path):
    names = expand_paths("{c}/{n}.jpg", c=[2019, 2020])
    assert "--class-level 1" in build_layout(tmp_path, names).notes[0]
    assert count_assignments(build_layout(tmp_path, names, class_level=1)) == {
        "train": "2019 4, 2020 4"
    }


def test_class_names_apply_in_numeric_order(tmp_path):
    layout = build_layout(tmp_path, expand_paths("{c}/{n}.jpg", c=[2, 10]))
    named = get_assignments(layout, ["dog", "cat"])
    assert (named["2/0.jpg"], named["10/0.jpg"]) == (("train", "dog"), ("train", "cat"))
    with pytest.raises(InputError, match="has 3 names, and the labels have 2 numbers: 2 and 10"):
        get_assignments(layout, ["a", "b", "c"])
    with pytest.raises(InputError, match="different names"):
        get_assignments(layout, ["cat", "Cat"])


def test_class_names_merge_numbered_test_directories(tmp_path):
    names = expand_paths("train/{c}/{n}.jpg") + expand_paths("test/{c}/{n}.jpg", c=[0, 1])
    assert get_assignments(build_layout(tmp_path, names), ["cat", "dog"])["test/1/0.jpg"] == (
        "test",
        "dog",
    )


def test_note_lists_excluded_sibling_of_classes(tmp_path):
    layout = build_layout(
        tmp_path, expand_paths("{c}/{n}.jpg", c=["fist", "palm", "thumbs", "unsorted"])
    )
    assert layout.notes == ["Not used as a class: thumbs. To use such a directory, rename it."]


def test_note_suggests_file_names_if_unrelated_directory_becomes_class(tmp_path):
    layout = build_layout(
        tmp_path, expand_paths("photos/{c}.{n}.jpg") + expand_paths("screens/{n}.png")
    )
    assert "(cat and dog), add --labels-from names" in layout.notes[0]


@pytest.mark.xfail(strict=True, reason="only fox/pets_train is classified as a split directory")
def test_qualified_single_split_inside_classes_with_unequal_depth(tmp_path):
    paths = expand_paths("cat/pets_train/{n}.jpg") + expand_paths("fox/pets_train/2024/{n}.jpg")
    assert count_assignments(build_layout(tmp_path, paths)) == {"train": "cat 4, fox 4"}


SPELLINGS = {
    "train": ["train", "Training", "training_set", "TRAIN", "pets_train", "trainSet"],
    "validation": ["val", "valid", "Validation", "val2017", "dev", "validation-data"],
    "test": ["test", "test1", "Testing", "test_set", "pets_test", "TestImages"],
}
PLURALS = {
    "cat": "cats",
    "fox": "foxes",
    "puppy": "puppies",
    "wolf": "wolves",
    "sea lion": "sea_lions",
}


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_any_combination_of_wrappers_splits_spellings_and_albums_is_inferred(data):
    def draw_choice(*choices):
        return data.draw(st.sampled_from(choices))

    wrappers = data.draw(st.lists(st.sampled_from(["archive", "v2", "data", "test"]), max_size=3))
    classes = data.draw(st.lists(st.sampled_from(list(PLURALS)), min_size=2, unique=True))
    splits = ["train", *data.draw(st.sets(st.sampled_from(["validation", "test"])))]
    template = draw_choice(
        "{split}/{label}/", "{split}/{split}/{label}/", "{label}/{split}/", "{split}/{label}."
    )
    expected = {}
    for split in splits:
        directory = draw_choice(*SPELLINGS[split])
        # Excludes the case of test_qualified_single_split_inside_classes_with_unequal_depth.
        assume((template, splits, directory) != ("{label}/{split}/", ["train"], "pets_train"))
        for label in classes:
            class_name = (
                label if split == "train" else draw_choice(label, label.title(), PLURALS[label])
            )
            class_name = label if template.startswith("{label}") else class_name
            album = draw_choice("", "2024/", f"{label} walks/") if template.endswith("/") else ""
            prefix = "/".join([*wrappers, template.format(split=directory, label=class_name)])
            expected |= {f"{prefix}{album}{n}.jpg": (split, label) for n in range(3)}
    with tempfile.TemporaryDirectory() as directory:
        assert get_assignments(build_layout(Path(directory), expected)) == expected
