"""A contact sheet of each class's training images, original and augmented."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

from results.errors import InputError
from results.output_files import OutputFile, validate_outputs
from tuner.cli.output.contact_sheet import create_sheet_output, draw_contact_sheet, save_sheet
from tuner.data.dataset import Dataset, LabeledImage
from tuner.data.pixels import stream_pixels
from tuner.data.scan import hash_content
from tuner.runtime import cache

MAX_CLASSES = 40
_COLUMN_COUNT, _TILE_SIZE = 8, 128
_MAX_TWO_ROW_CLASSES = 6  # With more, each class gets one row: half original, half augmented.


def validate_sheet_output(sheet: Path, data: Path, force: bool) -> OutputFile:
    output = create_sheet_output(sheet, force)
    if not output.is_stream and output.target.is_relative_to(data.resolve()):
        raise InputError(
            f"--sheet {sheet} is inside the data set {data}, which is never written to. "
            "Pass a path outside it."
        )
    validate_outputs(output)
    return output


def write_samples(dataset: Dataset, output: OutputFile | None) -> Path:
    """Write the sheet to `output`, or else into the cache, and return its path."""
    samples = _select_samples(dataset)
    name = f"samples-{hash_content(repr((dataset.classes, samples)).encode())[:12]}.png"
    if output or not cache.has_entry(name):
        with output.stage() if output else cache.write_entry(name) as staged_path:
            save_sheet(_draw_samples(dataset, samples), staged_path)
    return output.path if output else cache.get_entry_path(name)


def _select_samples(dataset: Dataset) -> list[list[LabeledImage]]:
    by_class = defaultdict(list)
    for image in dataset.train:
        by_class[image.label].append(image)
    sample_count = _COLUMN_COUNT if len(by_class) <= _MAX_TWO_ROW_CLASSES else _COLUMN_COUNT // 2
    return [by_class[label][:sample_count] for label in sorted(by_class)[:MAX_CLASSES]]


def _draw_samples(dataset: Dataset, samples: list[list[LabeledImage]]) -> Image.Image:
    from search_spaces.augmentation import preview_augmentation

    originals = np.stack(
        list(stream_pixels(dataset, [image for row in samples for image in row], _TILE_SIZE))
    )
    versions = iter(originals), iter(preview_augmentation(originals, seed=0))
    row_length = max(map(len, samples))
    blank = np.full_like(originals[0], 255), ""
    tiles = []
    for images in samples:
        for pixels, is_augmented in zip(versions, (False, True), strict=True):
            for image in images:
                detail = "augmented" if is_augmented else image.path.rpartition("/")[2]
                tiles.append((next(pixels), f"{dataset.classes[image.label]}\n{detail}"))
            tiles += [blank] * (row_length - len(images))
    return draw_contact_sheet(
        tiles, row_length if len(samples) <= _MAX_TWO_ROW_CLASSES else 2 * row_length
    )
