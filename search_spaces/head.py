"""The layers from a network's features to logits, which every built-in model ends in."""

import math
from typing import Any

from keras import layers, ops

from results.records import Config

type Tensor = Any
# Keras's 0.99 leaves the statistics stale for several short epochs, and a good model scores chance.
BATCH_NORM_MOMENTUM = 0.85
SQUARE_ROOT_OFFSET = 0.01  # bounds the square root's slope at zero
LOGITS_LAYER_NAME = "classifier_logits"
HEAD_TITLES = {"average": "avg pool", "max": "max pool", "flatten": "flatten"}
POOLING_LAYERS = {
    "average": layers.GlobalAveragePooling2D,
    "max": layers.GlobalMaxPooling2D,
    "flatten": layers.Flatten,
}


def apply_head(
    x: Tensor, config: Config, class_count: int, initializer: str, is_signed: bool = False
) -> Tensor:
    if len(x.shape) > 2:
        x = POOLING_LAYERS[config["head"]]()(x)
    if config.get("square_root"):  # so that a few strong features do not dominate
        root = ops.sqrt(layers.Rescaling(1, SQUARE_ROOT_OFFSET)(ops.abs(x) if is_signed else x))
        x = x / root if is_signed else root
    if config["dense_units"]:
        x = layers.Dense(
            config["dense_units"], "relu", kernel_initializer=initializer, name="classifier_hidden"
        )(x)
        if config.get("head_batch_norm"):
            x = layers.BatchNormalization(momentum=BATCH_NORM_MOMENTUM, name="classifier_norm")(x)
    if config["dropout"]:
        x = layers.Dropout(config["dropout"])(x)
    return layers.Dense(
        class_count,
        kernel_initializer=config.get("output_initializer", "glorot_uniform"),
        dtype="float32",
        name=LOGITS_LAYER_NAME,
    )(x)


def count_head_weights(config: Config, shape: tuple[int, ...], class_count: int) -> int:
    """Return the head's weight count, which equals its MACs, for features of `shape`."""
    width = math.prod(shape) if config["head"] == "flatten" else shape[-1]
    units = int(config["dense_units"])
    return units * (width + class_count) if units else width * class_count


def describe_head(config: Config) -> str:
    dense = f" + dense {config['dense_units']}" if config["dense_units"] else ""
    return HEAD_TITLES[config["head"]] + dense
