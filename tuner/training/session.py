"""What a command that trains holds while it runs: the run's lock, its data set and the workers."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from results.storage.run_directory import RunDirectory
from tuner.data import run_dataset
from tuner.runtime.backend import load_keras
from tuner.runtime.deadline import Deadline
from tuner.runtime.events import DirectoryArchived, SessionStarted, emit_event

if TYPE_CHECKING:
    from results.task import Task
    from tuner.data.dataset import Dataset
    from tuner.training.planner import TimePlanner
    from tuner.workers.pool import Pool


@dataclass(frozen=True)
class RunConfig:
    """The options that all training commands share."""

    run: RunDirectory
    data_path: Path | None = None
    data_options: dict[str, Any] = field(default_factory=dict)
    seed: int | None = None
    worker_count: int | None = None
    ray_address: str | None = None
    deadline: Deadline = field(default_factory=Deadline)


@dataclass(frozen=True)
class Session:
    run: RunDirectory
    dataset: Dataset
    task: Task
    pool: Pool
    planner: TimePlanner


@contextmanager
def open_session(
    config: RunConfig,
    restarted_directories: Sequence[Path] = (),
    max_concurrent_tasks: int | None = None,
) -> Iterator[Session]:
    """`restarted_directories` are archived, but only once the data set has loaded."""
    from results.calibration import compute_class_priors
    from results.task import create_task
    from tuner.workers.pool import open_pool

    run = config.run
    data_path = run_dataset.locate_data(run, config.data_path)
    # Workers import Keras while the images are read.
    with (
        run.lock_for_writing(),
        open_pool(config.worker_count, config.ray_address, max_concurrent_tasks) as pool,
    ):
        is_new_run = set(run.list_work_directories()) <= set(restarted_directories)
        loaded = run_dataset.load_run_dataset(
            run, data_path, config.data_options, config.seed, is_new_run
        )
        dataset = loaded.dataset
        for directory in filter(Path.exists, restarted_directories):
            shutil.copy(run.manifest_path, directory)
            emit_event(DirectoryArchived(directory.name, run.archive_directory(directory)))
        run_dataset.record_dataset(run, loaded, data_path, is_new_run)
        summary = dataset.get_summary()
        objective = "" if is_new_run else run.settings.objective
        task = create_task(len(dataset.classes), objective, compute_class_priors(summary))
        run.update_settings(objective=task.objective)
        emit_event(SessionStarted(pool.hardware, pool.size, pool.ray_node_count, summary))
        load_keras()
        from tuner.training.planner import TimePlanner

        yield Session(run, dataset, task, pool, TimePlanner(config.deadline, pool, dataset))
