"""Determines each image's label and split, without opening any image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from results.formatting import format_count, format_list
from tuner.data.labels.directories import classify_directories
from tuner.data.labels.precedence import merge_label_sources
from tuner.data.names import EVALUATION, SPLITS, TEST, TRAIN, VALIDATION, parse_split
from tuner.data.options import DataOptions
from tuner.data.sources import ImageFile


@dataclass(frozen=True, slots=True)
class LayoutEntry:
    file: ImageFile
    split: str  # train, if the data set assigns none
    label: str  # as spelled in its source


@dataclass(frozen=True)
class Layout:
    description: str  # the `layout` value of `inspect --json`
    entries: list[LayoutEntry]
    unlabelled: list[ImageFile]
    label_files: list[str]  # those that supplied labels or splits
    bad_rows: list[dict[str, Any]]
    notes: list[str]


def infer_layout(
    images: Sequence[ImageFile], other_files: Sequence[ImageFile], options: DataOptions
) -> Layout:
    directories = classify_directories(image.parts[:-1] for image in images)
    labels, parsed, notes = merge_label_sources(images, other_files, directories, options)
    splits = {path: parsed.splits.get(path, directories[path[:-1]].split) for path in labels}
    if not any(splits.values()) and all(parse_split(path[-1]) for path in splits):
        splits = {path: parse_split(path[-1]) for path in splits}
    declared = set(splits.values())
    evaluation_split = VALIDATION if TEST in declared and VALIDATION not in declared else TEST
    canonical = {None: TRAIN, EVALUATION: evaluation_split} | {split: split for split in SPLITS}
    entries = [
        LayoutEntry(image, canonical[splits[image.parts]], labels[image.parts].name)
        for image in images
        if image.parts in labels
    ]
    if entries and TRAIN not in (present := {entry.split for entry in entries}):
        substitute = min(present, key=SPLITS.index)
        entries = [
            replace(entry, split=TRAIN) if entry.split == substitute else entry for entry in entries
        ]
        notes.append(
            f"No training image has a label, so the {substitute} images are used for training."
        )
    elif None in declared and TRAIN in declared:
        count = format_count(sum(split is None for split in splits.values()), "image")
        notes.append(f"Added to train: {count} that the data set assigns to no split.")
    description = format_list(sorted({label.source for label in labels.values()}))
    if names := sorted({canonical[split] for split in declared if split}, key=SPLITS.index):
        description += f" {'for' if parsed.labels else 'in'} {format_list(names)}"
    if parsed.split_files:
        description += f", split by {format_list(parsed.split_files)}"
    return Layout(
        description=description,
        entries=entries,
        unlabelled=[image for image in images if image.parts not in labels],
        label_files=parsed.label_files + parsed.split_files,
        bad_rows=parsed.bad_rows,
        notes=notes + parsed.notes,
    )
