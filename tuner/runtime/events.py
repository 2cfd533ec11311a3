"""Typed events from the core to whatever consumes them, such as the terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from results.records import Search, Trial
    from tuner.runtime.hardware import Hardware

type Listener = Callable[[object], None]
_listeners: list[Listener] = []


def add_listener(listener: Listener) -> None:
    """Call `listener` with every later event, in the thread that emits it."""
    if listener not in _listeners:
        _listeners.append(listener)


def remove_listener(listener: Listener) -> None:
    _listeners.remove(listener)


def emit_event(event: object) -> None:
    for listener in _listeners:
        listener(event)


@dataclass(eq=False)
class Progress:
    """One operation's progress, emitted on each change. Its unit must be proportional to time."""

    title: str
    total: float | None
    completed: float = 0  # includes what an earlier process completed
    detail: object = None  # a record of the operation's state, which the listener formats
    is_waiting: bool = False  # on another operation, so elapsed time does not predict the rest
    is_finished: bool = False

    def advance(self, amount: float = 1) -> None:
        self.update(self.completed + amount)

    def update(self, completed: float, detail: object = None, is_waiting: bool = False) -> None:
        self.completed, self.detail, self.is_waiting = completed, detail, is_waiting
        emit_event(self)


@contextmanager
def track_progress(title: str, total: float | None, completed: float = 0) -> Iterator[Progress]:
    progress = Progress(title, total, completed)
    emit_event(progress)
    try:
        yield progress
    finally:
        progress.is_finished = True
        emit_event(progress)


@dataclass(frozen=True)
class SessionStarted:
    hardware: Hardware
    worker_count: int
    ray_node_count: int | None
    dataset_summary: dict[str, Any]


@dataclass(frozen=True)
class DirectoryArchived:
    name: str
    path: Path


@dataclass(frozen=True)
class SpaceExhausted:
    config_count: int


@dataclass(frozen=True)
class TrialUpdated:
    """`trial` has completed an epoch, has completed a rung as its search's best, or has failed."""

    search_name: str
    trial: Trial
    change: Literal["epoch", "best", "failed"]


@dataclass(frozen=True)
class SearchEnded:
    search: Search


@dataclass(frozen=True)
class ExtractionDetail:
    backbone_title: str
    completed_count: int
    image_count: int


@dataclass(frozen=True)
class SearchDetail:
    search: Search
    extraction: ExtractionDetail | None


@dataclass(frozen=True)
class RetrainingDetail:
    epoch_counts: dict[str, int]  # by model name
