"""Finds near-duplicates: the same image after resizing or recompression.

A 64-element fingerprint selects a few candidates for each image, and their pixels are compared.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tuner.data.decoding import BASE_SIZE, Pixels

type FloatArray = NDArray[np.float32]

# Fingerprints are rounded to integers at this norm, so dot products are exact on every machine.
_FINGERPRINT_NORM = 1000
_MIN_COSINE_SIMILARITY = 0.99
_MAX_CANDIDATES = 6  # per image, which bounds the work on a data set of a single scene
_BLOCK_SIZE = 256
_THUMBNAIL_SIZE, _PATCH_SIZE = 32, 4
# Root-mean-square differences, as fractions of the contrast: overall, and in the worst patch.
_MAX_OVERALL_ERROR, _MAX_PATCH_ERROR = 0.15, 0.35
_MAX_CHANNEL_OFFSET = 6  # of 255, between the means of any channel
_CHROMA_TOLERANCE_FACTOR = 2.5  # JPEG quantizes chroma more coarsely than luma.
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)


def compute_fingerprint(pixels: Pixels) -> FloatArray:
    """Return the luma on an 8×8 grid, with zero mean and a fixed norm."""
    grid = np.asarray(Image.fromarray(pixels).reduce(BASE_SIZE // 8).convert("L"), np.float64)
    centered = grid.ravel() - grid.mean()
    scaled = centered * _FINGERPRINT_NORM / max(1.0, float(np.linalg.norm(centered)))
    return np.asarray(np.rint(scaled), np.float32)


def find_near_duplicates(
    fingerprints: FloatArray, read_base_pixels: Callable[[int], Pixels]
) -> list[tuple[int, int]]:
    """Return pairs of indices into `fingerprints`."""

    @lru_cache(maxsize=4096)
    def get_thumbnail(index: int) -> FloatArray:
        image = Image.fromarray(read_base_pixels(index))
        return np.asarray(image.reduce(BASE_SIZE // _THUMBNAIL_SIZE), np.float32)

    return [
        (first, second)
        for first, second in _find_candidates(fingerprints)
        if _is_near_duplicate(get_thumbnail(first), get_thumbnail(second))
    ]


def _find_candidates(fingerprints: FloatArray) -> Iterator[tuple[int, int]]:
    # Close fingerprints have close projections on any unit vector (here, top half minus bottom
    # half). Sorted by projection, each needs comparing only with those within max_distance.
    projections = (fingerprints[:, :32].sum(axis=1) - fingerprints[:, 32:].sum(axis=1)) / 8
    order = np.argsort(projections, kind="stable")
    fingerprints, projections = fingerprints[order], projections[order]
    max_distance = _FINGERPRINT_NORM * (2 - 2 * _MIN_COSINE_SIMILARITY) ** 0.5
    threshold = _MIN_COSINE_SIMILARITY * _FINGERPRINT_NORM**2
    for start in range(0, len(fingerprints), _BLOCK_SIZE):
        block = fingerprints[start : start + _BLOCK_SIZE]
        max_projection = projections[start + len(block) - 1] + max_distance
        end = np.searchsorted(projections, max_projection, "right")
        similarities = block @ fingerprints[start:end].T
        similarities[np.tril_indices(len(block))] = 0
        for row in np.flatnonzero(similarities.max(axis=1) >= threshold):
            columns = np.flatnonzero(similarities[row] >= threshold)
            ranking = np.argsort(-similarities[row, columns], kind="stable")
            for column in columns[ranking[:_MAX_CANDIDATES]]:
                yield int(order[start + row]), int(order[start + column])


def _is_near_duplicate(first: FloatArray, second: FloatArray) -> bool:
    difference = first - second
    offsets = difference.mean(axis=(0, 1))
    contrast = min((first @ _LUMA_WEIGHTS).std(), (second @ _LUMA_WEIGHTS).std())
    return bool(
        np.abs(offsets).max() <= _MAX_CHANNEL_OFFSET
        and _is_within_tolerance((difference - offsets) @ _LUMA_WEIGHTS, contrast)
        and _is_within_tolerance(difference - offsets, contrast * _CHROMA_TOLERANCE_FACTOR)
    )


def _is_within_tolerance(difference: FloatArray, contrast: float) -> bool:
    grid_size = _THUMBNAIL_SIZE // _PATCH_SIZE
    patches = np.square(difference).reshape(grid_size, _PATCH_SIZE, grid_size, -1).mean(axis=(1, 3))
    overall_error, patch_error = np.sqrt([patches.mean(), patches.max()])
    return bool(
        overall_error <= _MAX_OVERALL_ERROR * contrast
        and patch_error <= _MAX_PATCH_ERROR * contrast
    )
