"""Raises InputError for a data set that cannot be trained on."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from results.errors import InputError
from results.formatting import format_count, format_list
from tuner.data.duplicates import DeduplicationResult, ScannedImage
from tuner.data.labels.layout import Layout
from tuner.data.names import TRAIN
from tuner.data.options import DataOptions
from tuner.data.sources import ImageFile

MAX_FILES = 2_000_000
MAX_CLASSES = 10_000
# A data set is rejected only if it exceeds both.
MAX_UNREADABLE_FRACTION, MAX_UNREADABLE_COUNT = 0.2, 5

_LABELLING_HINT = (
    "Put the images in one directory per class, begin their names with the class "
    "(cat.1.jpg), or add a CSV of file names and labels."
)
_UNSUPPORTED_ARCHIVE_SUFFIXES = (".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar")
_WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")


def validate_files(
    path: Path, images: Sequence[ImageFile], other_files: Sequence[ImageFile]
) -> None:
    if len(images) + len(other_files) > MAX_FILES:
        raise InputError(f"{path} exceeds the limit of {MAX_FILES:,} files. Pass a subset of it.")
    if images:
        return
    hints = [f"{file.relative_path}: {file.error}." for file in other_files if file.error][:3]
    if archives := _format_files_with_suffix(other_files, _UNSUPPORTED_ARCHIVE_SUFFIXES):
        hints.append(f"Only zip archives are supported, so extract {archives} first.")
    advice = " ".join(hints) or "Pass the directory or zip that contains them."
    raise InputError(f"There are no images in {path}. {advice}")


def validate_labels(
    path: Path, layout: Layout, other_files: Sequence[ImageFile], options: DataOptions
) -> None:
    labels = sorted({entry.label for entry in layout.entries})
    if len(labels) > MAX_CLASSES:
        raise InputError(
            f"{path} has {len(labels):,} classes ({format_list(labels)}), which exceeds the limit "
            f"of {MAX_CLASSES:,}. Select the labels with --label-column or --class-level."
        )
    if len(labels) > 1:
        return
    hints = [*layout.notes]
    hints += [f"{row['path']}, line {row['line']}: {row['reason']}." for row in layout.bad_rows[:1]]
    if layout.label_files and not labels and not hints:
        hints.append(f"No column of {format_list(layout.label_files)} contains classes.")
    directories = {(path.resolve().name, *file.parts)[-2] for file in layout.unlabelled}
    if len(layout.unlabelled) > len(directories) == 1 and not labels and not hints:
        hints.append(
            f"All images are in one directory, {min(directories)}. If the other classes or a "
            "label file are next to it, pass the parent directory."
        )
    if workbooks := _format_files_with_suffix(other_files, _WORKBOOK_SUFFIXES):
        hints.append(f"If the labels are in {workbooks}, save that as CSV.")
    if options.labels_from:
        hints.append(f"Only --labels-from {options.labels_from} was tried.")
    contents = f"only one class, {labels[0]}" if labels else "images, but no classes"
    message = f"{path} has {contents}. A classifier needs two or more."
    raise InputError(" ".join([message, *hints, _LABELLING_HINT]))


def validate_unreadable_count(
    path: Path, unreadable: Sequence[Mapping[str, str]], image_count: int
) -> None:
    if len(unreadable) > max(MAX_UNREADABLE_COUNT, MAX_UNREADABLE_FRACTION * image_count):
        ((reason, count),) = Counter(file["reason"] for file in unreadable).most_common(1)
        examples = format_list(file["path"] for file in unreadable if file["reason"] == reason)
        raise InputError(
            f"{len(unreadable):,} of the {image_count:,} images in {path} are unreadable, too many "
            f'to skip. For {count:,} the reason is "{reason}": {examples}. '
            "Download or copy the images again, or remove those files."
        )


def validate_splits(
    path: Path, splits: Mapping[str, Sequence[ScannedImage]], deduplication: DeduplicationResult
) -> None:
    classes = {split: sorted({image.label for image in splits[split]}) for split in splits}
    dropped = [pair for pair in deduplication.pairs if pair[0].path in deduplication.dropped_paths]
    duplicate_hint = ""
    if dropped:
        duplicate, original = dropped[0]
        duplicate_hint = (
            f" That is after dropping {format_count(len(dropped), 'duplicate')}, such as "
            f"{duplicate.path} of {original.path}."
        )
    if len(classes[TRAIN]) < 2:
        remaining = f"only the class {classes[TRAIN][0]}" if classes[TRAIN] else "no class"
        raise InputError(
            f"{path} has readable training images of {remaining}.{duplicate_hint} "
            "A classifier needs two classes or more."
        )
    for split, names in classes.items():
        if not names:
            raise InputError(
                f"{path} has too few images to generate a {split} split.{duplicate_hint} "
                "A class needs three distinct images to be in every split."
            )
        if not set(names) & set(classes[TRAIN]):
            raise InputError(
                f"In {path}, train has the classes {format_list(classes[TRAIN])}, but {split} has "
                f"{format_list(names)}. Use the same names in both; --class-names gives names to "
                "numbers."
            )


def _format_files_with_suffix(files: Sequence[ImageFile], suffixes: tuple[str, ...]) -> str:
    paths = (file.relative_path for file in files)
    return format_list(path for path in paths if path.lower().endswith(suffixes))
