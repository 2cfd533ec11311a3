"""Classifies directories as splits, wrappers, excluded directories or class candidates.

The name alone is not sufficient: `train` next to `bus` is a class.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from tuner.data.names import (
    TRAIN,
    fold_case,
    normalize_words,
    parse_split,
    remove_split_words,
    stem_name,
)
from tuner.data.sources.image_file import PathParts, get_common_prefix

_CONTAINER_NAME = re.compile(r"images?|imgs?|data|dataset|jpegimages|jpe?g|dcim")
_UNLABELLED_NAME = re.compile(
    r"un(labell?ed|sorted|classified|categori[sz]ed)|no labels?|not labell?ed"
    r"|to (be )?(sort|label|classif)"
)
_AUXILIARY_NAME = re.compile(
    r"(single |seg |to |for )?(pred|predict|predictions?|inference)( set| images| data)?"
    r"|annotations?|segmentations?|trimaps|thumbnails|thumbs|samples?|examples?|docs"
)
_MASK_NAME = re.compile(r"masks?|labels|ground ?truths?|gt")
_AMBIGUOUS_SPLIT_NAMES = ("train", "valid")  # also common class names


@dataclass(frozen=True)
class DirectoryInfo:
    """What a directory's path implies about the images in it."""

    split: str | None = None
    class_candidates: PathParts = ()  # the path components that may name a class
    split_depth: int = 0  # how many of them precede the split directory
    is_excluded: bool = False  # under a directory such as `unlabelled`


def classify_directories(image_directories: Iterable[PathParts]) -> dict[PathParts, DirectoryInfo]:
    """Classify each directory that contains images, and its ancestors."""
    tree = _DirectoryTree(set(image_directories))
    root = get_common_prefix(tree.image_directories)
    directories = {root[:depth]: DirectoryInfo() for depth in range(len(root) + 1)}
    stack = [root]
    while stack:
        parent = stack.pop()
        for name, info in tree.classify_children(parent, directories[parent]).items():
            directories[*parent, name] = info
            stack.append((*parent, name))
    return directories


def select_training_directories(directories: Collection[DirectoryInfo]) -> set[DirectoryInfo]:
    """Select those that define the classes. An unrelated sibling of `train` does not."""
    train = {info for info in directories if info.split == TRAIN}
    has_splits_in_classes = len({info.class_candidates[: info.split_depth] for info in train}) > 1
    if train and not has_splits_in_classes:
        return train
    unsplit = {info for info in directories if info.split is None}
    if train or any(info.class_candidates for info in unsplit):
        return train | unsplit
    return set(directories)


class _DirectoryTree:
    def __init__(self, image_directories: set[PathParts]) -> None:
        self.image_directories = image_directories
        self._children: dict[PathParts, set[str]] = defaultdict(set)
        for directory in image_directories:
            for depth, name in enumerate(directory):
                self._children[directory[:depth]].add(name)

    def classify_children(self, parent: PathParts, info: DirectoryInfo) -> dict[str, DirectoryInfo]:
        names, candidates = self._children[parent], info.class_candidates
        masks = _find_mask_names(names)
        excluded = names if info.is_excluded else _find_excluded_names(names) | masks
        if not candidates:
            excluded = excluded | self._find_unrelated_siblings(parent, names)
        splits = self._find_split_directories(parent, names - excluded, info.split)
        # In cats_train and dogs_train, one name contains both the split and the class.
        qualifiers: dict[str, set[str]] = defaultdict(set)
        for name, split in splits.items():
            qualifiers[split].add(_get_qualifier(name))
        is_qualifier_class = any(len(each) > 1 and all(each) for each in qualifiers.values())
        children = {}
        for name in names:
            if name in masks:  # unlabelled even inside a class directory
                children[name] = DirectoryInfo(info.split, is_excluded=True)
            elif name in excluded:
                children[name] = replace(info, is_excluded=True)
            elif name in splits:
                qualifier = _get_qualifier(name) if is_qualifier_class else ""
                extended = (*candidates, qualifier) if qualifier else candidates
                children[name] = DirectoryInfo(splits[name], extended, len(extended))
            elif self._is_wrapper(parent, name):
                children[name] = info
            else:
                extended = (*candidates, _remove_zip_suffix(name))
                children[name] = replace(info, class_candidates=extended)
        return children

    def _find_unrelated_siblings(self, parent: PathParts, names: set[str]) -> set[str]:
        """If `data` contains the classes, a sibling such as `plots` is not another class."""
        containers = set(filter(_is_container_name, names))
        class_stems = {
            stem_name(name)
            for container in containers
            for name in self._children[*parent, container]
            if not parse_split(name) and not _is_container_name(name)
        }
        if len(class_stems) < 2:
            return set()
        leaves = {name for name in names - containers if not self._children[*parent, name]}
        return {
            name for name in leaves if not parse_split(name) and stem_name(name) not in class_stems
        }

    def _find_split_directories(
        self, parent: PathParts, names: set[str], parent_split: str | None
    ) -> dict[str, str]:
        splits = {name: split for name in names if (split := parse_split(_remove_zip_suffix(name)))}
        unqualified = {name: split for name, split in splits.items() if not _get_qualifier(name)}
        if len(set(splits.values())) > 1 and 2 * len(splits) > len(names):
            return splits
        if len(set(unqualified.values())) > 1:
            return unqualified
        if parent_split:  # Inside a split they are classes or albums, unless all repeat its name.
            return splits if all(splits.get(name) == parent_split for name in names) else {}
        if len(set(map(_get_qualifier, splits))) > 1:
            splits = unqualified  # as in bullet_train and freight_train
        siblings = names - splits.keys()
        return {
            name: split
            for name, split in splits.items()
            if self._is_single_split(parent, name, siblings)
        }

    def _is_single_split(self, parent: PathParts, name: str, siblings: set[str]) -> bool:
        """Whether `name` is a split although none of its `siblings` is."""
        qualifier = _get_qualifier(name)
        is_ambiguous = fold_case(_remove_zip_suffix(name)) in _AMBIGUOUS_SPLIT_NAMES
        if not qualifier and (not siblings or not is_ambiguous):
            return True
        children = self._children[*parent, name]
        if children and qualifier and qualifier in map(_get_qualifier, siblings):
            return True  # validation-pets next to pets
        class_count = sum(not parse_split(child) for child in children)
        if not qualifier and len(siblings) < 3 and class_count > 1:
            return True
        # A class has its siblings' structure. A split has subdirectories where they have images.
        return (*parent, name) not in self.image_directories and all(
            (*parent, sibling) in self.image_directories for sibling in siblings
        )

    def _is_wrapper(self, parent: PathParts, name: str) -> bool:
        children, base_name = self._children[*parent, name], _remove_zip_suffix(name)
        if name != base_name and len(children) == 1 and base_name.startswith(min(children)):
            return True  # a cloud drive's cats-20250101-001.zip, which contains cats
        return _is_container_name(name)


def is_unlabelled_name(name: str) -> bool:
    return bool(_UNLABELLED_NAME.match(_normalize_directory_name(name)))


def _is_container_name(name: str) -> bool:
    return bool(_CONTAINER_NAME.fullmatch(fold_case(_remove_zip_suffix(name))))


def _find_mask_names(names: set[str]) -> set[str]:
    """Match only next to a directory such as `images`, as elsewhere `mask` may be a class."""
    if not any(map(_is_container_name, names)):
        return set()
    return {name for name in names if _MASK_NAME.fullmatch(_normalize_directory_name(name))}


def _find_excluded_names(names: set[str]) -> set[str]:
    unlabelled = set(filter(is_unlabelled_name, names))
    auxiliary = {
        name for name in names if _AUXILIARY_NAME.fullmatch(_normalize_directory_name(name))
    }
    return unlabelled | auxiliary if names - unlabelled - auxiliary else unlabelled


def _get_qualifier(name: str) -> str:
    """Return the words of a directory name other than its split: "cats" for `cats_train`."""
    return remove_split_words(_remove_zip_suffix(name))


def _normalize_directory_name(name: str) -> str:
    return normalize_words(_remove_zip_suffix(name))


def _remove_zip_suffix(name: str) -> str:
    return name[:-4] if name.lower().endswith(".zip") else name
