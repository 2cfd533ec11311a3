"""Runs many coroutines, written as plain generators, on one pool.

A coroutine yields a `WorkerTask` and is sent its `TaskResult`, or yields None to wait until another
coroutine has made progress. All coroutines run in the driver's thread, so they need no locks.
"""

from collections.abc import Callable, Generator
from typing import Any

from tuner.workers.pool import Pool
from tuner.workers.tasks import TaskResult, WorkerTask

type Coroutine[T] = Generator[WorkerTask | None, Any, T]

POLL_INTERVAL_SECONDS = 0.1


def run_task(task: WorkerTask) -> Coroutine[Any]:
    """Use with `yield from`: return the value of `task`, or raise its failure."""
    result: TaskResult = yield task
    return result.get_value()


class Scheduler:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self._waiting: list[Coroutine[None]] = []
        self._running: dict[WorkerTask, Coroutine[None]] = {}
        self._progress_count = 0  # increases whenever a waiting coroutine may be able to continue

    def add(self, coroutine: Coroutine[None], first: bool = False) -> None:
        """Queue `coroutine`, which starts when a worker is idle; with `first`, at the front."""
        self._waiting.insert(0 if first else len(self._waiting), coroutine)
        self._progress_count += 1

    def run(self, should_stop: Callable[[], bool] = lambda: False) -> bool:
        """Run all coroutines to completion and return True.

        If `should_stop` returns True first, cancel all tasks and coroutines, and return False.
        """
        while not should_stop():
            self._resume_waiting_coroutines()
            if not self._running:
                assert not self._waiting, "deadlock: coroutines are waiting and no task is running"
                return True
            if result := self.pool.wait_for_result(POLL_INTERVAL_SECONDS):
                self._resume_coroutine(self._running.pop(result.task), result)
        self.pool.cancel_tasks()
        for coroutine in [*self._waiting, *self._running.values()]:
            coroutine.close()
        self._waiting, self._running = [], {}
        return False

    def _resume_waiting_coroutines(self) -> None:
        """Resume them in order, until no worker is idle or none of them makes progress."""
        previous_count = None
        while previous_count != self._progress_count:
            previous_count = self._progress_count
            for coroutine in list(self._waiting):
                if not self.pool.idle_worker_count:
                    return
                self._resume_coroutine(coroutine, None)

    def _resume_coroutine(self, coroutine: Coroutine[None], result: TaskResult | None) -> None:
        """Send `result` to `coroutine`. `result` is None if the coroutine is in `_waiting`."""
        try:
            task, is_finished = coroutine.send(result), False
        except StopIteration:
            task, is_finished = None, True
        if task is None and not is_finished:
            if result:
                self.add(coroutine)
            return
        if not result:
            self._waiting.remove(coroutine)
        if task:
            self._running[task] = coroutine
            self.pool.submit(task)
        self._progress_count += 1
