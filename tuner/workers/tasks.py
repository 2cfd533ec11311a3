"""A task for a worker, and its result."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from results.errors import CatdogError, RetryableError


@dataclass(frozen=True, eq=False)
class WorkerTask:
    """A function call with no side effects, so it can run on any worker, and more than once."""

    function: str  # "module:name"; only the worker imports the module
    argument: Any
    cache_entries: tuple[str, ...] = ()  # the entries that it reads with `cache.get_entry_path`
    affinity: str = ""  # a worker that has run a task with this key holds its compiled code
    weights_files: tuple[Path, ...] = ()  # the driver's verified copies of the weights it loads


@dataclass(frozen=True)
class TaskFailure:
    message: str  # one line: the exception, or how the worker was lost
    details: str = ""  # for a log file: the traceback, or a lost worker's last output
    is_retryable: bool = False  # the machine caused it, so the same task can succeed later
    error: CatdogError | None = None  # the exception, if the task raised a CatdogError

    def create_error(self) -> CatdogError:
        """Return the exception to raise in the driver, with `details` as its note."""
        error = self.error or CatdogError(self.message)
        if self.is_retryable:
            error = RetryableError(
                f"A task failed because of the machine ({self.message.removesuffix('.')}). "
                "Fix the cause, then run the same command again to resume."
            )
        error.add_note(self.details)
        return error


@dataclass(frozen=True)
class TaskResult:
    task: WorkerTask
    value: Any = None
    failure: TaskFailure | None = None

    def get_value(self) -> Any:
        """Return `value`, or raise `failure`: as a RetryableError if it is retryable."""
        if self.failure:
            raise self.failure.create_error()
        return self.value
