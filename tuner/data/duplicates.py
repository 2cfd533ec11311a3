"""Removes duplicates, so that no image occurs in two splits."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tuner.data.names import SPLITS, TEST
from tuner.data.scan import ImageMetadata


@dataclass(frozen=True, slots=True)
class ScannedImage:
    """A readable image with its class name, in the split that the data set assigns it."""

    path: str
    split: str
    label: str
    metadata: ImageMetadata


type ImageGroup = list[ScannedImage]  # images that must stay in one split


@dataclass
class DeduplicationResult:
    groups: list[ImageGroup] = field(default_factory=list)  # the kept images
    pairs: list[tuple[ScannedImage, ScannedImage]] = field(default_factory=list)  # with originals
    dropped_paths: set[str] = field(default_factory=set)

    def get_summary(self, final_splits: Mapping[str, str]) -> dict[str, list[dict[str, Any]]]:
        """`final_splits` maps the path of each kept image to its split."""
        duplicates = []
        for duplicate, original in self.pairs:
            original_split = final_splits.get(original.path, original.split)
            split = original_split if duplicate.split == original.split else duplicate.split
            duplicates.append(
                {
                    "path": duplicate.path,
                    "of": original.path,
                    "exact": duplicate.metadata.content_hash == original.metadata.content_hash,
                    "dropped": duplicate.path in self.dropped_paths,
                    "split": final_splits.get(duplicate.path, split),
                    "of_split": original_split,
                }
            )
        conflicts = [
            {
                "path": duplicate.path,
                "label": duplicate.label,
                "of": original.path,
                "of_label": original.label,
            }
            for duplicate, original in self.pairs
            if duplicate.label != original.label
        ]
        return {"duplicates": duplicates, "conflicts": conflicts}


def deduplicate_images(
    images: Sequence[ScannedImage],
    near_duplicates: Iterable[Sequence[str]],
    keep_near_duplicates: bool,
) -> DeduplicationResult:
    """Keep each content hash once, preferring test to validation and validation to train.

    `near_duplicates` are pairs of content hashes. Test labels do not affect the result.
    """
    result = DeduplicationResult()
    for component in _find_connected_components(images, near_duplicates):
        component.sort(key=_get_priority_key)
        original = component[0]
        by_hash: dict[str, list[ScannedImage]] = defaultdict(list)
        for image in component:
            by_hash[image.metadata.content_hash].append(image)
        kept = []
        for image, *exact_duplicates in by_hash.values():
            if image is not original:
                result.pairs.append((image, original))
            result.pairs += [(duplicate, image) for duplicate in exact_duplicates]
            result.dropped_paths.update(duplicate.path for duplicate in exact_duplicates)
            is_leak = image.split != original.split and not keep_near_duplicates
            has_label_conflict = any(
                duplicate.split == image.split != TEST and duplicate.label != image.label
                for duplicate in exact_duplicates
            )
            if is_leak or has_label_conflict:
                result.dropped_paths.add(image.path)
            else:
                kept.append(image)
        if kept:
            result.groups += [[image] for image in kept] if keep_near_duplicates else [kept]
    result.pairs.sort(key=lambda pair: pair[0].path)
    return result


def _get_priority_key(image: ScannedImage) -> tuple[int, int, str, int, str]:
    """The image that sorts first counts as the original."""
    metadata, path = image.metadata, image.path
    area = metadata.width * metadata.height
    return -SPLITS.index(image.split), -area, metadata.content_hash, len(path), path


def _find_connected_components(
    images: Sequence[ScannedImage], edges: Iterable[Sequence[str]]
) -> list[list[ScannedImage]]:
    # Union-find. Importing SciPy's would take about as long as a whole repeated `inspect`.
    parents: dict[str, str] = {}

    def find_root(node: str) -> str:
        while node in parents:
            parents[node] = parents.get(parents[node], parents[node])
            node = parents[node]
        return node

    for first, second in edges:
        if find_root(first) != find_root(second):
            parents[find_root(first)] = find_root(second)
    components = defaultdict(list)
    for image in images:
        components[find_root(image.metadata.content_hash)].append(image)
    return list(components.values())
