"""Generates the splits that a data set lacks, from the content hashes, labels and seed only."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence

from tuner.data.duplicates import ImageGroup, ScannedImage
from tuner.data.names import SPLITS, TEST, TRAIN, VALIDATION

HOLDOUT_FRACTION = 0.15  # of the training images, for each split that is generated from them
MIN_VALIDATION_SIZE_TO_HALVE = 200


def assign_splits(
    groups: Sequence[ImageGroup], seed: int
) -> tuple[dict[str, list[ScannedImage]], dict[str, str]]:
    """Return each split's images, sorted by content hash, and each generated split's source."""
    by_split = {split: [group for group in groups if group[0].split == split] for split in SPLITS}
    sources = {split: TRAIN for split in (VALIDATION, TEST) if not by_split[split]}
    if TEST in sources and _count_images(by_split[VALIDATION]) >= MIN_VALIDATION_SIZE_TO_HALVE:
        sources[TEST] = VALIDATION
    for source, fraction in ((TRAIN, HOLDOUT_FRACTION), (VALIDATION, 0.5)):
        if targets := [split for split in sources if sources[split] == source]:
            by_class = _shuffle_by_class(by_split[source], seed)
            by_split[source] = []
            for remaining in by_class:
                quota = max(1, round(fraction * _count_images(remaining)))
                for target in targets:
                    by_split[target] += _pop_groups(remaining, quota)
                by_split[source] += remaining
    splits = {
        split: sorted(
            (image for group in split_groups for image in group),
            key=lambda image: image.metadata.content_hash,
        )
        for split, split_groups in by_split.items()
    }
    return splits, sources


def _shuffle_by_class(groups: Sequence[ImageGroup], seed: int) -> list[list[ImageGroup]]:
    def get_shuffle_key(group: ImageGroup) -> bytes:
        return hashlib.sha256(f"{seed} {group[0].metadata.content_hash}".encode()).digest()

    by_class = defaultdict(list)
    for group in sorted(groups, key=get_shuffle_key):
        by_class[group[0].label].append(group)
    return list(by_class.values())


def _pop_groups(remaining: list[ImageGroup], quota: int) -> list[ImageGroup]:
    """Remove and return groups with about `quota` images in total, leaving at least one group."""
    selected: list[ImageGroup] = []
    oversized: list[ImageGroup] = []
    while quota > 0 and remaining and len(remaining) + len(oversized) > 1:
        group = remaining.pop()
        if len(group) <= quota:
            selected.append(group)
            quota -= len(group)
        else:
            oversized.append(group)
    remaining += oversized
    if not selected and len(remaining) > 1:
        selected.append(min(remaining, key=len))
        remaining.remove(selected[0])
    return selected


def _count_images(groups: Sequence[ImageGroup]) -> int:
    return sum(map(len, groups))
