"""VGG: stages of 3×3 convolutions that end in max pooling, then two dense layers."""

import math
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

from search_spaces.backbones.backbone import Shape, Tensor, TensorShapes
from search_spaces.backbones.steps import Conv, SequentialArchitecture, Step

if TYPE_CHECKING:
    from search_spaces.backbones.builder import LayerBuilder

STAGE_WIDTHS = (64, 128, 256, 512, 512)
DENSE_UNITS = 4096
DEPTHS = {
    "vgg11": (1, 1, 2, 2, 2),
    "vgg13": (2, 2, 2, 2, 2),
    "vgg16": (2, 2, 3, 3, 3),
    "vgg19": (2, 2, 4, 4, 4),
}


@dataclass(frozen=True)
class Vgg(SequentialArchitecture):
    depths: tuple[int, ...]  # the number of convolutions in each stage

    SUPPORTED_NAMES: ClassVar = "vgg{11,13,16,19}"
    NAME_PATTERN: ClassVar = re.compile(r"vgg1[1369]")

    @classmethod
    def infer_from_shapes(cls, name: str, shapes: TensorShapes) -> Self:
        depths = DEPTHS[name]
        last_module_index = 2 * sum(depths) + len(depths) - 3
        if (key := f"features.{last_module_index}.weight") not in shapes:
            raise KeyError(key)
        return cls(depths)

    @property
    def has_nonnegative_features(self) -> bool:
        return True

    @property
    def block_count(self) -> int:
        return len(self.depths)

    @property
    def dense_block_count(self) -> int:
        return 1

    def get_steps(self, index: int) -> list[Step]:
        if index == self.block_count:
            return [_Dense("pre_logits.fc1"), _Dense("pre_logits.fc2")]
        # timm's module indices also count the activations and the pooling layers.
        first_module_index = 2 * sum(self.depths[:index]) + index
        convs = [
            Conv(f"features.{first_module_index + 2 * offset}", STAGE_WIDTHS[index], 3, "relu")
            for offset in range(self.depths[index])
        ]
        return [*convs, _MaxPool()]


class _MaxPool:
    def measure_output(self, input_shape: Shape) -> tuple[Shape, int]:
        height, width, channel_count = input_shape
        return (height // 2, width // 2, channel_count), 0

    def apply_layers(self, builder: LayerBuilder, x: Tensor, name: str) -> Tensor:
        from keras import layers

        return builder.apply_layer(layers.MaxPooling2D, x, f"{name}_pool", 2)


@dataclass(frozen=True)
class _Dense:
    """A dense layer, which timm stores as a convolution that covers the whole feature map."""

    module: str

    def measure_output(self, input_shape: Shape) -> tuple[Shape, int]:
        return (DENSE_UNITS,), math.prod(input_shape) * DENSE_UNITS

    def apply_layers(self, builder: LayerBuilder, x: Tensor, name: str) -> Tensor:
        from keras import layers

        weight, bias = builder.read_parameters(self.module)
        kernel = weight.transpose(2, 3, 1, 0)
        if len(x.shape) > 2:
            if x.shape[1:] != kernel.shape[:3]:
                raise ValueError(
                    f"VGG's dense layers require input_size=224, which gives features of shape "
                    f"{kernel.shape[:3]}; got {x.shape[1:]}."
                )
            x = builder.apply_layer(layers.Flatten, x, f"{name}_flatten")
        weight = kernel.reshape(-1, DENSE_UNITS).T
        return builder.apply_dense(x, f"{name}_dense", weight, bias, activation="relu")
