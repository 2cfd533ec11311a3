"""Convolutional networks as sequences of steps, from which both layers and costs are derived."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from search_spaces.backbones.backbone import Architecture, Shape, Tensor

if TYPE_CHECKING:
    from search_spaces.backbones.builder import LayerBuilder


class Step(Protocol):
    def measure_output(self, input_shape: Shape) -> tuple[Shape, int]:
        """Return the output shape and the MACs per image."""

    def apply_layers(self, builder: LayerBuilder, x: Tensor, name: str) -> Tensor:
        """Apply new layers whose names start with `name`."""


class SequentialArchitecture(Architecture):
    @abstractmethod
    def get_steps(self, index: int) -> list[Step]:
        """Return the steps of block `index`."""

    def measure_block(self, index: int, input_shape: Shape) -> tuple[Shape, int]:
        return measure_steps(self.get_steps(index), input_shape)

    def apply_block(self, builder: LayerBuilder, x: Tensor, index: int) -> Tensor:
        return apply_steps(self.get_steps(index), builder, x, f"block{index}")


def measure_steps(steps: Iterable[Step], shape: Shape) -> tuple[Shape, int]:
    total_macs = 0
    for step in steps:
        shape, macs = step.measure_output(shape)
        total_macs += macs
    return shape, total_macs


def apply_steps(steps: Iterable[Step], builder: LayerBuilder, x: Tensor, name: str) -> Tensor:
    for index, step in enumerate(steps):
        x = step.apply_layers(builder, x, f"{name}_{index}")
    return x


@dataclass(frozen=True)
class Conv:
    """A convolution that keeps the size at stride 1, and the batch norm that follows it."""

    module: str  # the prefix of its tensors' names in the weights file
    filters: int
    kernel_size: int
    activation: str | None
    stride: int = 1
    batch_norm_module: str | None = None
    depthwise: bool = False
    is_from_tensorflow: bool = False  # trained with its "same" padding and batch norm epsilon

    def measure_output(self, input_shape: Shape) -> tuple[Shape, int]:
        size = math.ceil(input_shape[0] / self.stride)
        fan_in = self.kernel_size**2 * (1 if self.depthwise else input_shape[-1])
        return (size, size, self.filters), size * size * self.filters * fan_in

    def apply_layers(self, builder: LayerBuilder, x: Tensor, name: str) -> Tensor:
        from keras import layers

        has_explicit_padding = self.stride > 1 and not self.is_from_tensorflow
        epsilon = 1e-3 if self.is_from_tensorflow else 1e-5
        if has_explicit_padding:
            # timm pads symmetrically. With a stride, Keras's "same" may pad one side only.
            x = builder.apply_layer(layers.ZeroPadding2D, x, f"{name}_pad", self.kernel_size // 2)
        return builder.apply_conv(
            x,
            f"{name}_conv",
            *builder.read_parameters(self.module, self.batch_norm_module, epsilon),
            depthwise=self.depthwise,
            strides=self.stride,
            padding="valid" if has_explicit_padding else "same",
            activation=self.activation,
        )


@dataclass(frozen=True)
class Residual:
    """Steps whose output is added to their input."""

    steps: tuple[Step, ...]

    def measure_output(self, input_shape: Shape) -> tuple[Shape, int]:
        return measure_steps(self.steps, input_shape)

    def apply_layers(self, builder: LayerBuilder, x: Tensor, name: str) -> Tensor:
        from keras import layers

        branch = apply_steps(self.steps, builder, x, name)
        return builder.apply_layer(layers.Add, [x, branch], f"{name}_add")
