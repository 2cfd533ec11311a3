"""What a space's network takes as input: pixels, or backbones' cached features."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from results.records import Config
from search_spaces.backbones import Backbone

type Tensor = Any


@dataclass(frozen=True)
class PixelInput:
    augmentation: Config = field(default_factory=dict)  # sampled anew for each batch


@dataclass(frozen=True)
class FeatureSpec:
    """The output of a backbone's first `block_count` blocks, which are frozen."""

    backbone: Backbone
    input_size: int
    block_count: int
    # A pooling of `Backbone.pool_features`; "multilayer" for "mean_std" at each of the backbone's
    # feature layers; or empty for the whole feature map.
    pooling: str = ""

    @property
    def shape(self) -> tuple[int, ...]:
        if not self.pooling:
            return self.backbone.get_output_shape(self.input_size, self.block_count)
        return (sum(self.backbone.get_pooled_width(*each) for each in self.list_poolings()),)

    def list_poolings(self) -> list[tuple[int, str]]:
        """Return the block count and the pooling of each of its concatenated parts."""
        if self.pooling == "multilayer":
            return [(stop, "mean_std") for stop in self.backbone.feature_layers]
        return [(self.block_count, self.pooling)]


@dataclass(frozen=True)
class FeatureInput:
    specs: tuple[FeatureSpec, ...]  # of one input size; several are concatenated
    augmentation: Config = field(default_factory=dict)  # sampled once, as a second copy of the data

    @property
    def input_size(self) -> int:
        return self.specs[0].input_size

    def count_macs(self) -> int:
        """Return the MACs per image of its backbones."""
        return sum(b.count_macs(self.input_size, 0, b.block_count) for b in list_backbones(self))


type ModelInput = PixelInput | FeatureInput


def list_backbones(model_input: ModelInput) -> tuple[Backbone, ...]:
    specs = model_input.specs if isinstance(model_input, FeatureInput) else ()
    return tuple(dict.fromkeys(spec.backbone for spec in specs))


def list_pooled_specs(backbone: Backbone, input_size: int) -> list[FeatureSpec]:
    """Return the features that every pass extracts, as they add next to nothing to its cost."""
    poolings = ("final", "multilayer", "max")
    return [FeatureSpec(backbone, input_size, backbone.block_count, each) for each in poolings]


def apply_frozen_blocks(pixels: Tensor, specs: Iterable[FeatureSpec]) -> list[Tensor]:
    """Return the features of `specs`, from one forward pass of each backbone."""
    from keras import layers

    specs, block_outputs, features = list(specs), {}, []
    for backbone in dict.fromkeys(spec.backbone for spec in specs):
        stops = {stop for s in specs if s.backbone == backbone for stop, _ in s.list_poolings()}
        x, start = pixels, 0
        for stop in sorted(stops):
            x = block_outputs[backbone, stop] = backbone.apply_blocks(x, start, stop)
            start = stop
    for spec in specs:
        parts = []
        for stop, pooling in spec.list_poolings():
            x = block_outputs[spec.backbone, stop]
            parts.append(spec.backbone.pool_features(x, stop, pooling) if pooling else x)
        features.append(layers.Concatenate(dtype="float32")(parts) if parts[1:] else parts[0])
    return features
