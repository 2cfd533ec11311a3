"""Layers that are used in training only, and never appear in a saved model."""

from typing import Any

import keras
import numpy as np
from keras import ops

from results.records import Config
from search_spaces import augmentation

type Tensor = Any
PRESAMPLED_TRANSFORM_COUNT = 4096


class FusedBatchNormalization(keras.layers.BatchNormalization):
    """The same weights and results in one TensorFlow op, for a 15% faster step on a CPU."""

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        if keras.backend.backend() != "tensorflow":
            return super().call(inputs, training=training)
        import tensorflow as tf

        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            inputs,
            *(weight.value for weight in self.weights),
            epsilon=self.epsilon,
            is_training=bool(training),
            exponential_avg_factor=1 - self.momentum,
        )
        if training:
            self.moving_mean.assign(mean)
            self.moving_variance.assign(variance)
        return outputs


class RandomAugmentation(keras.layers.Layer):
    """Resizing and augmentation inside the model, for stock tuners."""

    def __init__(self, config: Config, size: int) -> None:
        super().__init__()
        self.size, self.is_enabled = size, bool(config)
        self.transforms = augmentation.sample_transforms(
            config, PRESAMPLED_TRANSFORM_COUNT, size, size, np.random.default_rng(0)
        )
        self.seed_generator = keras.random.SeedGenerator()

    def call(self, pixels: Tensor, training: bool | None = None) -> Tensor:
        pixels = ops.image.resize(pixels, (self.size, self.size), antialias=True)
        if not (training and self.is_enabled):
            return pixels
        indices = keras.random.randint(
            (ops.shape(pixels)[0],), 0, PRESAMPLED_TRANSFORM_COUNT, seed=self.seed_generator
        )
        return augmentation.apply_on_device(
            pixels, ops.take(self.transforms, indices, axis=0), self.size
        )

    def compute_output_shape(self, shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (shape[0], self.size, self.size, 3)
