"""A wall-clock deadline, and a CPU speed measurement for estimating what fits before it."""

import math
import re
import time
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

from results.errors import InputError

SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400}
DURATION_PART_PATTERN = (
    r"(\d+(?:\.\d+)?) *(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:rs?|ours?)?|d(?:ays?)?) *"
)
REFERENCE_LOOP_SECONDS = 0.009  # on the machine where the cost estimates were measured


@dataclass(frozen=True)
class Deadline:
    end_time: float = math.inf  # on the clock of `time.monotonic`

    @classmethod
    def from_budget(cls, budget: str | float | None) -> Self:
        """Return the deadline `budget` from now: seconds, or text such as `20m`. None sets none."""
        return cls() if budget is None else cls(time.monotonic() + parse_duration(budget))

    @property
    def is_set(self) -> bool:
        return self.end_time < math.inf

    @property
    def remaining_seconds(self) -> float:
        """Negative after the deadline, and infinite if none is set."""
        return self.end_time - time.monotonic()

    def take_fraction(self, fraction: float) -> Self:
        """Return the deadline at which `fraction` of the remaining time has passed."""
        if not self.is_set:
            return self
        return replace(self, end_time=time.monotonic() + self.remaining_seconds * fraction)

    def reserve_seconds(self, seconds: float) -> Self:
        """Return the deadline that is `seconds` earlier."""
        return replace(self, end_time=self.end_time - seconds)


def parse_duration(budget: str | float) -> float:
    """Return `budget` in seconds. It is a number of seconds, or text such as `90s` or `1h30m`."""
    if isinstance(budget, str):
        text = budget.strip().lower()
        is_valid = re.fullmatch(f"(?:{DURATION_PART_PATTERN})+", text)
        parts = re.findall(DURATION_PART_PATTERN, text) if is_valid else []
        seconds = sum(float(number) * SECONDS_PER_UNIT[unit[0]] for number, unit in parts)
    else:
        seconds = budget
    if not seconds > 0:
        raise InputError(
            "The time budget must be a positive duration with a unit, such as 90s, 20m or 1h30m, "
            f"not {budget!r}."
        )
    return seconds


@cache
def measure_cpu_slowdown() -> float:
    """Return a loop's CPU time here divided by its time on the reference machine; at least 0.5."""
    start_time = time.thread_time()
    for _ in range(3):
        sum(range(1_000_000))
    return max(0.5, (time.thread_time() - start_time) / 3 / REFERENCE_LOOP_SECONDS)
