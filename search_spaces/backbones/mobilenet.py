"""MobileNetV2, MobileNetV3 and EfficientNet: stages of inverted residual units."""

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Self

from search_spaces.backbones.backbone import Shape, Tensor, TensorShapes, count_modules
from search_spaces.backbones.steps import Conv, Residual, SequentialArchitecture, Step

if TYPE_CHECKING:
    from search_spaces.backbones.builder import LayerBuilder

STRIDES = (1, 2, 2, 2, 1, 2, 1)
V3_SMALL_STRIDES = (2, 2, 2, 1, 2, 1)


@dataclass(frozen=True)
class Unit:
    width: int
    kernel_size: int = 3  # 0 for a unit that is one 1×1 convolution
    expanded_width: int = 0  # 0 without the expanding convolution
    squeeze_width: int = 0  # 0 without squeeze-and-excitation


@dataclass(frozen=True)
class MobileNet(SequentialArchitecture):
    """Each stage is a block. The stem belongs to block 0, and the head is the last block."""

    stem_width: int
    stages: tuple[tuple[Unit, ...], ...]
    head_width: int
    activation: str  # "hard_silu" makes it a MobileNetV3, whose head follows the pooling
    strides: tuple[int, ...] = STRIDES
    relu_stage_count: int = 0  # the first stages use ReLU instead of `activation`
    is_from_tensorflow: bool = False

    SUPPORTED_NAMES: ClassVar = (
        "mobilenetv2_*, mobilenetv3_{small,large}_*, efficientnet_{b0-b8,lite0-lite4} "
        "and their tf_ variants"
    )
    NAME_PATTERN: ClassVar = re.compile(
        r"mobilenetv2_\d+|(tf_)?(mobilenetv3_(small|large)_\d+|efficientnet_(b|lite)\d)"
    )

    @classmethod
    def infer_from_shapes(cls, name: str, shapes: TensorShapes) -> Self:
        stages = tuple(
            tuple(
                _infer_unit(f"blocks.{stage_index}.{unit_index}", shapes)
                for unit_index in range(count_modules(shapes, f"blocks.{stage_index}"))
            )
            for stage_index in range(count_modules(shapes, "blocks"))
        )
        architecture = cls(
            stem_width=shapes["conv_stem.weight"][0],
            stages=stages,
            head_width=shapes["conv_head.weight"][0],
            activation="silu" if "efficientnet_b" in name else "relu6",
            is_from_tensorflow=name.startswith("tf_"),
        )
        if "v3_large" in name:
            return replace(architecture, activation="hard_silu", relu_stage_count=3)
        if "v3_small" in name:
            return replace(
                architecture, activation="hard_silu", relu_stage_count=2, strides=V3_SMALL_STRIDES
            )
        return architecture

    @property
    def block_count(self) -> int:
        return len(self.stages) + (0 if self._is_v3 else 1)

    @property
    def has_nonnegative_features(self) -> bool:
        return self.activation == "relu6"

    @property
    def _is_v3(self) -> bool:
        return self.activation == "hard_silu"

    def get_steps(self, index: int) -> list[Step]:
        if index == len(self.stages):
            return [self._create_conv("conv_head", "bn2", self.head_width, self.activation)]
        steps: list[Step] = []
        if index == 0:
            steps += [self._create_conv("conv_stem", "bn1", self.stem_width, self.activation, 3, 2)]
        input_width = self.stages[index - 1][-1].width if index else self.stem_width
        activation = "relu" if index < self.relu_stage_count else self.activation
        for unit_index, unit in enumerate(self.stages[index]):
            stride = 1 if unit_index else self.strides[index]
            module = f"blocks.{index}.{unit_index}"
            unit_steps = self._get_unit_steps(unit, module, input_width, stride, activation)
            has_shortcut = unit.kernel_size and stride == 1 and unit.width == input_width
            steps += [Residual(tuple(unit_steps))] if has_shortcut else unit_steps
            input_width = unit.width
        return steps

    def get_final_width(self, channel_count: int) -> int:
        return self.head_width

    def pool_final_features(self, builder: LayerBuilder, x: Tensor) -> Tensor:
        x = super().pool_final_features(builder, x)
        if not self._is_v3:
            return x
        weight, bias = builder.read_parameters("conv_head")
        return builder.apply_dense(x, "final_dense", weight, bias, activation=self.activation)

    def _get_unit_steps(
        self, unit: Unit, module: str, input_width: int, stride: int, activation: str
    ) -> list[Step]:
        if not unit.kernel_size:
            return [self._create_conv(f"{module}.conv", f"{module}.bn1", unit.width, activation)]
        batch_norms = (f"{module}.bn{number}" for number in (1, 2, 3))
        hidden_width = unit.expanded_width or input_width
        steps: list[Step] = []
        if unit.expanded_width:
            steps.append(
                self._create_conv(f"{module}.conv_pw", next(batch_norms), hidden_width, activation)
            )
        spatial_conv = self._create_conv(
            f"{module}.conv_dw", next(batch_norms), hidden_width, activation, unit.kernel_size
        )
        steps.append(replace(spatial_conv, stride=stride, depthwise=True))
        if unit.squeeze_width:
            activations = ("relu", "hard_sigmoid") if self._is_v3 else (activation, "sigmoid")
            steps.append(_SqueezeExcitation(f"{module}.se", unit.squeeze_width, *activations))
        projection = f"{module}.conv_pwl" if unit.expanded_width else f"{module}.conv_pw"
        return [*steps, self._create_conv(projection, next(batch_norms), unit.width, None)]

    def _create_conv(
        self,
        module: str,
        batch_norm_module: str,
        filters: int,
        activation: str | None,
        kernel_size: int = 1,
        stride: int = 1,
    ) -> Conv:
        conv = Conv(module, filters, kernel_size, activation, stride, batch_norm_module)
        return replace(conv, is_from_tensorflow=self.is_from_tensorflow)


def _infer_unit(module: str, shapes: TensorShapes) -> Unit:
    if f"{module}.conv.weight" in shapes:
        return Unit(shapes[f"{module}.conv.weight"][0], kernel_size=0)
    hidden_width, _, kernel_size, _ = shapes[f"{module}.conv_dw.weight"]
    squeeze_width = shapes.get(f"{module}.se.conv_reduce.weight", (0,))[0]
    if f"{module}.conv_pwl.weight" not in shapes:
        return Unit(shapes[f"{module}.conv_pw.weight"][0], kernel_size, 0, squeeze_width)
    return Unit(shapes[f"{module}.conv_pwl.weight"][0], kernel_size, hidden_width, squeeze_width)


@dataclass(frozen=True)
class _SqueezeExcitation:
    module: str
    squeeze_width: int
    activation: str
    gate_activation: str

    def measure_output(self, input_shape: Shape) -> tuple[Shape, int]:
        return input_shape, 2 * input_shape[-1] * self.squeeze_width

    def apply_layers(self, builder: LayerBuilder, x: Tensor, name: str) -> Tensor:
        from keras import layers

        gate = builder.apply_layer(layers.GlobalAveragePooling2D, x, f"{name}_pool", keepdims=True)
        for suffix, activation in (("reduce", self.activation), ("expand", self.gate_activation)):
            weight, bias = builder.read_parameters(f"{self.module}.conv_{suffix}")
            gate = builder.apply_conv(gate, f"{name}_{suffix}", weight, bias, activation=activation)
        return builder.apply_layer(layers.Multiply, [x, gate], f"{name}_multiply")


# The first unit of a stage, then the units that repeat.
MOBILENET_V2 = MobileNet(
    stem_width=32,
    stages=(
        (Unit(16),),
        (Unit(24, 3, 96), Unit(24, 3, 144)),
        (Unit(32, 3, 144), *2 * [Unit(32, 3, 192)]),
        (Unit(64, 3, 192), *3 * [Unit(64, 3, 384)]),
        (Unit(96, 3, 384), *2 * [Unit(96, 3, 576)]),
        (Unit(160, 3, 576), *2 * [Unit(160, 3, 960)]),
        (Unit(320, 3, 960),),
    ),
    head_width=1280,
    activation="relu6",
)
MOBILENET_V3_LARGE = MobileNet(
    stem_width=16,
    stages=(
        (Unit(16),),
        (Unit(24, 3, 64), Unit(24, 3, 72)),
        (Unit(40, 5, 72, 24), *2 * [Unit(40, 5, 120, 32)]),
        (Unit(80, 3, 240), Unit(80, 3, 200), *2 * [Unit(80, 3, 184)]),
        (Unit(112, 3, 480, 120), Unit(112, 3, 672, 168)),
        (Unit(160, 5, 672, 168), *2 * [Unit(160, 5, 960, 240)]),
        (Unit(960, kernel_size=0),),
    ),
    head_width=1280,
    activation="hard_silu",
    relu_stage_count=3,
)
EFFICIENTNET_B0 = MobileNet(
    stem_width=32,
    stages=(
        (Unit(16, 3, 0, 8),),
        (Unit(24, 3, 96, 4), Unit(24, 3, 144, 6)),
        (Unit(40, 5, 144, 6), Unit(40, 5, 240, 10)),
        (Unit(80, 3, 240, 10), *2 * [Unit(80, 3, 480, 20)]),
        (Unit(112, 5, 480, 20), *2 * [Unit(112, 5, 672, 28)]),
        (Unit(192, 5, 672, 28), *3 * [Unit(192, 5, 1152, 48)]),
        (Unit(320, 3, 1152, 48),),
    ),
    head_width=1280,
    activation="silu",
)
