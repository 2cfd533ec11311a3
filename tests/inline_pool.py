"""A pool that runs tasks in the test's process, which saves starting a worker."""

import pkgutil
from dataclasses import replace

from tuner.runtime.hardware import detect_hardware
from tuner.workers.tasks import TaskResult


class InlinePool:
    size, ray_node_count = 1, None

    def __init__(self, half_precision=None):
        self.hardware = replace(detect_hardware(), gpus=(), cpu_half_precision=half_precision)
        self.tasks, self._results = [], []

    @property
    def idle_worker_count(self):
        return 0 if self._results else 1

    def call(self, task):
        self.tasks.append(task)
        return pkgutil.resolve_name(task.function)(task.argument)

    def submit(self, task):
        self._results.append(TaskResult(task, self.call(task)))

    def wait_for_result(self, timeout):
        return self._results.pop(0)

    def list_arguments(self, function_name):
        return [each.argument for each in self.tasks if each.function.endswith(f":{function_name}")]
