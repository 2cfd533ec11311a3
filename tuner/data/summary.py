"""Statistics, skipped files and notes for a data set's summary."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from results.formatting import format_list
from tuner.data.duplicates import ScannedImage
from tuner.data.labels.layout import Layout
from tuner.data.labels.path_resolver import get_image_id
from tuner.data.names import TEST, TRAIN, VALIDATION, parse_integer, stem_name
from tuner.data.sources import ImageFile

_MODE_NAMES = {
    **dict.fromkeys(("1", "L"), "grey"),
    **dict.fromkeys(("P", "PA"), "palette"),
    **dict.fromkeys(("I", "I;16", "I;16B", "I;16L", "F"), "deep grey"),
    "LA": "grey with alpha",
    "RGBA": "RGB with alpha",
}
_MIN_IMBALANCE_RATIO = 3  # of the largest class to the smallest, for a note

type Splits = Mapping[str, Sequence[ScannedImage]]


def compute_image_statistics(splits: Splits) -> dict[str, Any]:
    metadata = [image.metadata for images in splits.values() for image in images]
    dimensions = {
        "width": [each.width for each in metadata],
        "height": [each.height for each in metadata],
    }
    modes = Counter(_MODE_NAMES.get(each.mode, each.mode) for each in metadata)
    return {
        "sizes": {
            name: {"min": min(sizes), "median": statistics.median_low(sizes), "max": max(sizes)}
            for name, sizes in dimensions.items()
        },
        "modes": dict(modes.most_common()),
        "formats": dict(Counter(each.format for each in metadata).most_common()),
    }


def list_skipped_files(other_files: Sequence[ImageFile], layout: Layout) -> list[dict[str, str]]:
    """List inaccessible files, and non-images in image directories other than sidecar files."""
    if not other_files:
        return []
    paths = [entry.file.parts for entry in layout.entries]
    directories = {path[:-1] for path in paths}
    image_ids = {(path[:-1], get_image_id(path[-1])) for path in paths}

    def is_unexpected(file: ImageFile) -> bool:
        directory, name = file.parts[:-1], file.parts[-1]
        is_sidecar = (directory, get_image_id(name.rpartition(".")[0])) in image_ids
        is_label_file = file.relative_path in layout.label_files
        return directory in directories and not is_sidecar and not is_label_file

    return [
        {"path": file.relative_path, "reason": file.error or "not an image"}
        for file in other_files
        if file.error or is_unexpected(file)
    ]


def get_split_notes(
    splits: Splits, split_sources: Mapping[str, str], classes: Sequence[str]
) -> list[str]:
    """`split_sources` maps each generated split to the split that it was taken from."""
    notes = []
    for source in (TRAIN, VALIDATION):
        if names := [split for split in split_sources if split_sources[split] == source]:
            subject = "they were" if names[1:] else "one was"
            is_validation_small = source == TRAIN and names == [TEST]
            notes.append(
                f"There is no labelled {' or '.join(names)} split, so {subject} generated from "
                + source
                + (", as validation is too small to divide." if is_validation_small else ".")
            )
    counts = {split: Counter(image.label for image in images) for split, images in splits.items()}
    purposes = {TRAIN: "learn", VALIDATION: "be ranked on", TEST: "be scored on"}
    for split, purpose in purposes.items():
        if absent := [name for name in classes if not counts[split][name]]:
            cause = "Too few images for" if split in split_sources else "No images in"
            pronoun = "them" if absent[1:] else "it"
            notes.append(
                f"{cause} {split}: {format_list(absent, 10)}. Models cannot {purpose} {pronoun}."
            )
    (largest, max_count), *_, (smallest, min_count) = counts[TRAIN].most_common()
    if max_count >= _MIN_IMBALANCE_RATIO * min_count:
        notes.append(
            f"The classes are imbalanced: {largest} has {max_count:,} training images and "
            f"{smallest} has {min_count:,}. `report --balanced` counts each class equally."
        )
    stem_counts = Counter(stem_name(name) for name in classes if len(name) > 2)
    if similar := [name for name in classes if stem_counts[stem_name(name)] > 1]:
        notes.append(f"Kept as separate classes despite similar names: {format_list(similar, 6)}.")
    if all(parse_integer(name) is not None for name in classes):
        notes.append("The classes are numbers. --class-names gives them names.")
    return notes
