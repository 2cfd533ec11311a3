"""Every decision that a time budget makes. Without one, each method returns the full plan."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace

from results.records import Search, Trial
from search_spaces.inputs import FeatureInput, ModelInput, list_backbones
from search_spaces.space import Space
from tuner.data.dataset import Dataset
from tuner.data.pixels import measure_decoding_seconds
from tuner.runtime.deadline import Deadline, measure_cpu_slowdown
from tuner.training.costs import (
    MIN_EPOCH_SIZE,
    compute_epoch_size,
    compute_relative_cost,
    get_size_at,
)
from tuner.training.subsets import MAX_SEARCH_IMAGES, SplitSubsets
from tuner.workers.pool import Pool

# Fractions of the remaining time.
AUTO_SEARCH_FRACTIONS = (0.2, 0.45)  # for each search of `auto` in turn; `report` gets the rest
SEARCH_EXTRACTION_FRACTION = 0.7
SCREENING_FRACTION = 0.15  # for each rung
SEARCH_EXTENSION_FRACTION = 0.8
RETRAINING_EXTRACTION_FRACTION = 1 / 3
MAX_FINISHING_FRACTION = 0.6  # for saving and evaluating models other than the best
MIN_RETRAINING_FRACTION = 0.15  # so that a quick retraining beside slow ones runs in full

# Measured on the reference machine of `measure_cpu_slowdown`.
PUBLISHING_SECONDS = 3.0
SECONDS_PER_SAVED_MODEL = 1.5  # to assemble, save and load it
CPU_TRAINING_MACS_PER_SECOND = 25e9  # counting the forward pass's MACs
SALIENCY_COST_RATIO = 5
GPU_SPEEDUP = 20

MIN_SEARCH_IMAGES = 100
MIN_SECONDS_TO_RESIZE_POOL = 60  # of training; resizing restarts the workers
MIN_RETRAINING_RATIO = 0.4  # of the trial's time: a shorter schedule ends worse than it began
PROBE_IMAGE_COUNT = 512
SCHEDULE_END = 1 - 1e-9


@dataclass(frozen=True)
class RetrainingCost:
    model_input: ModelInput
    seconds_per_image: float  # to train, at the last size
    epochs: int
    minimum_seconds: float  # of training, before the model is worth saving
    saved_model_count: int  # 2 for a member of an ensemble


@dataclass
class TimePlanner:
    deadline: Deadline
    pool: Pool
    dataset: Dataset
    _reserved_seconds: float = 0  # for what follows the retraining

    @property
    def has_budget(self) -> bool:
        return self.deadline.is_set

    @property
    def is_expired(self) -> bool:
        return self.deadline.remaining_seconds <= 0

    def allot_search(self, search_index: int) -> TimePlanner:
        """Return the planner of one search of `auto`."""
        fraction = AUTO_SEARCH_FRACTIONS[search_index]
        return replace(self, deadline=self.deadline.take_fraction(fraction))

    def count_search_images(self, model_input: ModelInput) -> int:
        """Return how many training images, with half as many to validate, leave time to search."""
        if not (self.has_budget and isinstance(model_input, FeatureInput)):
            return sys.maxsize
        seconds = SEARCH_EXTRACTION_FRACTION * self.deadline.remaining_seconds
        return max(MIN_SEARCH_IMAGES, int(seconds / self._estimate_extraction(model_input) / 1.5))

    def can_extract(self, model_input: ModelInput) -> bool:
        """Return whether there is time for these features of all the images of a search."""
        image_count = min(len(self.dataset.train), MAX_SEARCH_IMAGES[self.pool.hardware.kind])
        return self.count_search_images(model_input) >= image_count

    def can_screen(self, inputs: Sequence[ModelInput], image_count: int) -> bool:
        seconds = image_count * sum(map(self._estimate_extraction, inputs))
        return seconds <= SCREENING_FRACTION * self.deadline.remaining_seconds

    def choose_screening_inputs(self, inputs: Sequence[ModelInput], image_count: int) -> list[int]:
        """Return the indices of the costliest inputs that fit, or else of the cheapest one."""
        by_cost = sorted(
            range(len(inputs)), key=lambda index: self._estimate_extraction(inputs[index])
        )
        indices = [index for index in by_cost if self.can_extract(inputs[index])] or by_cost[:1]
        while indices[1:] and not self.can_screen(
            [inputs[index] for index in indices], image_count
        ):
            del indices[0]
        return sorted(indices)

    def estimate_affordable_work(self, completed_work: float, elapsed_seconds: float) -> float:
        seconds = SEARCH_EXTENSION_FRACTION * self.deadline.remaining_seconds
        return seconds * completed_work / elapsed_seconds

    def estimate_seconds_per_image(self, search: Search, trial: Trial, space: Space) -> float:
        """Return the time to train on one image at the last size, from the trial's epochs."""
        if space.device_kind == "gpu" and not self.pool.hardware.gpus and trial.macs:
            return trial.macs / CPU_TRAINING_MACS_PER_SECOND * measure_cpu_slowdown()
        subsets = SplitSubsets.sample_dataset(self.dataset, search.settings.max_image_count)
        # Validating an image costs a third of training on it.
        image_count = compute_epoch_size(len(subsets.train), trial.macs, space)
        sizes = space.get_training_sizes(trial.config, trial.input_size)
        epoch_seconds = min(
            epoch.seconds
            * (sizes[-1] / get_size_at(sizes, (epoch.number - 0.5) / search.settings.max_epochs))
            ** 2
            for epoch in trial.history
        )
        return epoch_seconds / (image_count + len(subsets.validation) / 3)

    def estimate_training_seconds(self, cost: RetrainingCost) -> float:
        return cost.epochs * len(self.dataset.train) * cost.seconds_per_image

    def reserve_models(self, costs: Sequence[RetrainingCost]) -> list[bool]:
        """Reserve time to save and evaluate each model that fits. The first always does."""
        self._reserved_seconds = PUBLISHING_SECONDS * measure_cpu_slowdown()
        return [
            self._reserve_seconds(
                cost.saved_model_count * self._estimate_finishing(cost),
                margin_seconds=cost.minimum_seconds if index else -math.inf,
            )
            for index, cost in enumerate(costs)
        ]

    def reserve_test_time_flip(self, model_input: FeatureInput) -> bool:
        return self._reserve_seconds(
            self._estimate_extraction(model_input) * len(self.dataset.test)
        )

    def limit_subsets(self, subsets: SplitSubsets, model_input: ModelInput) -> SplitSubsets:
        """Drop the images that the search did not use, if their features would take too long."""
        if isinstance(model_input, FeatureInput):
            image_count = len(subsets.train_rest) + len(subsets.validation_rest)
            max_seconds = RETRAINING_EXTRACTION_FRACTION * self.deadline.remaining_seconds
            if image_count * self._estimate_extraction(model_input) > max_seconds:
                return replace(subsets, train_rest=(), validation_rest=())
        return subsets

    def choose_worker_count(self, costs: Sequence[RetrainingCost]) -> int:
        """A few long retrainings on a CPU finish sooner on fewer workers with more cores each."""
        seconds = map(self.estimate_training_seconds, costs)
        long_count = sum(each > MIN_SECONDS_TO_RESIZE_POOL for each in seconds)
        if self.pool.hardware.gpus or self.deadline.remaining_seconds <= MIN_SECONDS_TO_RESIZE_POOL:
            return self.pool.size
        return min(long_count, self.pool.size) or self.pool.size

    def allot_retraining(self, unstarted: Sequence[RetrainingCost], model_count: int) -> Deadline:
        """Return the deadline of `unstarted[0]`, in proportion to its training time."""
        fraction = 1.0
        if model_count > self.pool.size:
            seconds = list(map(self.estimate_training_seconds, unstarted))
            fraction = min(
                1, max(MIN_RETRAINING_FRACTION, self.pool.size * seconds[0] / sum(seconds))
            )
        return self.deadline.reserve_seconds(self._reserved_seconds).take_fraction(fraction)

    def can_explain(self, image_count: int, seconds_per_image: float) -> bool:
        """Return whether there is time for saliency maps, given the model's time to predict."""
        seconds = SALIENCY_COST_RATIO * image_count * seconds_per_image / self.pool.size
        return seconds + PUBLISHING_SECONDS <= self.deadline.remaining_seconds

    def _reserve_seconds(self, seconds: float, margin_seconds: float = 0) -> bool:
        required_seconds = self._reserved_seconds + seconds + margin_seconds
        if required_seconds > MAX_FINISHING_FRACTION * self.deadline.remaining_seconds:
            return False
        self._reserved_seconds += seconds
        return True

    def _estimate_finishing(self, cost: RetrainingCost) -> float:
        if isinstance(cost.model_input, FeatureInput):
            seconds_per_image = self._estimate_extraction(cost.model_input)
        else:  # two views of an image in float32 cost about as much as training on it
            seconds_per_image = cost.seconds_per_image / self.pool.size
        saving_seconds = SECONDS_PER_SAVED_MODEL * measure_cpu_slowdown()
        return saving_seconds + seconds_per_image * len(self.dataset.test)

    def _estimate_extraction(self, model_input: ModelInput) -> float:
        """Return the wall seconds per image to decode it and run its backbones on the pool."""
        if not isinstance(model_input, FeatureInput):
            return 0
        hardware, size = self.pool.hardware, model_input.input_size
        core_seconds = sum(
            backbone.count_macs(size, 0, backbone.block_count) / backbone.macs_per_second
            for backbone in list_backbones(model_input)
        )
        speedup = GPU_SPEEDUP * len(hardware.gpus) or hardware.core_count / measure_cpu_slowdown()
        decoding_seconds = measure_decoding_seconds(self.dataset, size) if self.has_budget else 0
        return decoding_seconds / hardware.core_count + core_seconds / speedup


@dataclass(frozen=True)
class ScheduleSegment:
    end: float  # progress through the schedule, from 0 to 1
    input_size: int
    image_count: int


@dataclass
class EpochPlanner:
    """Divides a retraining's schedule into epochs: fewer or smaller ones if time is short."""

    deadline: Deadline
    epochs: int
    epoch_size: int
    sizes: list[int]
    seconds_per_image: float  # at the last size
    _is_measured: bool = False  # on this machine, which may be far slower than the trial's
    _compiled_size: int | None = None

    def has_time_to_improve(self, trial_seconds: float) -> bool:
        return self.deadline.remaining_seconds >= MIN_RETRAINING_RATIO * trial_seconds

    def estimate_seconds(self, progress: float) -> float:
        """Return the time from `progress` to the end of the full schedule."""
        cost = compute_relative_cost(self.sizes, 1) - compute_relative_cost(self.sizes, progress)
        return cost * self.epochs * self.epoch_size * self.seconds_per_image

    def compute_speedup(self, progress: float) -> float:
        """Return `estimate_seconds(progress)` divided by the remaining time; at least 1."""
        return max(1, self.estimate_seconds(progress) / max(self.deadline.remaining_seconds, 1e-3))

    def plan_segment(self, progress: float, is_required: bool = False) -> ScheduleSegment | None:
        """Return None at the end of the schedule or of the time, unless `is_required`."""
        if is_required:
            return replace(self, deadline=Deadline()).plan_segment(progress)
        if progress >= SCHEDULE_END or self.deadline.remaining_seconds <= 0:
            return None
        speedup = self.compute_speedup(progress)
        # Several segments allow the estimate to be corrected, and every size to be reached.
        max_length = min(speedup / self.epochs, max(1 / 6, 1 / self.epochs))
        length = (1 - progress) / max(1, round((1 - progress) / max_length))
        image_count = round(self.epoch_size * length * self.epochs / speedup)
        if image_count < MIN_EPOCH_SIZE / 4 and speedup > 1:
            return None
        if self.deadline.is_set and not self._is_measured and image_count > PROBE_IMAGE_COUNT:
            length, image_count = length * PROBE_IMAGE_COUNT / image_count, PROBE_IMAGE_COUNT
        end = 1.0 if progress + length >= SCHEDULE_END else progress + length
        return ScheduleSegment(end, get_size_at(self.sizes, progress + length / 2), image_count)

    def record_seconds(self, input_size: int, image_count: int, seconds: float) -> None:
        if input_size == self._compiled_size:  # the first epoch at each size includes compilation
            measured = seconds / image_count * (self.sizes[-1] / input_size) ** 2
            self.seconds_per_image = max(0.75 * measured, (self.seconds_per_image + measured) / 2)
            self._is_measured = True
        self._compiled_size = input_size
