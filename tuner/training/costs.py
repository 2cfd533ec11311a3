"""The work in a schedule, in units that depend on no clock, so that a seed fixes a search."""

import numpy as np

from search_spaces.space import Space

MIN_EPOCH_SIZE = 256  # batch norm and warm-up need a few steps, also on a tiny data set
# A costly configuration's epoch sees fewer images, so that it must justify its cost.
MAX_EPOCH_MACS = {"cpu": 250e9, "gpu": 50e12}


def compute_epoch_size(image_count: int, macs_per_image: int, space: Space) -> int:
    max_macs = MAX_EPOCH_MACS[space.device_kind] * space.epoch_cost_fraction
    affordable_count = int(max_macs / macs_per_image) if macs_per_image else image_count
    return max(MIN_EPOCH_SIZE, min(image_count, affordable_count))


def get_size_at(sizes: list[int], progress: float) -> int:
    """Return the image size at `progress`, from 0 to 1, of a progressive resizing."""
    return sizes[min(int(progress * len(sizes)), len(sizes) - 1)]


def compute_relative_cost(sizes: list[int], progress: float) -> float:
    """Return the cost up to `progress`, relative to a whole schedule at the last size."""
    completed_fractions = np.clip(progress * len(sizes) - np.arange(len(sizes)), 0, 1)
    return float(np.mean(completed_fractions * (np.array(sizes) / sizes[-1]) ** 2))
