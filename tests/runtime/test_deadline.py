import math

import pytest

from tuner.runtime.deadline import Deadline


def test_derived_deadlines_divide_the_remaining_time(monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: 1000)
    deadline = Deadline.from_budget("2m")
    monkeypatch.setattr("time.monotonic", lambda: 1020)
    assert deadline.is_set
    assert deadline.remaining_seconds == 100
    assert deadline.take_fraction(0.25).remaining_seconds == 25
    assert deadline.reserve_seconds(130).remaining_seconds == -30


@pytest.mark.parametrize("fraction", [0, 0.5])
def test_deadline_without_a_budget_stays_unset(fraction):
    deadline = Deadline.from_budget(None).reserve_seconds(10).take_fraction(fraction)
    assert not deadline.is_set
    assert deadline.remaining_seconds == math.inf
