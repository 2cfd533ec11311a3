"""Shows events and log records on standard error: live bars on a terminal, lines in a log."""

import logging
import os
import time
from functools import cache
from typing import TYPE_CHECKING

from results.formatting import escape_control_characters, format_duration
from tuner.cli.messages import format_event, format_progress_detail
from tuner.runtime.events import Progress, add_listener

if TYPE_CHECKING:
    import rich.progress
    from rich.console import Console

LOG_LINE_INTERVAL_SECONDS = 15
LOGGER_NAMES = ("results", "search_spaces", "tuner")
LOG_STYLES = {logging.WARNING: "yellow", logging.ERROR: "bold red"}


@cache
def install_display() -> None:
    add_listener(_show_event)
    for name in LOGGER_NAMES:
        logger = logging.getLogger(name)
        logger.addHandler(_ConsoleHandler())
        logger.setLevel(logger.level or logging.INFO)
        logger.propagate = False  # a root handler would print each record a second time


@cache
def get_console() -> Console:
    from rich.console import Console

    class PipeTolerantConsole(Console):
        def on_broken_pipe(self) -> None:
            """Rich would exit. The command continues, and ends with its own exit status."""
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())

    return PipeTolerantConsole(stderr=True, markup=False, highlight=False, emoji=False)


def log_message(message: str, style: str | None = None) -> None:
    """Print `message` as plain text, whatever names it contains."""
    lines = "\n".join(map(escape_control_characters, message.split("\n")))
    get_console().print(lines, style=style, soft_wrap=True)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log_message(record.getMessage(), LOG_STYLES.get(record.levelno))


class _ProgressBar:
    def __init__(self, progress: Progress) -> None:
        self._progress, self._initial_completed = progress, progress.completed
        self._start_time = self._last_line_time = self._last_update_time = time.monotonic()
        self._live = _start_live_bar(progress) if get_console().is_terminal else None

    def refresh(self) -> None:
        progress, now = self._progress, time.monotonic()
        if progress.is_waiting:
            self._start_time += now - self._last_update_time
        self._last_update_time = now
        if self._live:
            self._live.update(
                self._live.task_ids[0],
                completed=progress.completed,
                total=progress.total,
                remaining=self._format_remaining_time(),
                detail=escape_control_characters(format_progress_detail(progress.detail)),
            )
        elif now - self._last_line_time >= LOG_LINE_INTERVAL_SECONDS:
            self._last_line_time = now
            completed, total = progress.completed, progress.total
            parts = [
                f"{completed / total:.0%}" if total else f"{completed:,.0f}",
                self._format_remaining_time(),
                format_progress_detail(progress.detail),
            ]
            log_message(f"{progress.title}: {', '.join(filter(None, parts))}")

    def close(self) -> None:
        if self._live:
            self._live.stop()

    def _format_remaining_time(self) -> str:
        completed, total = self._progress.completed, self._progress.total
        if not total or completed <= self._initial_completed:
            return ""
        unit_seconds = (time.monotonic() - self._start_time) / (completed - self._initial_completed)
        return f"{format_duration(max(0, total - completed) * unit_seconds)} left"


def _start_live_bar(progress: Progress) -> rich.progress.Progress:
    import rich.progress
    from rich.progress import BarColumn, TaskProgressColumn, TextColumn

    live = rich.progress.Progress(
        TextColumn("{task.description}", style="bold", markup=False),
        BarColumn(bar_width=20),
        TaskProgressColumn(),
        TextColumn("{task.fields[remaining]}", style="cyan", markup=False),
        TextColumn("{task.fields[detail]}", markup=False),
        console=get_console(),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )
    title = escape_control_characters(progress.title)
    live.add_task(title, total=progress.total, remaining="", detail="")
    live.start()
    return live


_bars: dict[Progress, _ProgressBar] = {}


def _show_event(event: object) -> None:
    if not isinstance(event, Progress):
        for line, style in format_event(event):
            log_message(line, style)
    elif event.is_finished:
        _bars.pop(event).close()
    elif event in _bars:
        _bars[event].refresh()
    else:
        _bars[event] = _ProgressBar(event)
