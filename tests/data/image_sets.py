"""Generates small data sets. Images with different seeds are not near-duplicates."""

import io
import itertools
import zipfile
import zlib

import numpy as np
from PIL import Image

from tuner.data.dataset import DataOptions, load_dataset
from tuner.data.labels.classes import resolve_class_names
from tuner.data.labels.layout import infer_layout
from tuner.data.sources import list_files


def generate_image(seed, size=(64, 48)):
    rng = np.random.default_rng(zlib.crc32(str(seed).encode()))
    noise = rng.integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(noise).resize(size, Image.Resampling.BICUBIC)


def encode_image(image, image_format="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def expand_paths(pattern, count=4, **choices):
    """Expand `pattern`. By default, {n} is an index below `count` and {c} is cat or dog."""
    choices = {"c": ["cat", "dog"], "n": range(count), **choices}
    combinations = (
        dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())
    )
    return list(dict.fromkeys(pattern.format(**fields) for fields in combinations))


def generate_files(pattern, count=4, **choices):
    paths = expand_paths(pattern, count, **choices)
    return {path: encode_image(generate_image(path)) for path in paths}


def write_files(directory, files):
    for path, content in files.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory


def build_zip(files, method=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    return buffer.getvalue()


def build_dataset(directory, files, **options):
    return load_dataset(write_files(directory, files), DataOptions(**options))


def build_layout(directory, image_paths, label_files=None, **options):
    """Infer a layout from placeholder images, each of which has a different file size."""
    placeholders = {path: b"x" * size for size, path in enumerate(image_paths)}
    files = list(list_files(write_files(directory, placeholders | (label_files or {}))))
    images = [file for file in files if file.is_image()]
    other_files = [file for file in files if not file.is_image()]
    return infer_layout(images, other_files, DataOptions(**options))


def get_assignments(layout, class_names=None):
    """Map each labelled image's path to its split and class."""
    classes = resolve_class_names(layout.entries, class_names)
    return {
        entry.file.relative_path: (entry.split, classes[entry.label]) for entry in layout.entries
    }


UNSPLIT_FILES = generate_files("{c}/{n}.jpg", 10)
