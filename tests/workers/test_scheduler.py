import pytest
from workers.task_functions import compute_slowly, create_task, raise_error, return_argument

from results.errors import InputError
from tuner.workers.pool import open_pool
from tuner.workers.scheduler import Scheduler, run_task


@pytest.fixture
def scheduler(keras_stub):
    with open_pool(2) as pool:
        yield Scheduler(pool)


def test_coroutines_start_in_order_and_only_when_a_worker_is_idle(scheduler):
    started, values = [], []

    def collect_value(number):
        started.append(number)
        assert len(started) - len(values) <= 2
        values.append((yield from run_task(create_task(return_argument, number))))

    for number in range(1, 20):
        scheduler.add(collect_value(number))
    scheduler.add(collect_value(0), first=True)
    assert scheduler.run()
    assert started == sorted(values) == list(range(20))


def test_waiting_coroutine_resumes_after_another_catches_a_failure(scheduler):
    messages = []

    def wait_for_message():
        while not messages:
            yield None
        messages.append("resumed")

    def catch_failure():
        try:
            yield from run_task(create_task(raise_error, InputError("invalid")))
        except InputError as error:
            messages.append(str(error))

    scheduler.add(wait_for_message())
    scheduler.add(catch_failure())
    assert scheduler.run()
    assert messages == ["invalid", "resumed"]


def test_should_stop_cancels_tasks_before_the_next_call(scheduler):
    closed_tasks = []

    def run_until_closed(task):
        try:
            yield task
        finally:
            closed_tasks.append(task)

    scheduler.add(run_until_closed(create_task(compute_slowly, 60)))
    scheduler.add(run_until_closed(create_task(return_argument)))
    assert not scheduler.run(should_stop=lambda: bool(closed_tasks))
    assert len(closed_tasks) == 2
    assert scheduler.pool.call(create_task(return_argument, "next")) == "next"
