"""Augmentation as one warp and one color transform, outside the model.

Keras's random layers each resample the image and turn off compilation for the model that holds
them. Here the random numbers are an input, so one compiled function serves every strength, and
an epoch is the same whenever it is run.
"""

from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from results.records import Config

type Tensor = Any
type Pixels = NDArray[np.uint8]
AUGMENTATION_NAMES = ("flip", "crop", "zoom", "shift", "rotation", "shear", "colour")
TYPICAL_AUGMENTATION = {
    "flip": True,
    "crop": 0.4,
    "shift": 0.05,
    "rotation": 15,
    "shear": 5,
    "colour": 0.3,
}
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])


def get_augmentation(config: Config) -> Config:
    """Return the augmentation hyperparameters of `config` that have an effect."""
    return {name: config[name] for name in AUGMENTATION_NAMES if config.get(name)}


def sample_transforms(
    config: Config, count: int, source_size: int, size: int, rng: np.random.Generator
) -> NDArray[np.float32]:
    """Sample transforms that map `count` images from `source_size` to `size` pixels.

    Each is (6, 3): a 2×3 map from output to source pixels, then a 4×3 color matrix.
    """

    def sample_symmetric(name: str) -> NDArray[Any]:
        return rng.uniform(-1, 1, count) * float(config.get(name, 0))

    warp = np.zeros((count, 2, 3))
    angle, shear = np.radians(sample_symmetric("rotation")), np.radians(sample_symmetric("shear"))
    for axis, axis_angle in enumerate([angle, angle + shear + np.pi / 2]):
        warp[:, 0, axis], warp[:, 1, axis] = np.cos(axis_angle), np.sin(axis_angle)
    if config.get("flip"):
        warp[:, :, 0] *= rng.choice([-1, 1], (count, 1))
    crop_scale = 1 - np.abs(sample_symmetric("crop"))
    for axis in range(2):
        axis_scale = np.minimum(1, crop_scale * (1 + sample_symmetric("crop") / 3))
        warp[:, axis] *= (axis_scale * (1 + sample_symmetric("zoom")) * source_size / size)[:, None]
        center = 0.5 + rng.uniform(-0.5, 0.5, count) * (1 - axis_scale) + sample_symmetric("shift")
        warp[:, axis, 2] = center * source_size - 0.5 - warp[:, axis].sum(axis=1) * (size - 1) / 2

    saturation, contrast = (1 + sample_symmetric("colour")[:, None, None] for _ in range(2))
    color_matrix = contrast * (saturation * np.eye(3) + (1 - saturation) * LUMA_WEIGHTS[:, None])
    offset = 128 * (1 - contrast + sample_symmetric("colour")[:, None, None] / 2) * np.ones(3)
    return np.concatenate([warp, color_matrix, offset], axis=1, dtype=np.float32)


def apply_on_host(pixels: Iterable[Pixels], transforms: NDArray[np.float32], size: int) -> Pixels:
    """Apply `transforms` with OpenCV, which on a CPU is ten times as fast as Keras's ops."""
    output = np.empty((len(transforms), size, size, 3), np.uint8)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    for image, transform, output_image in zip(pixels, transforms, output, strict=True):
        warped = cv2.warpAffine(
            image, transform[:2], (size, size), flags=flags, borderMode=cv2.BORDER_REPLICATE
        )
        cv2.transform(warped, transform[2:].T, output_image)
    return output


def apply_on_device(pixels: Tensor, transforms: Tensor, size: int) -> Tensor:
    """Apply `transforms` with ops that compile for a GPU on every backend."""
    from keras import ops

    source_size = pixels.shape[1]
    grid = np.stack([*np.meshgrid(range(size), range(size)), np.ones((size, size))])
    # Not a matrix product, which a GPU may round to 10 bits: too few for a pixel coordinate.
    coordinates = ops.sum(
        transforms[:, :2, :, None] * grid.reshape(3, -1).astype("float32"), axis=2
    )
    coordinates = ops.clip(coordinates, 0, source_size - 1.001)
    corners = ops.floor(coordinates)
    x_weight, y_weight = (
        ops.expand_dims(part, -1) for part in ops.unstack(coordinates - corners, axis=1)
    )
    column, row = ops.unstack(ops.cast(corners, "int32"), axis=1)
    top_left = (
        ops.arange(ops.shape(pixels)[0])[:, None] * source_size + row
    ) * source_size + column
    flat_pixels = ops.reshape(pixels, (-1, 3))

    def interpolate_row(start: Tensor) -> Tensor:
        left, right = (
            ops.cast(ops.take(flat_pixels, start + n, axis=0), "float32") for n in (0, 1)
        )
        return left + (right - left) * x_weight

    upper = interpolate_row(top_left)
    warped = upper + (interpolate_row(top_left + source_size) - upper) * y_weight
    recolored = ops.matmul(warped, transforms[:, 2:5]) + transforms[:, 5:]
    return ops.reshape(ops.clip(recolored, 0, 255), (-1, size, size, 3))


def preview_augmentation(pixels: Pixels, seed: int) -> Pixels:
    """Return `pixels` as a typical trial sees them."""
    size = pixels.shape[1]
    transforms = sample_transforms(
        TYPICAL_AUGMENTATION, len(pixels), size, size, np.random.default_rng(seed)
    )
    return apply_on_host(pixels, transforms, size)
