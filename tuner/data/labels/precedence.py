"""Merges the label sources: label files override directories, which override file names."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from results.errors import InputError
from results.formatting import format_count, format_list
from tuner.data.labels.class_directories import infer_directory_classes
from tuner.data.labels.directories import (
    DirectoryInfo,
    is_unlabelled_name,
    select_training_directories,
)
from tuner.data.labels.file_names import parse_known_label, parse_labels
from tuner.data.labels.interpreter import ParsedLabels, find_label_files, interpret_label_files
from tuner.data.labels.path_resolver import PathResolver
from tuner.data.names import TRAIN, parse_integer, parse_split, stem_name
from tuner.data.options import DataOptions
from tuner.data.sources.image_file import ImageFile, PathParts

# Released: they appear in the `layout` value of `inspect --json`.
_DIRECTORY_SOURCE, _FILE_NAME_SOURCE = "class folders", "classes in file names"


class Label(NamedTuple):
    name: str
    source: str


type Labels = dict[PathParts, Label]  # by image path
type ImageDirectories = Mapping[PathParts, DirectoryInfo]  # by image path


def merge_label_sources(
    images: Sequence[ImageFile],
    other_files: Sequence[ImageFile],
    directories: Mapping[PathParts, DirectoryInfo],
    options: DataOptions,
) -> tuple[Labels, ParsedLabels, list[str]]:
    """Return the merged labels, the content of the label files, and notes for the user."""
    by_image = {image.parts: directories[image.parts[:-1]] for image in images}
    labels: Labels = {}
    notes: list[str] = []
    directory_error = None
    if options.labels_from in (None, "folders"):
        try:
            labels, notes = _get_directory_labels(by_image, options.class_level)
        except InputError as error:
            directory_error = error  # raised only if no label file supplies the labels
    parsed = ParsedLabels()
    label_files = find_label_files(other_files)
    if label_files and options.labels_from in (None, "csv"):
        stems = _get_class_stems(labels)
        resolver = PathResolver(images, directories)
        parsed = interpret_label_files(
            label_files, resolver, options.label_column, stems if len(stems) > 1 else set()
        )
    elif options.label_column:
        raise InputError(
            f"--label-column {options.label_column} applies to a label file, such as a CSV, and "
            "none is being read."
        )
    if directory_error and not parsed.labels:
        raise directory_error
    if options.labels_from in (None, "names"):
        notes += _get_file_name_conflict_notes(labels)
        labels = _add_file_name_labels(labels, by_image, use_directories=not options.labels_from)
    if parsed.labels:
        if not options.class_names:
            parsed.labels = _replace_numbers_with_directory_names(parsed.labels, labels)
        labels, notes = _apply_label_files(labels, by_image, parsed, options)
    return labels, parsed, notes + _get_excluded_directory_notes(labels, by_image)


def _get_class_stems(labels: Labels) -> set[str]:
    return {stem_name(label.name) for label in labels.values()}


def _get_directory_labels(
    by_image: ImageDirectories, class_level: int | None
) -> tuple[Labels, list[str]]:
    file_names = defaultdict(list)
    for path, info in by_image.items():
        file_names[info].append(path[-1])
    classes, notes = infer_directory_classes(file_names, class_level)
    labels = {info: Label(name, _DIRECTORY_SOURCE) for info, name in classes.items()}
    return {path: labels[info] for path, info in by_image.items() if info in labels}, notes


def _add_file_name_labels(
    labels: Labels, by_image: ImageDirectories, use_directories: bool
) -> Labels:
    """File names define the classes if directories do not, and label the remaining images."""
    if len(_get_class_stems(labels)) < 2:
        training = select_training_directories(set(by_image.values()))
        paths = [
            path for path, info in by_image.items() if info in training and not info.is_excluded
        ]
        pairs = zip(paths, parse_labels([path[-1] for path in paths]), strict=True)
        labels = {path: Label(name, _FILE_NAME_SOURCE) for path, name in pairs if name} or labels
    remaining = {path: info for path, info in by_image.items() if path not in labels}
    return labels | _match_known_classes(remaining, _get_class_stems(labels), use_directories)


def _match_known_classes(
    by_image: ImageDirectories, class_stems: set[str], use_directories: bool
) -> Labels:
    """Label the images of a split that uses the same classes but another label source."""
    labels: Labels = {}
    for path, info in by_image.items():
        if info.is_excluded:
            continue
        names = [name for name in info.class_candidates if stem_name(name) in class_stems]
        if use_directories and names:
            labels[path] = Label(names[0], _DIRECTORY_SOURCE)
        elif name := parse_known_label(path[-1], class_stems):
            labels[path] = Label(name, _FILE_NAME_SOURCE)
    return labels


def _get_file_name_conflict_notes(labels: Labels) -> list[str]:
    """Return a note if the file names imply other classes than the directories do."""
    stems = _get_class_stems(labels)
    pairs = zip(parse_labels([path[-1] for path in labels]), labels.values(), strict=True)
    counts = Counter((name, label.name) for name, label in pairs if name and not name.isdigit())
    names = sorted({name for name, _ in counts})
    has_mixed_directory = len(counts) > len({directory for _, directory in counts})
    is_conflict = has_mixed_directory and 2 * counts.total() > len(labels)
    if len(stems) < 2 or not is_conflict or stems & set(map(stem_name, names)):
        return []
    return [
        f"The classes come from the directories. To use the file names ({format_list(names)}), "
        "add --labels-from names."
    ]


def _get_excluded_directory_notes(labels: Labels, by_image: ImageDirectories) -> list[str]:
    """Return a note on directories such as `thumbs` that are siblings of classes but excluded."""
    parents = {
        path[:-2]
        for path, label in labels.items()
        if label.source == _DIRECTORY_SOURCE and path[-2] == label.name
    }
    siblings = {path[-2] for path in by_image.keys() - labels if path[1:] and path[:-2] in parents}
    names = sorted(
        name for name in siblings if not parse_split(name) and not is_unlabelled_name(name)
    )
    if not names:
        return []
    return [f"Not used as a class: {format_list(names)}. To use such a directory, rename it."]


def _replace_numbers_with_directory_names(
    file_labels: dict[PathParts, str | None], path_labels: Labels
) -> dict[PathParts, str | None]:
    """If numeric labels map one-to-one to the class directories, use the directories' names."""
    numbers = {name for name in file_labels.values() if name}
    pairs = {
        (file_labels[path], label.name)
        for path, label in path_labels.items()
        if label.source == _DIRECTORY_SOURCE and file_labels.get(path)
    }
    names = dict(pairs)
    is_one_to_one = len(pairs) == len(numbers) == len(names) == len(set(names.values()))
    if is_one_to_one and all(parse_integer(number) is not None for number in numbers):
        return {path: names.get(number) for path, number in file_labels.items()}
    return file_labels


def _apply_label_files(
    path_labels: Labels, by_image: ImageDirectories, parsed: ParsedLabels, options: DataOptions
) -> tuple[Labels, list[str]]:
    """Override `path_labels`, from directories and file names, with the label files' labels."""
    source = f"labels from {format_list(parsed.label_files)}"
    labels = {path: Label(name, source) for path, name in parsed.labels.items() if name}
    file_stems = _get_class_stems(labels)
    class_stems = file_stems | set(map(stem_name, options.class_names or ()))
    covered_splits = {by_image[path].split or TRAIN for path in parsed.labels}
    is_holdout_only = all(parsed.splits.get(path, TRAIN) != TRAIN for path in parsed.labels)
    overridden_count = unlisted_count = 0
    overridden_directories = set()
    for path, label in path_labels.items():
        stem, is_from_directory = stem_name(label.name), label.source == _DIRECTORY_SOURCE
        if path in parsed.labels:
            if is_from_directory:
                overridden_directories.add(label.name)
                is_different = stem != stem_name(parsed.labels[path] or label.name)
                overridden_count += stem in file_stems and is_different
        elif (by_image[path].split or TRAIN) not in covered_splits:
            if stem in class_stems or is_holdout_only:
                labels[path] = label
        elif stem in class_stems and is_from_directory:
            labels[path] = label
            unlisted_count += 1
    if not options.labels_from:
        remaining = {
            path: info
            for path, info in by_image.items()
            if path not in labels and (info.split or TRAIN) not in covered_splits
        }
        labels |= _match_known_classes(remaining, class_stems, use_directories=True)
    notes = []
    if overridden_count:
        notes.append(
            "The label file and the directories disagree on "
            f"{format_count(overridden_count, 'image')}. The label file is used; "
            "--labels-from folders uses the directories."
        )
    names = sorted(overridden_directories)
    if names[1:] and class_stems.isdisjoint(map(stem_name, names)):
        notes.append(
            f"The classes come from the label file. To use the directories ({format_list(names)}), "
            "add --labels-from folders."
        )
    if unlisted_count:
        count = format_count(unlisted_count, "image")
        notes.append(f"Labelled by directory, for lack of a row in the label file: {count}.")
    return labels, notes
