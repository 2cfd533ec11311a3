from dataclasses import dataclass

import pytest

from tuner.runtime.hardware import GB, Gpu, Hardware
from tuner.workers.placement import plan_placements


@dataclass(eq=False)
class FakeMachine:
    hardware: Hardware


def create_machine(core_count, memory_gb, *gpu_memory_gb):
    gpus = [Gpu(str(i), "GPU", gb * GB, gb * GB, None) for i, gb in enumerate(gpu_memory_gb)]
    return FakeMachine(Hardware("tensorflow", core_count, memory_gb * GB, tuple(gpus)))


def get_machines(placements):
    return [placement.machine for placement in placements]


@pytest.mark.parametrize(
    ("machine", "worker_count", "thread_count"),
    [
        (create_machine(2, 8), 2, 1),
        (create_machine(8, 4), 2, 4),
        (create_machine(1, 1), 1, 1),
        (create_machine(24, 64), 12, 2),
        (create_machine(128, 512), 16, 8),
        (create_machine(16, 128, 80), 4, 4),
        (create_machine(16, 128, 6), 1, 16),
        (create_machine(2, 13, 15), 2, 1),
        (create_machine(64, 512, 24, 24), 8, 8),
    ],
)
def test_default_worker_and_thread_counts(machine, worker_count, thread_count):
    thread_counts = [p.config.thread_count for p in plan_placements([machine], None, None)]
    assert thread_counts == [thread_count] * worker_count


def test_workers_are_distributed_in_proportion_to_machine_size():
    small, large = create_machine(2, 8), create_machine(6, 32)
    assert get_machines(plan_placements([small, large], 4, None)).count(large) == 3
    assert get_machines(plan_placements([small, large], None, 1)) == [large]


def test_cpu_nodes_are_unused_if_a_node_has_a_gpu():
    cpu_node, gpu_node = create_machine(8, 32), create_machine(8, 32, 24)
    assert set(get_machines(plan_placements([cpu_node, gpu_node], None, None))) == {gpu_node}
