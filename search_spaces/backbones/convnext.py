"""ConvNeXt: four stages of residual units, each a depthwise convolution and an MLP."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

from search_spaces.backbones.backbone import (
    Architecture,
    Shape,
    Tensor,
    TensorShapes,
    count_modules,
)

if TYPE_CHECKING:
    from search_spaces.backbones.builder import LayerBuilder

STEM_STRIDE = 4
KERNEL_SIZE = 7
MLP_RATIO = 4
NORM_EPSILON = 1e-6


@dataclass(frozen=True)
class ConvNext(Architecture):
    """Each stage is a block, which starts with its downsampling convolution."""

    widths: tuple[int, ...]
    depths: tuple[int, ...]

    SUPPORTED_NAMES: ClassVar = "convnext_{atto,femto,pico,nano,tiny,small,base,large,xlarge}"
    NAME_PATTERN: ClassVar = re.compile(r"convnext_(atto|femto|pico|nano|tiny|small|base|x?large)")

    @classmethod
    def infer_from_shapes(cls, name: str, shapes: TensorShapes) -> Self:
        modules = [f"stages.{index}.blocks" for index in range(4)]
        return cls(
            widths=tuple(shapes[f"{module}.0.gamma"][0] for module in modules),
            depths=tuple(count_modules(shapes, module) for module in modules),
        )

    @property
    def block_count(self) -> int:
        return len(self.depths)

    def measure_block(self, index: int, input_shape: Shape) -> tuple[Shape, int]:
        stride, width = 2 if index else STEM_STRIDE, self.widths[index]
        size = input_shape[0] // stride
        unit_fan_in = KERNEL_SIZE**2 + 2 * MLP_RATIO * width
        fan_in = stride**2 * input_shape[-1] + self.depths[index] * unit_fan_in
        return (size, size, width), size * size * width * fan_in

    def apply_block(self, builder: LayerBuilder, x: Tensor, index: int) -> Tensor:
        name, stage = f"block{index}", f"stages.{index}"
        if index == 0:
            weight, bias = builder.read_parameters("stem.0")
            x = builder.apply_conv(x, f"{name}_conv", weight, bias, strides=STEM_STRIDE)
            x = builder.apply_layer_norm(x, f"{name}_norm", "stem.1", NORM_EPSILON)
        else:
            x = builder.apply_layer_norm(x, f"{name}_norm", f"{stage}.downsample.0", NORM_EPSILON)
            weight, bias = builder.read_parameters(f"{stage}.downsample.1")
            x = builder.apply_conv(x, f"{name}_conv", weight, bias, strides=2)
        for unit_index in range(self.depths[index]):
            x = _apply_unit(builder, x, f"{name}_{unit_index}", f"{stage}.blocks.{unit_index}")
        return x

    def pool_final_features(self, builder: LayerBuilder, x: Tensor) -> Tensor:
        x = super().pool_final_features(builder, x)
        return builder.apply_layer_norm(x, "final_norm", "head.norm", NORM_EPSILON)


def _apply_unit(builder: LayerBuilder, x: Tensor, name: str, module: str) -> Tensor:
    from keras import layers

    weight, bias = builder.read_parameters(f"{module}.conv_dw")
    branch = builder.apply_conv(x, f"{name}_conv", weight, bias, depthwise=True, padding="same")
    branch = builder.apply_layer_norm(branch, f"{name}_norm", f"{module}.norm", NORM_EPSILON)
    branch = builder.apply_mlp(branch, f"{name}_mlp", f"{module}.mlp", f"{module}.gamma")
    return builder.apply_layer(layers.Add, [x, branch], f"{name}_add")
