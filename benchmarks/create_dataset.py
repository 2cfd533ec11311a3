"""Write a benchmark data set, with train, validation and test directories.

python benchmarks/create_dataset.py fashion OUT         (needs Debian's dataset-fashion-mnist)
python benchmarks/create_dataset.py digits OUT
python benchmarks/create_dataset.py rotated OUT SOURCE_DIRECTORY
"""

import gzip
import sys
from collections.abc import Iterator
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image, ImageOps
from sklearn.datasets import load_digits

type LabeledImages = Iterator[tuple[str, Image.Image]]

FASHION_DIRECTORY = Path("/usr/share/datasets/fashion-mnist")
FASHION_CLASSES = "top trouser pullover dress coat sandal shirt sneaker bag boot"
ROTATION_CLASSES = ("upright", "left", "upside-down", "right")
SPLITS = ("train", "train", "validation", "test", "test")


def generate_fashion() -> LabeledImages:
    """Yield the first 5,000 images of Zalando's Fashion-MNIST."""

    def read_idx_file(name: str, header_bytes: int) -> np.ndarray:
        content = gzip.decompress((FASHION_DIRECTORY / name).read_bytes())
        return np.frombuffer(content[header_bytes:], np.uint8)

    images = read_idx_file("train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    labels = read_idx_file("train-labels-idx1-ubyte.gz", 8)
    for image, label in zip(images[:5000], labels, strict=False):
        yield FASHION_CLASSES.split()[label], Image.fromarray(image)


def generate_digits() -> LabeledImages:
    """Yield the 1,797 handwritten digits of Alpaydin and Kaynak, which scikit-learn includes."""
    digits = load_digits()
    for index in np.random.default_rng(0).permutation(len(digits.images)):
        yield str(digits.target[index]), Image.fromarray(np.uint8(digits.images[index] * 255 / 16))


def generate_rotated(source_directory: str) -> LabeledImages:
    """Yield 2,000 images labeled by rotation, cropped square so the aspect ratio leaks nothing."""
    paths = Random(0).sample(sorted(Path(source_directory).rglob("*.jpg")), 2000)
    for index, path in enumerate(paths):
        with Image.open(path) as image:
            square = ImageOps.fit(image.convert("RGB"), (192, 192))
        yield ROTATION_CLASSES[index % 4], square.rotate(90 * (index % 4))


GENERATORS = {"fashion": generate_fashion, "digits": generate_digits, "rotated": generate_rotated}

if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in GENERATORS:
        sys.exit(__doc__)
    name, output_directory, *arguments = sys.argv[1:]
    labeled_images = list(GENERATORS[name](*arguments))
    for index, (label, image) in enumerate(labeled_images):
        split = SPLITS[index * len(SPLITS) // len(labeled_images)]
        directory = Path(output_directory, split, label)
        directory.mkdir(parents=True, exist_ok=True)
        image.save(directory / f"{index}.png")
