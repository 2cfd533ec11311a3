"""Starts, restarts and stops a pool's workers as machines join, disconnect or lose a GPU."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from queue import Empty, SimpleQueue

from results.errors import CatdogError
from tuner.runtime.hardware import GB, Gpu, Hardware
from tuner.workers.placement import WorkerPlacement, plan_placements
from tuner.workers.protocols import (
    Cluster,
    Machine,
    Worker,
    WorkerRequest,
    WorkerResponse,
    WorkerStatus,
)
from tuner.workers.tasks import WorkerTask
from tuner.workers.worker_main import create_error_response

logger = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 0.25
MAX_START_ATTEMPTS = 3
# Each compiled model leaks a few megabytes, which only restarting the process releases.
MAX_COMPILED_MODELS = 40
MAX_MEMORY_GROWTH_BYTES = GB


@dataclass(eq=False)
class PendingTask:
    """A task that is queued or running, and the state of its retries."""

    task: WorkerTask
    pickled_argument: bytes
    lost_worker_count: int = 0
    crash_count: int = 0  # how many of those workers crashed while running it
    is_exclusive: bool = False  # no other worker may run on its device


@dataclass(frozen=True)
class WorkerEvent:
    worker: Worker
    response: WorkerResponse


class WorkerSlot:
    """A placement and its current worker, which is replaced when it is lost or recycled.

    Not thread-safe. Blocking calls run in background threads, which only write to `events`.
    """

    def __init__(self, placement: WorkerPlacement, events: SimpleQueue[WorkerEvent]) -> None:
        self.placement, self._events = placement, events
        self.worker: Worker | None = None
        self.pending_task: PendingTask | None = None
        self.is_ready = False
        self.is_draining = False  # the slot is removed when its task ends
        self.failed_start_count = 0
        self.affinities: set[str] = set()
        self._baseline_memory_bytes: int | None = None

    def start_worker(self) -> None:
        """Start a worker, unless the slot has one."""
        if not self.worker:
            self.worker = self.placement.machine.start_worker(self.placement.config)
            self._call_in_background(self.worker, self.worker.wait_until_ready)

    def stop_worker(self) -> None:
        if self.worker:
            self.worker.kill()
        self.worker, self.is_ready, self._baseline_memory_bytes = None, False, None
        self.affinities.clear()

    def assign_task(self, pending_task: PendingTask) -> None:
        self.pending_task = pending_task
        self.start_worker()
        if self.is_ready:
            self._send_task()

    def mark_ready(self) -> None:
        self.is_ready, self.failed_start_count = True, 0
        self._send_task()

    def should_recycle(self, memory_bytes: int) -> bool:
        """Whether to restart the worker, which now uses `memory_bytes`, to release leaked memory.

        The baseline is its memory after its first task, which imports what all tasks need.
        """
        self._baseline_memory_bytes = self._baseline_memory_bytes or memory_bytes
        growth_bytes = memory_bytes - self._baseline_memory_bytes
        return growth_bytes > MAX_MEMORY_GROWTH_BYTES or len(self.affinities) > MAX_COMPILED_MODELS

    def _send_task(self) -> None:
        if self.pending_task and (worker := self.worker):
            task = self.pending_task.task
            request = WorkerRequest(
                task.function,
                self.pending_task.pickled_argument,
                self.placement.device,
                task.cache_entries,
                task.weights_files,
            )
            if task.affinity:
                self.affinities.add(task.affinity)
            self._call_in_background(worker, lambda: worker.run_task(request))

    def _call_in_background(self, worker: Worker, function: Callable[[], WorkerResponse]) -> None:
        def post_response() -> None:
            try:
                response = function()
            except Exception as error:  # without an event, the pool would block indefinitely
                response = create_error_response(error)
            self._events.put(WorkerEvent(worker, response))

        threading.Thread(target=post_response, daemon=True).start()


def stop_workers(slots: list[WorkerSlot]) -> None:
    """Stop the workers of `slots` in parallel, because a large process is slow to exit."""
    threads = [threading.Thread(target=slot.stop_worker, daemon=True) for slot in slots]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


class WorkerSupervisor:
    """Maintains one `WorkerSlot` for each placement on the cluster's current machines."""

    def __init__(
        self, cluster: Cluster, worker_count: int | None, max_concurrent_tasks: int | None
    ) -> None:
        self.slots: list[WorkerSlot] = []
        self.machines: list[Machine] = []
        self._cluster = cluster
        self._worker_count, self._max_concurrent_tasks = worker_count, max_concurrent_tasks
        self._events: SimpleQueue[WorkerEvent] = SimpleQueue()
        self._verified_gpus: set[tuple[Machine, Gpu | None]] = set()
        self._logged_warnings: set[str] = set()
        self._last_machines: list[Machine] = []  # the last value of `machines` that was not empty
        self._is_initialized = False

    def wait_until_initialized(self) -> None:
        """On the first call, block until there is a slot and each assigned GPU is verified."""
        if not self._is_initialized:
            self.refresh_machines()
            while not self.slots or any(map(self._has_unverified_gpu, self.slots)):
                self.wait_for_response(POLL_INTERVAL_SECONDS)
            self._is_initialized = True
            self._log_gpu_problems()

    def get_total_hardware(self) -> Hardware:
        self.wait_until_initialized()
        return _combine_hardware([machine.hardware for machine in self._last_machines])

    def resize(self, max_concurrent_tasks: int | None) -> None:
        self._max_concurrent_tasks = max_concurrent_tasks
        self._reconcile_slots()

    def refresh_machines(self) -> None:
        machines = self._cluster.get_machines()
        if machines != self.machines:
            self.machines, self._last_machines = machines, machines or self._last_machines
            self._reconcile_slots()

    def wait_for_response(
        self, timeout: float
    ) -> tuple[WorkerSlot, PendingTask, WorkerResponse] | None:
        """Handle worker start-ups until an attempt at a task ends, which makes its slot idle.

        Return None if `timeout` seconds pass first.
        """
        end_time = time.monotonic() + timeout
        while True:
            try:
                event = self._events.get(timeout=max(0, end_time - time.monotonic()))
            except Empty:
                event = None
            self.refresh_machines()
            if not event:
                return None
            slot = next((slot for slot in self.slots if slot.worker is event.worker), None)
            if not slot:
                continue  # the worker has been stopped
            response = event.response
            if not slot.is_ready:
                self._handle_start_response(slot, response)
                if slot.is_ready or not slot.is_draining:
                    continue
                response = replace(response, status=WorkerStatus.UNAVAILABLE)
            pending_task, slot.pending_task = slot.pending_task, None
            self.remove_drained_slots()
            if pending_task:
                return slot, pending_task, response

    def remove_drained_slots(self) -> None:
        drained_slots = [slot for slot in self.slots if slot.is_draining and not slot.pending_task]
        stop_workers(drained_slots)
        self.slots = [slot for slot in self.slots if slot not in drained_slots]

    def close(self) -> None:
        try:
            stop_workers(self.slots)
        finally:
            self._cluster.close()

    def _reconcile_slots(self) -> None:
        """Plan the placements again, reuse the slots that match one, and drain the others."""
        unmatched_slots = sorted(
            self.slots, key=lambda slot: (not slot.pending_task, -len(slot.affinities))
        )
        new_slots = []
        placements = plan_placements(self.machines, self._worker_count, self._max_concurrent_tasks)
        for placement in placements:
            for slot in unmatched_slots:
                current = slot.placement
                if current.machine is placement.machine and current.config == placement.config:
                    slot.placement, slot.is_draining = placement, False
                    unmatched_slots.remove(slot)
                    break
            else:
                new_slots.append(WorkerSlot(placement, self._events))
        for slot in unmatched_slots:
            slot.is_draining = True
        self.remove_drained_slots()
        self.slots += new_slots
        for slot in new_slots:
            slot.start_worker()
        if self._is_initialized:
            self._log_gpu_problems()

    def _has_unverified_gpu(self, slot: WorkerSlot) -> bool:
        gpu = slot.placement.config.gpu
        return gpu is not None and (slot.placement.machine, gpu) not in self._verified_gpus

    def _handle_start_response(self, slot: WorkerSlot, response: WorkerResponse) -> None:
        """Mark `slot` ready; after a failure, restart its worker or exclude its GPU, or raise."""
        machine, gpu = slot.placement.machine, slot.placement.config.gpu
        if not response.failure:
            self._verified_gpus.add((machine, gpu))
            slot.mark_ready()
            return
        slot.stop_worker()
        slot.failed_start_count += 1
        if slot.is_draining:
            return
        can_retry = slot.failed_start_count < MAX_START_ATTEMPTS
        # A lost worker is weak evidence against its GPU, so its attempts are used up first.
        if gpu and self._has_unverified_gpu(slot) and not (response.status.is_lost and can_retry):
            machine.hardware = machine.hardware.exclude_gpu(gpu, response.failure.message)
            self._reconcile_slots()
        elif can_retry:
            slot.start_worker()
        else:
            error = CatdogError(
                f"No worker can start on {machine.name}: {response.failure.message}. "
                "Run `catdog-tune doctor` there."
            )
            error.add_note(response.failure.details)
            raise error

    def _log_gpu_problems(self) -> None:
        for machine in self.machines:
            if problem := machine.hardware.gpu_problem:
                summary = "A GPU is unused" if machine.hardware.gpus else "No GPU is in use"
                warning = f"WARNING: {summary} on {machine.name}. {problem}"
                if warning not in self._logged_warnings:
                    self._logged_warnings.add(warning)
                    logger.error(warning)


def _combine_hardware(machine_hardware: list[Hardware]) -> Hardware:
    precisions = {hardware.cpu_half_precision for hardware in machine_hardware}
    problems = (hardware.gpu_problem for hardware in machine_hardware)
    return Hardware(
        backend=machine_hardware[0].backend,
        core_count=sum(hardware.core_count for hardware in machine_hardware),
        memory_bytes=sum(hardware.memory_bytes for hardware in machine_hardware),
        gpus=tuple(gpu for hardware in machine_hardware for gpu in hardware.gpus),
        cpu_half_precision=precisions.pop() if len(precisions) == 1 else None,
        gpu_problem=next(filter(None, problems), None),
    )
