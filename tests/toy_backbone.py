"""A backbone that the product does not know: one architecture, one record and tiny weights."""

from dataclasses import dataclass

import numpy as np
from safetensors.numpy import save_file

from search_spaces.backbones import Architecture, Backbone, Choices, Weights
from search_spaces.backbones.weights import compute_checksum

WIDTH = 8


def create_toy_backbone(directory):
    @dataclass(frozen=True)
    class ToyArchitecture(Architecture):
        """A local class, which workers cannot import."""

        @property
        def block_count(self):
            return 2

        @property
        def has_nonnegative_features(self):
            return True

        def measure_block(self, index, input_shape):
            size = input_shape[0] // 2
            return (size, size, WIDTH), size**2 * 4 * input_shape[-1] * WIDTH

        def apply_block(self, builder, x, index):
            parameters = builder.read_parameters(f"conv{index}")
            return builder.apply_conv(x, f"conv{index}", *parameters, strides=2, activation="relu")

    rng, tensors, path = np.random.default_rng(0), {}, directory / "toy.safetensors"
    for index, channel_count in enumerate([3, WIDTH]):
        tensors[f"conv{index}.weight"] = np.float32(
            rng.normal(0, 0.3, (WIDTH, channel_count, 2, 2))
        )
        tensors[f"conv{index}.bias"] = np.zeros(WIDTH, np.float32)
    save_file(tensors, path)
    return Backbone(
        name="toy",
        title="ToyNet",
        weights=Weights("", "", compute_checksum(path), path.stat().st_size, "mit", str(path)),
        architecture=ToyArchitecture(),
        input_sizes=Choices(cpu=(32,), gpu=(32,)),
        tuned_block_counts=Choices(cpu=(0, 1), gpu=(0, 1)),
        feature_layers=(1, 2),
        macs_per_second=1e9,
    )
