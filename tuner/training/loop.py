"""The one loop over epochs. Trials, retrainings and presets differ only in their `Schedule`."""

import time
from typing import Protocol

from results.records import Config
from search_spaces.source import SpaceSource
from tuner.training.job import EpochPlan, Examples, Job, Outcome
from tuner.workers.scheduler import Coroutine
from tuner.workers.tasks import TaskFailure, TaskResult


class Schedule(Protocol):
    def read_checkpoint(self) -> bytes | None:
        """Return the checkpoint to continue from, or None for new weights."""

    def load_examples(self, input_size: int) -> Coroutine[tuple[Examples, Examples]]:
        """Return the training and the validation examples."""

    def plan_epoch(self) -> EpochPlan | None:
        """Return None to end the loop."""

    def record_epoch(self, plan: EpochPlan, outcome: Outcome, wall_seconds: float) -> None:
        """Store the epoch, so that a later process continues after it."""


def train_epochs(
    source: SpaceSource, config: Config, seed: int, schedule: Schedule
) -> Coroutine[TaskFailure | None]:
    """Return the model's own failure, if any. A fault of the machine raises RetryableError."""
    checkpoint, loaded_size = schedule.read_checkpoint(), None
    while plan := schedule.plan_epoch():
        if plan.input_size != loaded_size:
            train, validation = yield from schedule.load_examples(plan.input_size)
            loaded_size = plan.input_size
        job = Job(
            source, config, seed, plan, train, validation if plan.is_validated else None, checkpoint
        )
        start_time = time.monotonic()
        result: TaskResult = yield job.create_worker_task()
        if result.failure and not result.failure.is_retryable:
            return result.failure
        outcome: Outcome = result.get_value()
        schedule.record_epoch(plan, outcome, time.monotonic() - start_time)
        checkpoint = outcome.checkpoint
    return None
