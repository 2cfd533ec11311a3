"""Chooses the number of workers, and each worker's machine, GPU, thread count and memory."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from tuner.runtime.hardware import GB, Device, Hardware
from tuner.workers.protocols import Machine, WorkerConfig

CPU_WORKER_BYTES = 1.5 * GB
GPU_WORKER_HOST_BYTES = 3 * GB  # the CUDA libraries are large
GPU_WORKER_DEVICE_BYTES = 4 * GB
MAX_CPU_WORKERS = 16  # a search rarely has more trials ready to train
MAX_WORKERS_PER_GPU = 4  # enough that some train while the others compile


@dataclass(frozen=True)
class WorkerPlacement:
    machine: Machine
    config: WorkerConfig
    device: Device

    def shares_device_with(self, other: Self) -> bool:
        return self.machine is other.machine and self.config.gpu == other.config.gpu


def compute_default_worker_count(hardware: Hardware) -> int:
    core_count, gpu_count = hardware.core_count, len(hardware.gpus)
    if not hardware.gpus:
        memory_limit = max(1, int(hardware.memory_bytes / CPU_WORKER_BYTES))
        thread_count = math.ceil(core_count / MAX_CPU_WORKERS)
        return min(memory_limit, core_count // thread_count)
    workers_per_gpu = min(gpu.free_bytes for gpu in hardware.gpus) // GPU_WORKER_DEVICE_BYTES
    gpu_limit = gpu_count * max(1, min(workers_per_gpu, MAX_WORKERS_PER_GPU))
    memory_limit = hardware.memory_bytes // GPU_WORKER_HOST_BYTES
    return max(1, min(gpu_limit, max(core_count, gpu_count), memory_limit))


def plan_placements(
    machines: Sequence[Machine], worker_count: int | None, max_concurrent_tasks: int | None
) -> list[WorkerPlacement]:
    """Distribute the workers over `machines` in proportion to their default worker counts."""
    # If there is a GPU, trials are sized for it, and a CPU worker would delay every rung.
    machines = [machine for machine in machines if machine.hardware.gpus] or machines
    if not machines:
        return []
    defaults = {machine: compute_default_worker_count(machine.hardware) for machine in machines}
    total_count = worker_count or sum(defaults.values())
    if max_concurrent_tasks is not None:
        total_count = max(1, min(total_count, max_concurrent_tasks))
    counts: Counter[Machine] = Counter()
    for _ in range(total_count):
        counts[min(machines, key=lambda m: (counts[m] / defaults[m], -defaults[m]))] += 1
    return [
        placement
        for machine, count in counts.items()
        for placement in _partition_machine(machine, count)
    ]


def _partition_machine(machine: Machine, worker_count: int) -> list[WorkerPlacement]:
    hardware = machine.hardware
    thread_count = max(1, hardware.core_count // worker_count)
    if not hardware.gpus:
        config = WorkerConfig(hardware.backend, thread_count, None)
        device = Device("cpu", hardware.memory_bytes // worker_count, hardware.cpu_half_precision)
        return [WorkerPlacement(machine, config, device)] * worker_count
    sorted_gpus = sorted(hardware.gpus, key=lambda gpu: -gpu.free_bytes)
    assigned_gpus = [sorted_gpus[index % len(sorted_gpus)] for index in range(worker_count)]
    return [
        WorkerPlacement(
            machine,
            WorkerConfig(hardware.backend, thread_count, gpu),
            Device("gpu", gpu.free_bytes // assigned_gpus.count(gpu), gpu.half_precision),
        )
        for gpu in assigned_gpus
    ]
