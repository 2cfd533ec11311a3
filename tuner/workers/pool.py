"""Runs tasks on local or Ray workers, and retries a task whose worker is lost.

This pool uses loky only to start processes. loky 3.7's executor leaves its workers alive after
`kill -9` of the driver, and loses all of them, with their compiled code, when one dies.
"""

import logging
import math
import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import cloudpickle

from tuner.runtime.hardware import Hardware
from tuner.workers.local import LocalMachine
from tuner.workers.protocols import Cluster, WorkerResponse, WorkerStatus
from tuner.workers.supervisor import (
    POLL_INTERVAL_SECONDS,
    PendingTask,
    WorkerSlot,
    WorkerSupervisor,
    stop_workers,
)
from tuner.workers.tasks import TaskResult, WorkerTask

logger = logging.getLogger(__name__)

MAX_LOST_WORKERS = 3  # for each task


class Pool:
    """Not thread-safe. Tasks that find no idle worker are queued, and start during a wait."""

    def __init__(self, supervisor: WorkerSupervisor, uses_ray: bool) -> None:
        self._supervisor, self._uses_ray = supervisor, uses_ray
        self._queue: list[PendingTask] = []

    @property
    def hardware(self) -> Hardware:
        """The total over all machines, without the GPUs that the backend cannot use."""
        return self._supervisor.get_total_hardware()

    @property
    def ray_node_count(self) -> int | None:
        """The number of usable Ray nodes, or None for a local pool."""
        if not self._uses_ray:
            return None
        self._supervisor.wait_until_initialized()
        return len(self._supervisor.machines)

    @property
    def size(self) -> int:
        """The number of workers, at least 1. It changes as Ray nodes join and disconnect."""
        self._supervisor.wait_until_initialized()
        return max(1, sum(not slot.is_draining for slot in self._supervisor.slots))

    @property
    def idle_worker_count(self) -> int:
        """How many more tasks can start now. At least 1 if none is pending, even with no nodes."""
        self._supervisor.wait_until_initialized()
        min_count = 0 if self.pending_task_count else 1
        return max(min_count, len(self._get_idle_slots()) - len(self._queue))

    @property
    def pending_task_count(self) -> int:
        """The number of tasks that are queued or running."""
        return len(self._queue) + sum(bool(slot.pending_task) for slot in self._supervisor.slots)

    def call(self, task: WorkerTask) -> Any:
        """Run `task` on a pool with no pending tasks, and return its value or raise its failure."""
        assert not self.pending_task_count, "Pool.call requires a pool with no pending tasks"
        self.submit(task)
        result = self.wait_for_result()
        assert result
        return result.get_value()

    def submit(self, task: WorkerTask) -> None:
        self._supervisor.wait_until_initialized()
        self._queue.append(PendingTask(task, cloudpickle.dumps(task.argument)))
        self._dispatch_tasks()

    def wait_for_result(self, timeout: float = math.inf) -> TaskResult | None:
        """Return the next result, or None after `timeout` seconds or if no task is pending."""
        end_time = time.monotonic() + timeout
        while self.pending_task_count:
            poll_timeout = min(POLL_INTERVAL_SECONDS, end_time - time.monotonic())
            attempt = self._supervisor.wait_for_response(poll_timeout)
            result = self._handle_response(*attempt) if attempt else None
            self._dispatch_tasks()
            if result or time.monotonic() >= end_time:
                return result
        return None

    def cancel_tasks(self) -> None:
        """Discard all pending tasks, and restart the workers that were running them."""
        self._queue.clear()
        busy_slots = [slot for slot in self._supervisor.slots if slot.pending_task]
        stop_workers(busy_slots)
        for slot in busy_slots:
            slot.pending_task = None
        self._supervisor.remove_drained_slots()
        self._dispatch_tasks()

    def resize(self, max_concurrent_tasks: int | None) -> None:
        """Redistribute the cores. A worker restarts only if its thread count changes."""
        self._supervisor.resize(max_concurrent_tasks)

    def _handle_response(
        self, slot: WorkerSlot, pending: PendingTask, response: WorkerResponse
    ) -> TaskResult | None:
        """Return the task's result, or queue the task for another attempt and return None."""
        status, failure = response.status, response.failure
        if status is not WorkerStatus.HEALTHY or slot.should_recycle(response.memory_bytes):
            slot.stop_worker()
        if not failure:
            return TaskResult(pending.task, pickle.loads(response.pickled_value))
        if status.is_lost:
            pending.lost_worker_count += 1
            pending.crash_count += status is WorkerStatus.CRASHED
            if pending.lost_worker_count == MAX_LOST_WORKERS:
                # A task that crashed or hung the worker in every attempt is itself the cause.
                failure = replace(
                    failure,
                    message=f"{failure.message} (tried {MAX_LOST_WORKERS} times)",
                    is_retryable=pending.crash_count < MAX_LOST_WORKERS,
                )
                return TaskResult(pending.task, failure=failure)
            # The out-of-memory killer raises no exception, so the last attempt is exclusive.
            pending.is_exclusive |= pending.lost_worker_count == MAX_LOST_WORKERS - 1
            logger.warning(f"Retrying a task: {failure.message}.")
        elif status is WorkerStatus.OUT_OF_MEMORY and not pending.is_exclusive:
            pending.is_exclusive = True
        else:
            return TaskResult(pending.task, failure=failure)
        self._queue.insert(0, pending)
        return None

    def _dispatch_tasks(self) -> None:
        for pending in [pending for pending in self._queue if pending.is_exclusive]:
            if (slot := self._find_least_loaded_slot()) and not self._count_device_tasks(slot):
                stop_workers(self._get_device_slots(slot))  # idle workers also hold memory
                self._queue.remove(pending)
                slot.assign_task(pending)
        idle_slots = self._get_idle_slots()
        for slot in idle_slots:
            slot.start_worker()
        queued = [pending for pending in self._queue if not pending.is_exclusive]
        while idle_slots and queued:
            pending, slot = self._choose_assignment(queued, idle_slots)
            self._queue.remove(pending)
            queued.remove(pending)
            idle_slots.remove(slot)
            slot.assign_task(pending)

    def _choose_assignment(
        self, queued: list[PendingTask], idle_slots: list[WorkerSlot]
    ) -> tuple[PendingTask, WorkerSlot]:
        """Prefer a task near the front of the queue whose compiled code an idle worker holds."""
        for pending in queued[: len(self._supervisor.slots)]:
            for slot in idle_slots:
                if pending.task.affinity in slot.affinities:
                    return pending, slot

        def get_sort_key(slot: WorkerSlot) -> tuple[bool, int, int]:
            return not slot.is_ready, self._count_device_tasks(slot), len(slot.affinities)

        return queued[0], min(idle_slots, key=get_sort_key)

    def _get_idle_slots(self) -> list[WorkerSlot]:
        """Return the slots with no task, except on devices reserved for an exclusive task."""
        slots = self._supervisor.slots
        reserved = [
            slot.placement for slot in slots if slot.pending_task and slot.pending_task.is_exclusive
        ]
        has_queued_exclusive_task = any(pending.is_exclusive for pending in self._queue)
        if has_queued_exclusive_task and (least_loaded := self._find_least_loaded_slot()):
            reserved.append(least_loaded.placement)
        return [
            slot
            for slot in slots
            if not slot.pending_task and not any(map(slot.placement.shares_device_with, reserved))
        ]

    def _get_device_slots(self, slot: WorkerSlot) -> list[WorkerSlot]:
        """Return all slots on the device of `slot`, including `slot`."""
        slots = self._supervisor.slots
        return [other for other in slots if other.placement.shares_device_with(slot.placement)]

    def _count_device_tasks(self, slot: WorkerSlot) -> int:
        return sum(bool(other.pending_task) for other in self._get_device_slots(slot))

    def _find_least_loaded_slot(self) -> WorkerSlot | None:
        return min(self._supervisor.slots, key=self._count_device_tasks, default=None)


@contextmanager
def open_pool(
    worker_count: int | None,
    ray_address: str | None = None,
    max_concurrent_tasks: int | None = None,
) -> Iterator[Pool]:
    """Start workers in the background, and kill them when the block exits for any reason.

    A `worker_count` of None selects the default for the hardware.
    """
    cluster: Cluster
    if ray_address is None:
        cluster = LocalMachine()
    else:
        from tuner.workers.ray.cluster import RayCluster

        cluster = RayCluster(ray_address)
    supervisor = WorkerSupervisor(cluster, worker_count, max_concurrent_tasks)
    try:
        supervisor.refresh_machines()
        yield Pool(supervisor, uses_ray=ray_address is not None)
    finally:
        supervisor.close()
