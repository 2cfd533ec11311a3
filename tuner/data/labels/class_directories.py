"""Finds the directory level that names the classes.

Other levels are wrappers, which contain the whole data set, or albums, which group images by
something other than their class (`2024`, `batch 1`).
"""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from results.errors import InputError
from results.formatting import format_list
from tuner.data.labels.directories import DirectoryInfo, select_training_directories
from tuner.data.names import TRAIN, stem_name, tokenize_name
from tuner.data.sources.image_file import PathParts

_ALBUM_NAME = re.compile(
    r"^(19|20)\d\d($|[-_. ]\d\d|\d{4})|^\d{3}(?-i:[A-Z_]{5})$|^new folder"
    r"|(^|[ _-])(album|batch|part|fold|folder|images|set|session|roll|shard)([\W_]*\d+|[\W_].)$",
    re.IGNORECASE,
)
_YEAR = re.compile(r"(?<!\d)(19|20)\d\d")
_PLACEHOLDER_NAMES = ("unknown", "other", "misc", "new")  # classes only if train has them
# A directory is a wrapper if the images outside it are within either limit.
_MAX_OUTSIDE_COUNT, _MAX_OUTSIDE_FRACTION = 2, 0.01


@dataclass(frozen=True)
class _Branch:
    """A directory, with the path components that remain to be classified."""

    info: DirectoryInfo
    parts: PathParts
    file_names: Sequence[str]

    @property
    def depth(self) -> int:
        return len(self.info.class_candidates) - len(self.parts)

    def get_stem(self, level: int = 0) -> str:
        return stem_name(self.parts[level])

    def drop_level(self) -> _Branch:
        return _Branch(self.info, self.parts[1:], self.file_names)


def infer_directory_classes(
    file_names: Mapping[DirectoryInfo, Sequence[str]], class_level: int | None
) -> tuple[dict[DirectoryInfo, str], list[str]]:
    """Return the class of each directory that has one, and notes for the user."""
    training = select_training_directories(file_names)
    holdout_stems = {
        stem_name(name) for info in file_names.keys() - training for name in info.class_candidates
    }
    branches = _skip_wrappers(
        [
            _Branch(info, info.class_candidates, names)
            for info, names in file_names.items()
            if info in training
        ]
    )
    notes = []
    if class_level:
        for _ in range(class_level - 1):
            branches = [branch.drop_level() for branch in branches if branch.parts[1:]]
        if not branches:
            raise InputError(
                f"There are no images in directories at level {class_level}. Lower --class-level."
            )
    else:
        top_names = sorted({branch.parts[0] for branch in branches})
        while branches and (
            _is_album_level(branches, 0) or _has_classes_at_next_level(branches, holdout_stems)
        ):
            branches = _skip_wrappers([branch.drop_level() for branch in branches])
        if branches:
            notes = _get_album_notes(branches)
        elif top_names[1:]:
            notes = [
                f"{format_list(top_names)} look like albums. If they are classes, add "
                "--class-level 1."
            ]
    classes = {branch.info: branch.parts[0] for branch in branches}
    remaining = [info for info in file_names if info not in classes]
    return classes | _match_classes_by_name(branches, remaining), notes


def _skip_wrappers(branches: list[_Branch]) -> list[_Branch]:
    """Descend to the first level that has several significant directories."""
    while True:
        branches = [branch for branch in branches if branch.parts]
        image_counts: Counter[str] = Counter()
        descendants: dict[str, set[str]] = defaultdict(set)
        for branch in branches:
            image_counts[branch.get_stem()] += len(branch.file_names)
            descendants[branch.get_stem()].update(map(stem_name, branch.parts[1:]))
        nested = _find_nested_trees(branches, descendants)
        if nested and len(nested) < len(image_counts):
            branches = [
                branch.drop_level() if branch.get_stem() in nested else branch
                for branch in branches
            ]
            continue
        if not image_counts:
            return []
        ((largest, image_count),) = image_counts.most_common(1)
        outside_count = image_counts.total() - image_count
        max_outside_count = max(_MAX_OUTSIDE_COUNT, _MAX_OUTSIDE_FRACTION * image_count)
        if len(descendants[largest]) < 2 or outside_count > max_outside_count:
            return branches
        branches = [branch.drop_level() for branch in branches if branch.get_stem() == largest]


def _find_nested_trees(branches: list[_Branch], descendants: Mapping[str, set[str]]) -> set[str]:
    """Find top-level directories that repeat their siblings' classes one level deeper.

    A download often contains its tree twice, and two sources rarely have equally many wrappers.
    """
    children: dict[str, set[str]] = defaultdict(set)
    for branch in branches:
        children[branch.get_stem()].update(map(stem_name, branch.parts[1:2]))
    class_sets = {frozenset(stems) for stems in children.values() if len(stems) > 1}
    return {
        top
        for top, stems in descendants.items()
        if len((stems - {top}) & descendants.keys()) > 1
        or (len(children[top]) == 1 and stems - children[top] in class_sets)
    }


def _has_classes_at_next_level(branches: list[_Branch], holdout_stems: set[str]) -> bool:
    """If each directory has the same subdirectories, either level could be the classes."""
    nested = [branch for branch in branches if branch.parts[1:]]
    parents: dict[str, set[str]] = defaultdict(set)
    for branch in nested:
        parents[branch.get_stem(1)].add(branch.get_stem(0))
    shared = [branch for branch in nested if len(parents[branch.get_stem(1)]) > 1]
    if len(parents) < 2 or _count_images(shared) <= 0.8 * _count_images(branches):
        return False
    upper, lower = (sorted({branch.parts[level] for branch in nested}) for level in (0, 1))
    evidence = [  # pairs of (supports the lower level, supports the upper level), strongest first
        (False, _is_album_level(nested, 1) or all(map(_YEAR.search, lower))),
        tuple(holdout_stems.issuperset(map(stem_name, names)) for names in (lower, upper)),
        tuple(_is_level_in_file_names(nested, level) for level in (1, 0)),
        tuple(all(_is_child_of_split(branch, level) for branch in nested) for level in (1, 0)),
    ]
    for supports_lower, supports_upper in evidence:
        if supports_lower != supports_upper:
            return supports_lower
    raise InputError(
        f"The directory layout is ambiguous. Add --class-level 1 if the classes are "
        f"{format_list(upper)}, or --class-level 2 if they are {format_list(lower)}."
    )


def _is_child_of_split(branch: _Branch, level: int) -> bool:
    return bool(branch.info.split) and branch.info.split_depth == branch.depth + level


def _is_album_level(branches: list[_Branch], level: int) -> bool:
    return all(_ALBUM_NAME.search(branch.parts[level]) for branch in branches)


def _count_images(branches: list[_Branch]) -> int:
    return sum(len(branch.file_names) for branch in branches)


def _is_level_in_file_names(branches: list[_Branch], level: int) -> bool:
    match_count = sum(
        branch.get_stem(level) in map(stem_name, tokenize_name(name))
        for branch in branches
        for name in branch.file_names
    )
    return 2 * match_count > _count_images(branches)


def _has_album(branch: _Branch) -> bool:
    return bool(branch.parts[1:]) and branch.get_stem(1) != branch.get_stem(0)


def _get_album_notes(branches: list[_Branch]) -> list[str]:
    albums = sorted({branch.parts[1] for branch in branches if _has_album(branch)})
    classes = {branch.parts[0] for branch in branches}
    with_direct_images = {branch.parts[0] for branch in branches if not branch.parts[1:]}
    if classes == with_direct_images or len(albums) < 2 or all(map(_ALBUM_NAME.search, albums)):
        return []
    return [
        f"The classes are {format_list(sorted(classes))}, and their subdirectories count as "
        f"albums. If the classes are {format_list(albums)}, add --class-level 2."
    ]


def _match_classes_by_name(
    branches: list[_Branch], directories: list[DirectoryInfo]
) -> dict[DirectoryInfo, str]:
    """Held-out images may be under other wrappers, so their classes are matched by name."""
    class_stems = {branch.get_stem() for branch in branches}
    class_depths = {branch.depth for branch in branches}
    classes, class_parents = {}, set()
    for info in directories:
        names = info.class_candidates
        if depths := [depth for depth, name in enumerate(names) if stem_name(name) in class_stems]:
            depth = min(depths, key=lambda depth: depth not in class_depths)
            classes[info] = names[depth]
            class_parents.add((info.split, names[:depth]))
    for info in directories:  # A sibling of known classes is a class that train lacks.
        if info in classes or info.split in (TRAIN, None):
            continue
        for depth, name in enumerate(info.class_candidates):
            is_sibling = (info.split, info.class_candidates[:depth]) in class_parents
            if is_sibling and name.casefold() not in _PLACEHOLDER_NAMES:
                classes[info] = name
    unmatched = [info for info in directories if info not in classes]
    return classes | _match_numbered_classes(class_stems, unmatched)


def _match_numbered_classes(
    class_stems: set[str], directories: list[DirectoryInfo]
) -> dict[DirectoryInfo, str]:
    """Accept held-out 0 and 1 for cat and dog, or the reverse, which --class-names can merge."""
    classes: dict[DirectoryInfo, str] = {}
    for split in {info.split for info in directories} - {TRAIN, None}:
        names = {
            info: info.class_candidates[-1]
            for info in directories
            if info.split == split and info.class_candidates
        }
        is_one_numeric = all(map(str.isdigit, class_stems)) != all(map(str.isdigit, names.values()))
        if len(set(names.values())) == len(class_stems) > 1 and is_one_numeric:
            classes |= names
    return classes
