"""The interface between a search space and the code that searches and trains it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import keras
import keras_tuner

from results.records import AllowedValues, Config, DeviceKind, ScreeningScore
from results.task import Task
from search_spaces.augmentation import get_augmentation
from search_spaces.inputs import ModelInput, PixelInput
from search_spaces.layers import RandomAugmentation
from search_spaces.optimizers import create_optimizer
from search_spaces.task_layers import create_task_layers

type Tensor = Any
type TestTimeFlip = Literal["never", "always", "if_invariant"]

MIN_STEPS_PER_EPOCH = MIN_BATCH_SIZE = 16


@dataclass(frozen=True)
class TrainableModel:
    """A newly initialized model with its optimizer and loss."""

    model: keras.Model
    optimizer: keras.optimizers.Optimizer
    compute_loss: Callable[[Tensor, Tensor], Tensor]  # of labels and outputs, for each example
    convert_to_logits: Callable[[Tensor], Tensor] = lambda outputs: outputs
    supports_jit: bool = True
    compiled_learning_rate: float | None = None  # a constant that a user passed to `compile`


@dataclass(frozen=True)
class Partition:
    """A part of a space that has brackets of its own. Each name has a retrained winner."""

    name: str | None
    allowed_values: AllowedValues
    trial_fraction: float  # of the trials that the later partitions leave
    trains_by_epochs: bool = True  # otherwise each trial is fitted in full, in one step


@dataclass(frozen=True)
class LinearSolver:
    name: Literal["ridge", "logistic"]
    l2_scale: float = 1  # multiplies the L2 penalty that leave-one-out validation selects


class Space(keras_tuner.HyperModel):
    """Hyperparameters are declared without building a model, so that its cost can be checked."""

    max_epochs = 27
    max_open_ended_trials = 10_000  # that a time budget may extend a search to
    max_batch_size = 32
    winner_count = 1  # trials that `report` retrains by default
    epoch_cost_fraction = 1.0  # of the MACs that a trial's epoch may use
    mutates_initial_configs = True
    is_depth_first = False  # whether a bracket finishes before the next one starts
    supports_ensembles = True
    is_for_stock_tuner = False  # which can train only what `build` returns
    # These are arguments of the compiled step, so trials that differ only in them share it.
    non_static_hyperparameters: tuple[str, ...] = ("learning_rate",)

    def __init__(self, task: Task, device_kind: DeviceKind, name: str) -> None:
        super().__init__(name=name)
        self.task, self.device_kind = task, device_kind
        self.task_layers = create_task_layers(task)

    # Sampling

    def declare_hyperparameters(self, hp: keras_tuner.HyperParameters) -> None:
        """Declare each hyperparameter, under the conditions in which it has an effect."""
        raise NotImplementedError

    def list_screening_configs(
        self, allowed_values: AllowedValues, has_half_precision: bool
    ) -> list[Config]:
        """Return a configuration for each set of features to compare before any trial."""
        return []

    def combine_screening_configs(self, first: Config, second: Config) -> Config | None:
        """Return the configuration that joins the features of both, if that is worthwhile."""
        return None

    def get_partitions(
        self, allowed_values: AllowedValues, screening: Sequence[ScreeningScore]
    ) -> list[Partition]:
        return [Partition(None, allowed_values, 1)]

    def get_initial_configs(self, allowed_values: AllowedValues) -> list[Config]:
        """Return the first proposals. Omitted hyperparameters take their defaults."""
        return [{}]

    def describe_config(self, config: Config) -> str:
        return ", ".join(
            f"{name} {value:.2g}" if isinstance(value, float) else f"{name} {value}"
            for name, value in config.items()
        )

    def count_macs(self, config: Config) -> int:
        """Return the MACs per image in the layers that train, or 0 if unknown."""
        return 0

    def is_feasible(self, config: Config) -> bool:
        """Return whether `config` can be built and trained within memory, without building it."""
        return True

    def is_within_cost_limit(self, config: Config) -> bool:
        """Configurations over the limit are proposed only when no others remain."""
        return True

    def get_acceptance_probability(self, config: Config) -> float:
        return 1

    # Training

    def get_input(self, config: Config) -> ModelInput:
        return PixelInput(get_augmentation(config))

    def get_linear_solver(self, config: Config) -> LinearSolver | None:
        """Return a solver if the network is one dense layer on features that it should fit."""
        return None

    def starts_from_fitted_head(self, config: Config) -> bool:
        """Return whether a logistic regression initializes the logits layer."""
        return False

    def get_input_size(self, config: Config) -> int:
        return int(config["input_size"])

    def get_training_sizes(self, config: Config, input_size: int) -> list[int]:
        """Return the image sizes of progressive resizing, each for an equal part of a schedule."""
        return [input_size]

    def get_batch_size(self, config: Config, image_count: int) -> int:
        """A small data set gets small batches, so that batch norm's statistics converge."""
        largest = max(MIN_BATCH_SIZE, 2 ** int(math.log2(image_count)) // MIN_STEPS_PER_EPOCH)
        return int(config.get("batch_size", min(self.max_batch_size, largest)))

    def get_label_smoothing(self, config: Config) -> float:
        return float(config.get("label_smoothing", 0))

    def get_peak_learning_rate(self, config: Config, trainable: TrainableModel) -> float | None:
        """Return the learning rate that the schedule scales, or None to keep the optimizer's."""
        return float(config["learning_rate"])

    def uses_mixed_precision(self, config: Config) -> bool:
        return False

    def build_network(
        self, config: Config, size: int | None, training: bool = False
    ) -> keras.Model:
        """Build the model that trains, from `get_input` to logits.

        With `training` it may hold layers that cannot be saved. A `size` of None accepts any.
        """
        raise NotImplementedError

    def build_trainable_model(self, config: Config, size: int) -> TrainableModel:
        smoothing = self.get_label_smoothing(config)
        return TrainableModel(
            self.build_network(config, size, training=True),
            create_optimizer(config),
            partial(self.task_layers.compute_loss, label_smoothing=smoothing),
        )

    # The final model

    def get_retraining_epochs(self, max_epochs: int, has_half_precision: bool) -> int:
        return 3 * max_epochs

    def adapt_to_schedule(self, config: Config, step_ratio: float) -> Config:
        """Return a trial's `config` for a schedule of `step_ratio` times its steps."""
        return config

    def get_test_time_flip(self, config: Config) -> TestTimeFlip:
        """Return whether a retrained model also averages over the horizontally flipped image."""
        return "never"

    def build_inference_model(self, config: Config, network: keras.Model) -> keras.Model:
        """Wrap `network` in whatever it lacks to map raw pixels to logits."""
        return network

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        """For a stock KerasTuner tuner: takes square images of any one size, and class indices."""
        self.declare_hyperparameters(hp)
        config = {name: value for name, value in hp.values.items() if hp.is_active(name)}
        if not self.is_feasible(config):
            raise keras_tuner.errors.FailedTrialError(f"{config} is too large to train.")
        size = self.get_input_size(config)
        pixels = keras.Input((None, None, 3))
        pixel_model = self.build_inference_model(config, self.build_network(config, size))
        logits = pixel_model(RandomAugmentation(get_augmentation(config), size)(pixels))
        model = keras.Model(pixels, keras.layers.Softmax()(logits))
        model.compile(
            create_optimizer(config),
            "sparse_categorical_crossentropy",
            metrics=["accuracy"],
            jit_compile=keras.backend.backend() == "jax",
        )
        return model
