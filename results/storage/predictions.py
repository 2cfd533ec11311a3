"""The arrays that a run stores, so that a report needs neither the images nor Keras."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from results.files import write_atomically

SAMPLES_FILE = "samples.npz"
NPZ_KEYS_BY_FIELD = {
    "misclassified_indices": "mistakes",
    "misclassified_paths": "mistake_paths",
    "misclassified_pixels": "mistake_pixels",
    "saliency_maps": "heat_maps",
}


class StoredArrays:
    def save(self, path: Path) -> None:
        arrays = {NPZ_KEYS_BY_FIELD.get(name, name): array for name, array in vars(self).items()}
        with write_atomically(path) as temporary_path:
            np.savez(temporary_path, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        field_names = {key: name for name, key in NPZ_KEYS_BY_FIELD.items()}
        with np.load(path) as arrays:
            return cls(**{field_names.get(key, key): array for key, array in arrays.items()})


@dataclass(frozen=True)
class Predictions(StoredArrays):
    """One model's outputs on the test split."""

    image_hashes: NDArray[Any]  # (images,) str
    labels: NDArray[Any]  # (images,); a rare class may be absent
    probabilities: NDArray[Any]  # (images, classes)
    misclassified_indices: NDArray[Any]  # (k,), the most confident first; may be empty
    misclassified_paths: NDArray[Any]  # (k,) str
    misclassified_pixels: NDArray[Any]  # (k, size, size, 3) uint8
    saliency_maps: NDArray[Any]  # (k, n, n), 0 to 1; format 1 has 4 x 4 occlusion maps

    def matches_images(self, image_hashes: Sequence[str], labels: NDArray[Any]) -> bool:
        same_images = self.image_hashes.tolist() == list(image_hashes)
        return same_images and np.array_equal(self.labels, labels)


@dataclass(frozen=True)
class ValidationLogits(StoredArrays):
    """One trial's outputs on its search's validation images."""

    image_hashes: NDArray[Any]
    logits: NDArray[Any]

    def select_logits(self, image_hashes: Sequence[str]) -> NDArray[Any]:
        indices_by_hash = {
            image_hash: index for index, image_hash in enumerate(self.image_hashes.tolist())
        }
        return np.asarray(self.logits[[indices_by_hash[image_hash] for image_hash in image_hashes]])


@dataclass(frozen=True)
class SampleImages(StoredArrays):
    """A few training images of each class."""

    labels: NDArray[Any]
    pixels: NDArray[Any]  # (images, size, size, 3) uint8
