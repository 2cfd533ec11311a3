"""Which training and validation images a search, a retraining and a calibration each use."""

from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.data.dataset import Dataset, LabeledImage

type Images = tuple[LabeledImage, ...]

MAX_SEARCH_IMAGES = {"cpu": 4_000, "gpu": 20_000}  # of the training split
MIN_CLASS_SAMPLE = 10  # where the class has that many images
MAX_CALIBRATION_STRIDE = 5  # one validation image in this many is never trained on
MIN_CALIBRATION_IMAGES = 100


def list_hashes(images: Images) -> list[str]:
    return [image.content_hash for image in images]


def get_labels(images: Images) -> NDArray[Any]:
    return np.array([image.label for image in images], np.int64)


def index_within_class(images: Images) -> NDArray[np.int64]:
    """Images are ordered by content hash, so the first ones of a class are a random sample."""
    labels, indices = get_labels(images), np.empty(len(images), np.int64)
    for label in np.unique(labels):
        indices[labels == label] = np.arange(np.count_nonzero(labels == label))
    return indices


def split_by_mask(images: Images, mask: NDArray[Any]) -> tuple[Images, Images]:
    return tuple(compress(images, mask)), tuple(compress(images, ~mask))


def sample_images(images: Images, count: int) -> tuple[Images, Images]:
    """Return about `count` images, and the rest. Every class has the same quota."""
    if len(images) <= count:
        return images, ()
    indices = index_within_class(images)
    quota = max(MIN_CLASS_SAMPLE, np.sort(indices)[max(0, count - 1)] + 1)
    return split_by_mask(images, indices < quota)


@dataclass(frozen=True)
class SplitSubsets:
    """A search ranks its trials on a sample of each split. A retraining adds the rest."""

    train: Images
    train_rest: Images
    validation: Images
    validation_rest: Images

    @classmethod
    def sample_dataset(cls, dataset: Dataset, max_train_count: int) -> SplitSubsets:
        return cls(
            *sample_images(dataset.train, max_train_count),
            *sample_images(dataset.validation, max_train_count // 2),
        )

    def split_for_retraining(self) -> tuple[Images, Images]:
        """Return the images to train on once the ranking is fixed, and those that calibrate."""
        stride = np.clip(len(self.validation) // MIN_CALIBRATION_IMAGES, 1, MAX_CALIBRATION_STRIDE)
        mask = index_within_class(self.validation) % stride == 0
        calibration, others = split_by_mask(self.validation, mask)
        return self.train + self.train_rest + self.validation_rest + others, calibration
