import math
from dataclasses import dataclass

import pytest

from results.errors import InputError
from tuner.runtime.deadline import parse_duration
from tuner.training.planner import EpochPlanner


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("20m", 1200), (" 1H30M ", 5400), ("1.5 hours", 5400), ("2 min", 120), (7, 7)],
)
def test_parse_duration_accepts_units_and_numbers(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "20", "0s", "-5m", "1:30", "5 months", "m", 0, math.nan])
def test_parse_duration_raises_on_invalid_text(text):
    with pytest.raises(InputError, match="such as 90s"):
        parse_duration(text)


@dataclass
class SimulatedDeadline:
    remaining_seconds: float

    @property
    def is_set(self):
        return self.remaining_seconds < math.inf


def simulate_schedule(planner, seconds_per_image):
    progress, segments = 0, []
    while segment := planner.plan_segment(progress):
        relative_cost = (segment.input_size / planner.sizes[-1]) ** 2
        seconds = segment.image_count * seconds_per_image * relative_cost
        planner.record_seconds(segment.input_size, segment.image_count, seconds)
        planner.deadline.remaining_seconds -= seconds
        progress = segment.end
        segments.append(segment)
    return segments


def test_epochs_are_complete_without_budget():
    planner = EpochPlanner(SimulatedDeadline(math.inf), 30, 1000, [64, 96, 128], 0.01)
    segments = simulate_schedule(planner, 0.5)
    assert [segment.image_count for segment in segments] == [1000] * 30
    assert [segment.input_size for segment in segments] == [64] * 10 + [96] * 10 + [128] * 10


@pytest.mark.parametrize("estimate_ratio", [0.05, 0.5, 1, 2])
@pytest.mark.parametrize("seconds", [20, 60, 200])
def test_short_budget_is_used_and_schedule_reaches_its_end(seconds, estimate_ratio):
    planner = EpochPlanner(
        SimulatedDeadline(seconds), 81, 2800, [64, 96, 128], 0.01 * estimate_ratio
    )
    segments = simulate_schedule(planner, 0.01)
    assert (segments[-1].end, segments[-1].input_size) == (1, 128)
    assert abs(planner.deadline.remaining_seconds) <= 0.1 * seconds
