"""One epoch of training, as it travels to a worker and back."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from results.records import Config, Epoch, Score
from search_spaces.backbones import fetch_weights_file
from search_spaces.inputs import list_backbones
from search_spaces.source import SpaceSource
from tuner.runtime.row_cache import CachedRows
from tuner.workers.tasks import WorkerTask


@dataclass(frozen=True)
class Examples:
    """Cached pixels or features, with their labels."""

    blocks: tuple[CachedRows, ...]  # to concatenate; only a linear head takes several
    labels: NDArray[Any]

    @property
    def rows(self) -> CachedRows:
        (rows,) = self.blocks
        return rows

    @property
    def entries(self) -> tuple[str, ...]:
        return tuple(entry for block in self.blocks for entry in block.entries)

    @property
    def key(self) -> object:
        """Hashable, and equal for the same rows and labels."""
        indices = [(each.entry_indices, each.row_indices) for each in self.blocks]
        return self.entries, np.array(indices).tobytes(), self.labels.tobytes()

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice) -> Examples:
        return Examples(tuple(block[rows] for block in self.blocks), self.labels[rows])

    def __add__(self, other: Examples) -> Examples:
        blocks = tuple(map(CachedRows.__add__, self.blocks, other.blocks, strict=True))
        return Examples(blocks, np.concatenate([self.labels, other.labels]))


@dataclass(frozen=True)
class EpochPlan:
    number: int  # with the model's seed, determines all of the epoch's randomness
    input_size: int
    image_count: int  # training examples that the epoch sees
    # Its part of a learning-rate schedule that runs from 0 to 1; None for a constant rate.
    schedule_interval: tuple[float, float] | None
    is_validated: bool = True


@dataclass(frozen=True)
class Job:
    source: SpaceSource
    config: Config
    seed: int  # determines the initial weights
    plan: EpochPlan
    train: Examples
    validation: Examples | None
    checkpoint: bytes | None  # of the previous epoch

    @property
    def batch_size(self) -> int:
        return self.source.load_space().get_batch_size(self.config, len(self.train))

    @property
    def compilation_key(self) -> str:
        """Equal for jobs that can share a compiled step."""
        runtime_names = self.source.load_space().non_static_hyperparameters
        static = {name: value for name, value in self.config.items() if name not in runtime_names}
        key = [self.source.key, self.plan.input_size, self.batch_size, static]
        return json.dumps(key, sort_keys=True)

    def create_worker_task(self) -> WorkerTask:
        space = self.source.load_space()
        entries = self.train.entries + (self.validation.entries if self.validation else ())
        if space.get_linear_solver(self.config):
            affinity = str(hash(self.train.key))
            return WorkerTask("tuner.training.linear_head:train", self, entries, affinity)
        weights_files = tuple(map(fetch_weights_file, list_backbones(space.get_input(self.config))))
        function = "tuner.training.trainer:train"
        return WorkerTask(function, self, entries, self.compilation_key, weights_files)


@dataclass(frozen=True)
class Outcome:
    checkpoint: bytes  # weights and optimizer state
    loss: float
    accuracy: float
    validation: Score | None
    validation_logits: NDArray[np.float32] | None
    seconds: float

    def create_epoch(self, number: int, search_seconds: float = 0) -> Epoch:
        return Epoch(
            number, self.loss, self.accuracy, self.validation, self.seconds, search_seconds
        )


def derive_model_seed(seed: int, trial_index: int) -> int:
    """Adjacent seeds and trial indices give unrelated results."""
    return int(np.random.SeedSequence([seed, trial_index]).generate_state(1)[0] >> 1)
