"""The record of one set of pretrained weights, and the protocol of an architecture family."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol, runtime_checkable

from search_spaces.backbones.weights import Weights

if TYPE_CHECKING:
    from search_spaces.backbones.builder import LayerBuilder

type Tensor = Any
type Shape = tuple[int, ...]  # without the batch axis
type TensorShapes = Mapping[str, Shape]  # by key in a weights file

POOLINGS = ("average", "max", "mean_std", "final")
# Keeps the gradient of the standard deviation finite for a constant channel.
VARIANCE_EPSILON = 1e-6


def count_modules(shapes: TensorShapes, parent: str) -> int:
    """Return the number of child modules of the module `parent`."""
    prefix = f"{parent}."
    return len({key.removeprefix(prefix).split(".")[0] for key in shapes if key.startswith(prefix)})


@runtime_checkable
class Architecture(Protocol):
    """A network as a sequence of blocks. Implement it as a frozen dataclass that inherits it."""

    @property
    def block_count(self) -> int: ...

    @property
    def dense_block_count(self) -> int:
        """The number of optional blocks of dense layers after the first `block_count` blocks."""
        return 0

    @property
    def prefix_token_count(self) -> int:
        """The number of tokens before the patch tokens, which spatial pooling excludes."""
        return 0

    @property
    def has_nonnegative_features(self) -> bool:
        return False

    def measure_block(self, index: int, input_shape: Shape) -> tuple[Shape, int]:
        """Return the output shape of block `index` and its MACs per image."""

    def apply_block(self, builder: LayerBuilder, x: Tensor, index: int) -> Tensor:
        """Apply block `index` as new layers. Block 0 receives normalized pixels."""

    def get_final_width(self, channel_count: int) -> int:
        """Return the width of `pool_final_features` for a last block with `channel_count`."""
        return channel_count

    def pool_final_features(self, builder: LayerBuilder, x: Tensor) -> Tensor:
        """Reduce the last block's output to the vector that the pretrained classifier reads."""
        from keras import layers

        return layers.GlobalAveragePooling2D()(x)


@dataclass(frozen=True)
class Choices:
    """The values of a hyperparameter on each kind of device, with the default first."""

    cpu: tuple[int, ...]
    gpu: tuple[int, ...]

    def get(self, device_kind: Literal["cpu", "gpu"]) -> tuple[int, ...]:
        return self.gpu if device_kind == "gpu" else self.cpu


@dataclass(frozen=True)
class Backbone:
    name: str  # the value of the `backbone` hyperparameter
    title: str
    weights: Weights
    architecture: Architecture
    input_sizes: Choices
    tuned_block_counts: Choices
    feature_layers: tuple[int, ...]  # the values of `stop` at which multilayer features are pooled
    macs_per_second: float  # on one AVX2 core in float32; see benchmarks/backbone_speed.py
    # The weights expect (RGB / 255 - mean) / std.
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)

    @property
    def block_count(self) -> int:
        return self.architecture.block_count

    @property
    def has_nonnegative_features(self) -> bool:
        """Whether the last block's output is never negative. Earlier blocks' outputs may be."""
        return self.architecture.has_nonnegative_features

    def get_output_shape(self, input_size: int, stop: int) -> Shape:
        """Return the shape of one image after blocks 0 to `stop` - 1."""
        shape: Shape = (input_size, input_size, 3)
        for index in self._get_block_indices(0, stop):
            shape, _ = self.architecture.measure_block(index, shape)
        return shape

    def count_macs(self, input_size: int, start: int, stop: int) -> int:
        """Return the MACs per image of blocks `start` to `stop` - 1."""
        shape, total_macs = self.get_output_shape(input_size, start), 0
        for index in self._get_block_indices(start, stop):
            shape, macs = self.architecture.measure_block(index, shape)
            total_macs += macs
        return total_macs

    def apply_blocks(self, x: Tensor, start: int, stop: int, trainable: bool = False) -> Tensor:
        """Apply blocks `start` to `stop` - 1 as new layers that hold the pretrained weights.

        `x` is RGB from 0 to 255 if `start` is 0, and otherwise the output of block `start` - 1.
        """
        from search_spaces.backbones.builder import open_builder

        with open_builder(self, trainable) as builder:
            for index in self._get_block_indices(start, stop):
                if index == 0:
                    x = builder.normalize_pixels(x, self.mean, self.std)
                x = self.architecture.apply_block(builder, x, index)
        return x

    def get_pooled_width(self, stop: int, pooling: str) -> int:
        """Return the width of the output of `pool_features`, which is the same at every size."""
        self._validate_pooling(stop, pooling)
        channel_count = self.get_output_shape(self.input_sizes.cpu[0], stop)[-1]
        if pooling == "final":
            return self.architecture.get_final_width(channel_count)
        return 2 * channel_count if pooling == "mean_std" else channel_count

    def pool_features(self, x: Tensor, stop: int, pooling: str) -> Tensor:
        """Reduce `x`, the output of block `stop` - 1, to one vector per image, with frozen layers.

        "average", "max" and "mean_std" reduce each channel over the positions or patch tokens.
        "final" is the pretrained classifier's input, and requires `stop` == `block_count`.
        """
        from keras import layers, ops

        from search_spaces.backbones.builder import open_builder

        self._validate_pooling(stop, pooling)
        if pooling == "final":
            with open_builder(self, trainable=False) as builder:
                return self.architecture.pool_final_features(builder, x)
        if prefix_count := self.architecture.prefix_token_count:
            x = layers.Cropping1D((prefix_count, 0))(x)
        has_tokens = len(x.shape) == 3
        if pooling == "max":
            return (layers.GlobalMaxPooling1D if has_tokens else layers.GlobalMaxPooling2D)()(x)
        average = layers.GlobalAveragePooling1D if has_tokens else layers.GlobalAveragePooling2D
        if pooling == "average":
            return average()(x)
        x = ops.cast(x, "float32")
        deviations = ops.subtract(x, average(keepdims=True, dtype="float32")(x))
        variance = average(dtype="float32")(ops.square(deviations))
        std = ops.sqrt(layers.Rescaling(1, VARIANCE_EPSILON, dtype="float32")(variance))
        return layers.Concatenate(dtype="float32")([average(dtype="float32")(x), std])

    def _validate_pooling(self, stop: int, pooling: str) -> None:
        if pooling not in POOLINGS:
            raise ValueError(f"pooling must be one of {POOLINGS}, got {pooling!r}.")
        min_stop = self.block_count if pooling == "final" else 1
        if not min_stop <= stop <= self.block_count:
            raise ValueError(
                f"pooling={pooling!r} of {self.name} requires "
                f"{min_stop} <= stop <= {self.block_count}, got stop={stop}."
            )

    def _get_block_indices(self, start: int, stop: int) -> range:
        max_stop = self.block_count + self.architecture.dense_block_count
        if not 0 <= start <= stop <= max_stop:
            raise ValueError(
                f"{self.name} requires 0 <= start <= stop <= {max_stop}, "
                f"got start={start} and stop={stop}."
            )
        return range(start, stop)
