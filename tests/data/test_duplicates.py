from data.image_sets import (
    UNSPLIT_FILES,
    build_dataset,
    encode_image,
    generate_files,
    generate_image,
)
from PIL import Image, ImageDraw

SPLIT_FILES = generate_files("{split}/{c}/{n}.jpg", split=["train", "val", "test"])


def encode_downscaled(path):
    return encode_image(generate_image(path, (48, 36)), quality=85)


def test_leaked_duplicates_are_dropped_from_training_side(tmp_path):
    duplicates = {
        "train/cat/same.jpg": SPLIT_FILES["test/cat/0.jpg"],
        "train/dog/small.jpg": encode_downscaled("val/dog/1.jpg"),
        "val/cat/small.jpg": encode_downscaled("test/cat/2.jpg"),
        "test/dog/twice.jpg": SPLIT_FILES["test/dog/3.jpg"],
        "test/dog/small.jpg": encode_downscaled("test/dog/0.jpg"),
    }
    dataset = build_dataset(tmp_path, SPLIT_FILES | duplicates)
    assert [len(split) for split in dataset.splits.values()] == [8, 8, 9]
    actual = {
        c["path"]: (c["of"], c["exact"], c["dropped"]) for c in dataset.get_summary()["duplicates"]
    }
    assert actual == {
        "train/cat/same.jpg": ("test/cat/0.jpg", True, True),
        "train/dog/small.jpg": ("val/dog/1.jpg", False, True),
        "val/cat/small.jpg": ("test/cat/2.jpg", False, True),
        "test/dog/twice.jpg": ("test/dog/3.jpg", True, True),
        "test/dog/small.jpg": ("test/dog/0.jpg", False, False),
    }
    with_near_duplicates = build_dataset(tmp_path, {}, near_copies="keep")
    assert [len(split) for split in with_near_duplicates.splits.values()] == [9, 9, 9]


def test_duplicate_with_conflicting_labels_is_reported_and_dropped(tmp_path):
    dataset = build_dataset(
        tmp_path, SPLIT_FILES | {"train/dog/stray.jpg": SPLIT_FILES["train/cat/0.jpg"]}
    )
    assert dataset.get_summary()["conflicts"] == [
        {"path": "train/dog/stray.jpg", "label": "dog", "of": "train/cat/0.jpg", "of_label": "cat"}
    ]
    assert len(dataset.train) == 7


def test_same_background_and_flat_colours_are_not_duplicates(tmp_path):
    similar_files = {
        f"cat/flat{n}.png": encode_image(Image.new("L", (40, 40), 20 * n), "PNG") for n in range(5)
    }
    for n in range(5):
        scene = generate_image("garden", (320, 240))
        ImageDraw.Draw(scene).ellipse([40 + 50 * n, 100, 65 + 50 * n, 125], "black")
        similar_files[f"dog/scene{n}.jpg"] = encode_image(scene)
    assert build_dataset(tmp_path, UNSPLIT_FILES | similar_files).get_summary()["duplicates"] == []


def test_near_duplicates_of_real_images_are_found(real_images, tmp_path):
    originals = sorted(real_images.glob("train/*/*.jpg"))[::10]
    contents = {f"{path.parent.name}/{path.name}": path.read_bytes() for path in originals}
    duplicates = {}
    for path in originals[::5]:
        with Image.open(path) as image:
            name = f"{path.parent.name}/{path.name}"
            contents[f"{name}.webp"] = encode_image(image.reduce(2), "WEBP", quality=60, method=0)
            duplicates[f"{name}.webp"] = name
    assert {
        c["path"]: c["of"] for c in build_dataset(tmp_path, contents).get_summary()["duplicates"]
    } == duplicates
