"""Convolutional networks trained from random weights."""

import math
from dataclasses import dataclass

import keras
import keras_tuner
from keras import layers

from results.formatting import format_count
from results.records import AllowedValues, Config, DeviceKind
from results.task import Task
from search_spaces.augmentation import AUGMENTATION_NAMES, get_augmentation
from search_spaces.head import BATCH_NORM_MOMENTUM, apply_head, count_head_weights, describe_head
from search_spaces.layers import FusedBatchNormalization
from search_spaces.space import Space, TestTimeFlip

MAX_MEMORY_BYTES = {"cpu": 1.5e9, "gpu": 6e9}
RETRAINING_FACTOR = 3.5  # of max_epochs; halved without half precision, where epochs are slow
MAX_EPOCHS = {"cpu": 27, "gpu": 54}
MAX_BATCH_SIZE = {"cpu": 32, "gpu": 64}
MIN_SIZE_FOR_RESIZING = 64  # smaller inputs would lose detail and save little
MIN_STEM_FILTERS = 16  # fewer filters leave a CPU's vector units half empty, and are no faster
MAX_FILTER_RATIO = 4  # of any block's filters to the first's
MAX_COST_MACS = {"cpu": 120e6, "gpu": 2e9}
MACS_PER_ACTIVATION = 100  # the cost of moving it through memory


@dataclass(frozen=True)
class Convolution:
    filters: int
    stride: int = 1
    is_pooled: bool = False
    is_residual: bool = False
    dropout: float = 0.0

    @property
    def kernel_size(self) -> int:
        return max(3, self.stride + 1)


def list_convolutions(config: Config) -> list[Convolution]:
    """Return the layers before the head, for both building and costing the network."""
    depth, stem = config["depth"], config["stem_stride"]
    body = [Convolution(max(MIN_STEM_FILTERS, config["filters"] // 2), stride=stem)] if stem else []
    dropouts = keras.tree.flatten(config.get("block_dropout", 0))  # one for all, or one for each
    for block in range(depth):
        dropout = dropouts[min(block, len(dropouts) - 1)]
        filters = min(config["filters"] * 2**block, config["filters"] * MAX_FILTER_RATIO)
        body.append(Convolution(filters, is_pooled=config["pooling"], dropout=dropout))
        if config["residual"] and block >= depth - 2:
            body.append(Convolution(filters, is_residual=True))
    return body


@dataclass(frozen=True)
class ModelCost:
    """A network's size, and its work for one training image."""

    weights: int
    activations: int
    macs: int
    output_size: int  # of the last feature map; 0 or less if the network is too deep


def get_training_size(config: Config) -> int:
    """Cropping magnifies objects, so a model that crops trains below its input size.

    Compensating for half of the magnification gives the lowest validation loss.
    """
    size = int(config["input_size"])
    if config["head"] == "flatten" or size < MIN_SIZE_FOR_RESIZING:
        return size
    return size - 8 * round(size * float(config.get("crop", 0)) / 4 / 8)


def compute_model_cost(config: Config, class_count: int) -> ModelCost:
    map_size, channels = get_training_size(config), 3
    weights = activations = macs = 0
    for convolution in list_convolutions(config):
        map_size = math.ceil(map_size / convolution.stride)
        if config.get("padding") == "valid":
            map_size -= convolution.kernel_size - 1
        kernel_weights = convolution.kernel_size**2 * channels * convolution.filters
        weights += kernel_weights
        activations += map_size**2 * convolution.filters
        macs += map_size**2 * kernel_weights
        channels = convolution.filters
        if convolution.is_pooled:
            map_size = (
                map_size // 2 if config.get("pool_padding") == "valid" else math.ceil(map_size / 2)
            )
    head_weights = count_head_weights(config, (map_size, map_size, channels), class_count)
    return ModelCost(weights + head_weights, activations, macs + head_weights, map_size)


class ScratchSpace(Space):
    """Depth, width, pooling, batch norm, head, augmentation, input size and optimizer."""

    winner_count = 2
    non_static_hyperparameters = ("learning_rate", *AUGMENTATION_NAMES)

    def __init__(self, task: Task, device_kind: DeviceKind) -> None:
        super().__init__(task, device_kind, "scratch")
        self.max_epochs, self.max_batch_size = MAX_EPOCHS[device_kind], MAX_BATCH_SIZE[device_kind]

    def declare_hyperparameters(self, hp: keras_tuner.HyperParameters) -> None:
        is_gpu = self.device_kind == "gpu"
        hp.Choice("input_size", [72, 112, 144, 176] if is_gpu else [72, 112, 144], default=144)
        hp.Choice("stem_stride", [0, 2, 4], default=2)  # 0: no stem
        hp.Int("depth", 2, 5, default=4 if is_gpu else 3)
        widths = [32, 64, 96] if is_gpu else [16, 32, 64]
        hp.Choice("filters", widths, default=64 if is_gpu else 32)
        hp.Boolean("pooling", default=True)
        hp.Boolean("batch_norm", default=True)
        hp.Boolean("residual", default=True)

        hp.Choice("head", ["average", "max", "flatten"], default="average")
        hp.Choice("dense_units", [0, 64, 128, 256], default=0)
        hp.Choice("dropout", [0.0, 0.2, 0.5], default=0.0)

        hp.Boolean("augment", default=True)
        with hp.conditional_scope("augment", [True]):
            hp.Boolean("flip", default=True)
            hp.Float("crop", 0.0, 0.6, step=0.05, default=0.45)
            hp.Float("shift", 0.0, 0.15, step=0.025, default=0.025)
            hp.Int("rotation", 0, 30, step=5, default=15)
            hp.Int("shear", 0, 15, step=5, default=5)
            hp.Float("colour", 0.0, 0.5, step=0.05, default=0.3)

        hp.Choice("optimizer", ["muon", "adamw", "sgd"], default="muon")
        hp.Float("learning_rate", 1e-3, 3e-2, sampling="log", default=1e-2)
        with hp.conditional_scope("optimizer", ["muon", "adamw"]):
            hp.Choice("weight_decay", [0.02, 0.05, 0.1, 0.2], default=0.1)

    def get_initial_configs(self, allowed_values: AllowedValues) -> list[Config]:
        return [
            {},
            {"input_size": 112},
            # For uniformly framed images, whose label may change under a flip.
            {"input_size": 72, "flip": False, "crop": 0.1, "rotation": 5, "colour": 0.1},
        ]

    def describe_config(self, config: Config) -> str:
        widths = [layer.filters for layer in list_convolutions(config)]
        parts = [
            f"{config['input_size']} px",
            f"{format_count(len(widths), 'conv')} to {widths[-1]}",
            "" if config["pooling"] else "no pooling",
            describe_head(config),
            {"muon": "Muon", "adamw": "AdamW", "adam": "Adam", "sgd": "SGD"}[config["optimizer"]],
            "" if get_augmentation(config) else "no augmentation",
        ]
        return ", ".join(filter(None, parts))

    def count_macs(self, config: Config) -> int:
        return compute_model_cost(config, self.task.class_count).macs

    def is_feasible(self, config: Config) -> bool:
        cost, batch_size = (
            compute_model_cost(config, self.task.class_count),
            config.get("batch_size", self.max_batch_size),
        )
        # Four floats a weight with its gradient and moments; about as many for each activation.
        float_count = 4 * (cost.weights + batch_size * cost.activations)
        return cost.output_size > 0 and bool(4 * float_count <= MAX_MEMORY_BYTES[self.device_kind])

    def is_within_cost_limit(self, config: Config) -> bool:
        cost = compute_model_cost(config, self.task.class_count)
        return cost.macs + MACS_PER_ACTIVATION * cost.activations <= MAX_COST_MACS[self.device_kind]

    def get_training_sizes(self, config: Config, input_size: int) -> list[int]:
        """Early epochs learn as much from small images, at a fraction of the cost."""
        size = get_training_size({**config, "input_size": input_size})
        if config["head"] == "flatten" or self.device_kind == "gpu" or size < MIN_SIZE_FOR_RESIZING:
            return [size]  # tied to one size, or cheaper to train than to compile again
        return [size // 2, size * 3 // 4, size]

    def adapt_to_schedule(self, config: Config, step_ratio: float) -> Config:
        """Weight decay accumulates over the steps, so a longer schedule needs less."""
        if "weight_decay" not in config or step_ratio <= 1:
            return config
        return {**config, "weight_decay": config["weight_decay"] / math.sqrt(step_ratio)}

    def build_network(
        self, config: Config, size: int | None, training: bool = False
    ) -> keras.Model:
        batch_norm_class = FusedBatchNormalization if training else layers.BatchNormalization
        initializer = config.get("initializer", "glorot_uniform")
        pixels = keras.Input((size, size, 3))
        scale, offset = config.get("pixel_scaling", (1 / 64, -2))
        x = layers.Rescaling(scale, offset)(pixels)
        for index, convolution in enumerate(list_convolutions(config)):
            y = layers.Conv2D(
                convolution.filters,
                convolution.kernel_size,
                convolution.stride,
                config.get("padding", "same"),
                use_bias=not config["batch_norm"],
                kernel_initializer=initializer,
                name=f"conv{index}",
            )(x)
            if convolution.is_pooled:  # first, so that what follows has a quarter of the work
                y = layers.MaxPooling2D(padding=config.get("pool_padding", "same"))(y)
            if config["batch_norm"]:
                y = batch_norm_class(momentum=BATCH_NORM_MOMENTUM, name=f"conv{index}_norm")(y)
            y = layers.ReLU()(y)
            if convolution.dropout:
                y = layers.Dropout(convolution.dropout)(y)
            x = layers.Add()([x, y]) if convolution.is_residual else y
        return keras.Model(pixels, apply_head(x, config, self.task.class_count, initializer))

    def get_label_smoothing(self, config: Config) -> float:
        return float(config.get("label_smoothing", 0.1))

    def get_retraining_epochs(self, max_epochs: int, has_half_precision: bool) -> int:
        return math.ceil(max_epochs * RETRAINING_FACTOR / (1 if has_half_precision else 2))

    def get_test_time_flip(self, config: Config) -> TestTimeFlip:
        return "always" if config.get("flip") else "never"

    def uses_mixed_precision(self, config: Config) -> bool:
        return True
