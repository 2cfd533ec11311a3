import errno
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from runtime.fake_nvml import FakeGpu, install_fake_gpus
from workers.processes import (
    build_environment,
    filter_workers,
    find_tagged_processes,
    kill_tagged_processes,
    wait_until,
)
from workers.task_functions import (
    compute_slowly,
    create_task,
    get_worker_info,
    inject_fault,
    inspect_cache_entry,
    leak_memory,
    print_to_both_streams,
    raise_error,
    require_exclusive_device,
    return_argument,
    run_tasks,
)

from results.errors import CatdogError, InputError, RetryableError, get_error_details
from tuner.cli.output.hardware_text import format_workers
from tuner.runtime.hardware import GB, detect_hardware
from tuner.workers import supervisor
from tuner.workers.local import LocalWorker
from tuner.workers.pool import open_pool
from tuner.workers.protocols import WorkerResponse, WorkerStatus
from tuner.workers.tasks import TaskFailure, WorkerTask

pytestmark = pytest.mark.usefixtures("keras_stub")


@pytest.fixture
def pool(monkeypatch):
    monkeypatch.setenv("CATDOG_HANG_SECONDS", "1")
    with open_pool(2) as pool:
        yield pool


def query_workers(pool):
    tasks = [create_task(get_worker_info) for _ in range(pool.size)]
    return [result.get_value() for result in run_tasks(pool, tasks)]


def query_worker_pids(pool):
    return {worker["pid"] for worker in query_workers(pool)}


def create_a100(uuid):
    return FakeGpu(uuid, "NVIDIA A100", 40960, 40960)


def test_tasks_beyond_the_worker_count_are_queued(pool):
    assert (pool.size, pool.idle_worker_count, pool.pending_task_count) == (2, 2, 0)
    assert pool.ray_node_count is None
    assert pool.wait_for_result() is None
    for _ in range(3):
        pool.submit(create_task(compute_slowly, 0.4))
    assert (pool.idle_worker_count, pool.pending_task_count) == (0, 3)
    assert pool.wait_for_result(timeout=0) is None
    assert [pool.wait_for_result().failure for _ in range(3)] == [None] * 3
    assert (pool.idle_worker_count, pool.pending_task_count) == (2, 0)


def test_large_argument_and_value_round_trip(pool):
    checkpoint = os.urandom(2**20) * 30
    assert pool.call(create_task(return_argument, checkpoint)) == checkpoint


def test_catdog_error_keeps_its_class_and_message(pool):
    with pytest.raises(InputError) as raised:
        pool.call(create_task(raise_error, InputError("Pass another directory.")))
    assert str(raised.value) == "Pass another directory."


def test_other_exception_is_a_one_line_non_retryable_failure(pool):
    (result,) = run_tasks(pool, [create_task(raise_error, ValueError("a\n" * 999))])
    failure = result.failure
    assert failure.message.startswith("ValueError") and len(failure.message) < 400
    assert "\n" not in failure.message and "Traceback" in failure.details
    assert not failure.is_retryable
    with pytest.raises(CatdogError, match="SystemExit: 4") as raised:
        pool.call(WorkerTask("sys:exit", 4))
    assert not isinstance(raised.value, RetryableError)


def test_machine_fault_is_retryable_and_names_its_cause(pool):
    tasks = {
        "absent.npy": create_task(inspect_cache_entry, "absent.npy"),
        "No space left": create_task(raise_error, OSError(errno.ENOSPC, "No space left")),
        "truncated": create_task(raise_error, RetryableError("The entry is truncated.")),
    }
    for cause, task in tasks.items():
        (result,) = run_tasks(pool, [task])
        assert result.failure.is_retryable
        with pytest.raises(RetryableError, match=f"{cause}.*same command") as raised:
            result.get_value()
        assert "Traceback" in get_error_details(raised.value)


def test_worker_output_does_not_reach_the_terminal(capfd):
    with open_pool(1) as pool:
        pool.call(create_task(print_to_both_streams, "output" * 100_000))
    assert capfd.readouterr() == ("", "")


def test_task_runs_on_the_worker_with_its_affinity(pool):
    results = run_tasks(pool, [create_task(get_worker_info, affinity=key) for key in "ab"])
    pids = {result.task.affinity: result.value["pid"] for result in results}
    assert len(set(pids.values())) == 2
    for key in "bbaab":
        assert pool.call(create_task(get_worker_info, affinity=key))["pid"] == pids[key]


@pytest.mark.parametrize("fault", ["SIGKILL", "SIGSTOP", "deadlock"])
def test_lost_worker_retries_its_task_without_affecting_others(pool, tmp_path, fault):
    initial_pids = query_worker_pids(pool)
    faulty_task = create_task(inject_fault, (tmp_path / "log", fault, 1))
    slow_task = create_task(compute_slowly, 1.6)  # longer than the hang timeout
    values = {r.task: r.get_value() for r in run_tasks(pool, [faulty_task, slow_task])}
    assert values[faulty_task] == 2
    assert values[slow_task] in initial_pids
    assert not psutil.pid_exists(int((tmp_path / "log").read_text().split()[0]))


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("exit", "exited with status 3"), ("deadlock", "hung, using no CPU for 1s")],
)
def test_task_that_crashes_three_workers_is_not_retryable(pool, tmp_path, fault, reason):
    (result,) = run_tasks(pool, [create_task(inject_fault, (tmp_path / "log", fault, 99))])
    assert result.failure.message == f"the worker {reason} (tried 3 times)"
    assert not result.failure.is_retryable
    assert "output before the fault" in result.failure.details
    assert len((tmp_path / "log").read_text().split()) == 3
    assert len(query_worker_pids(pool)) == 2


def test_three_lost_workers_are_retryable_if_a_node_caused_one(pool, monkeypatch):
    statuses = iter([WorkerStatus.CRASHED, WorkerStatus.UNAVAILABLE, WorkerStatus.CRASHED])

    def lose_worker(worker, request):
        return WorkerResponse(failure=TaskFailure("lost", is_retryable=True), status=next(statuses))

    monkeypatch.setattr(LocalWorker, "run_task", lose_worker)
    with pytest.raises(RetryableError, match="tried 3 times"):
        pool.call(create_task(return_argument))


def test_worker_that_is_stopped_during_a_large_send_is_replaced(pool):
    for pid in query_worker_pids(pool):
        os.kill(pid, signal.SIGSTOP)
    assert pool.call(WorkerTask("builtins:len", bytes(2**24))) == 2**24


def test_out_of_memory_is_retried_on_an_exclusive_device(pool):
    initial_pids = query_worker_pids(pool)
    tasks = [create_task(compute_slowly, 0.6), create_task(require_exclusive_device, initial_pids)]
    slow_result, exclusive_result = run_tasks(pool, tasks)
    assert slow_result.value in initial_pids  # it finished before its worker was stopped
    assert exclusive_result.value == "succeeded"
    assert len(query_worker_pids(pool)) == 2


def test_out_of_memory_on_an_exclusive_device_is_not_retryable(pool, tmp_path):
    task = create_task(inject_fault, (tmp_path / "log", "out of memory", 99))
    (result,) = run_tasks(pool, [task])
    assert (result.failure.message, result.failure.is_retryable) == ("out of memory", False)
    assert len((tmp_path / "log").read_text().split()) == 2


def test_worker_is_recycled_after_memory_growth(monkeypatch):
    monkeypatch.setattr(supervisor, "MAX_MEMORY_GROWTH_BYTES", 50 * 2**20)
    with open_pool(1) as pool:
        pids = [pool.call(create_task(leak_memory, 20 * 2**20)) for _ in range(8)]
    assert [pids.count(pid) for pid in dict.fromkeys(pids)] == [4, 4]


def test_worker_is_recycled_by_model_count_and_not_task_count(monkeypatch):
    monkeypatch.setattr(supervisor, "MAX_COMPILED_MODELS", 2)
    with open_pool(1) as pool:
        pids = [pool.call(create_task(get_worker_info, affinity=key))["pid"] for key in "aabbacd"]
    assert [pids.count(pid) for pid in dict.fromkeys(pids)] == [6, 1]


def test_cancel_tasks_restarts_only_the_busy_worker(pool):
    initial_pids = query_worker_pids(pool)
    pool.submit(create_task(compute_slowly, 60))
    pool.cancel_tasks()
    assert (pool.pending_task_count, pool.idle_worker_count) == (0, 2)
    assert sum(map(psutil.pid_exists, initial_pids)) == 1
    assert len(query_worker_pids(pool) & initial_pids) == 1


def test_resize_redistributes_cores_and_reuses_workers(monkeypatch):
    monkeypatch.setattr("tuner.runtime.hardware._detect_core_count", lambda: 4)
    with open_pool(4, max_concurrent_tasks=1) as pool:
        assert [worker["thread_count"] for worker in query_workers(pool)] == [4]
        pool.resize(None)
        four_workers = query_workers(pool)
        assert [worker["thread_count"] for worker in four_workers] == [1] * 4
        pool.resize(3)
        three_workers = query_workers(pool)
    assert {worker["pid"] for worker in three_workers} < {worker["pid"] for worker in four_workers}
    assert three_workers[0]["device"].memory_bytes == detect_hardware().memory_bytes // 3


def test_backend_import_error_raises_with_its_cause(tmp_path, monkeypatch):
    (tmp_path / "keras_tuner.py").write_text("raise ImportError('wrong protobuf')")
    monkeypatch.syspath_prepend(tmp_path)
    with open_pool(2) as pool, pytest.raises(CatdogError, match=r"No worker can start.*protobuf"):
        pool.call(create_task(return_argument))


def test_working_directory_does_not_shadow_the_standard_library(tmp_path, monkeypatch):
    with open_pool(1) as pool:  # starts loky's resource trackers, whose environment we cannot set
        pool.call(create_task(return_argument))
    (tmp_path / "random.py").write_text("raise SystemExit(9)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    with open_pool(1) as pool:
        assert pool.call(create_task(return_argument, 1)) == 1


def test_invalid_hang_timeout_raises(monkeypatch):
    monkeypatch.setenv("CATDOG_HANG_SECONDS", "soon")
    with pytest.raises(InputError, match="CATDOG_HANG_SECONDS"), open_pool(1):
        pass


def test_workers_are_pinned_to_gpus_and_divide_their_memory(monkeypatch):
    install_fake_gpus(monkeypatch, create_a100("GPU-a"), create_a100("GPU-b"))
    with open_pool(4) as pool:
        description = format_workers(pool.hardware, pool.size, pool.ray_node_count)
        workers = query_workers(pool)
    assert "2 × NVIDIA A100 (40 GB)" in description and description.endswith(": 4 workers")
    assert sorted(worker["gpu"] for worker in workers) == ["GPU-a", "GPU-a", "GPU-b", "GPU-b"]
    device = workers[0]["device"]
    assert (device.kind, device.memory_bytes, device.half_precision) == ("gpu", 20 * GB, "bfloat16")


def test_unusable_gpu_is_logged_once_and_excluded(monkeypatch, worker_log):
    install_fake_gpus(monkeypatch, create_a100("GPU-broken"), create_a100("GPU-b"))
    with open_pool(2) as pool:
        assert [worker["gpu"] for worker in query_workers(pool)] == ["GPU-b", "GPU-b"]
        assert len(pool.hardware.gpus) == 1
    assert worker_log.text.count("WARNING: A GPU is unused") == 1


DRIVER_SCRIPT = """
import signal

from workers.task_functions import compute_slowly, create_task, return_argument, run_tasks
from tuner.workers.pool import open_pool

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
try:
    with open_pool(2) as pool:
        run_tasks(pool, [create_task(return_argument), create_task(return_argument)])
        pool.submit(create_task(compute_slowly, 2))
        print("busy", flush=True)
        print(pool.wait_for_result().failure, flush=True)
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.fixture
def driver(tmp_path):
    (tmp_path / "driver.py").write_text(DRIVER_SCRIPT)  # deliberately has no __main__ guard
    with subprocess.Popen(
        [sys.executable, tmp_path / "driver.py"],
        env=build_environment(tmp_path, CATDOG_HANG_SECONDS="1"),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        assert process.stdout.readline() == "busy\n"
        yield process
        kill_tagged_processes(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux kills a stopped worker")
def test_killing_the_driver_kills_running_and_stopped_workers(driver, tmp_path):
    worker, _ = filter_workers(find_tagged_processes(tmp_path))
    worker.suspend()
    driver.kill()
    wait_until(lambda: not find_tagged_processes(tmp_path), timeout=10)
    assert driver.stdout.read() == ""


def test_sigint_interrupts_only_the_driver(driver, tmp_path):
    os.killpg(driver.pid, signal.SIGINT)
    assert driver.stdout.read() == "interrupted\n"
    wait_until(lambda: not find_tagged_processes(tmp_path), timeout=10)


def test_system_suspend_is_not_detected_as_a_hang(driver):
    os.killpg(driver.pid, signal.SIGSTOP)
    time.sleep(1.5)
    os.killpg(driver.pid, signal.SIGCONT)
    assert driver.stdout.read() == "None\n"
