"""Hyperband's arithmetic: brackets sized to a trial budget, and the promotion rule."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from results.records import Rung, Trial, get_comparable_loss

REDUCTION_FACTOR = 3
TRIALS_PER_ITERATION = 40  # a larger budget is spent as several Hyperband iterations
SMALL_BRACKET_TRIALS = 3

type CostFunction = Callable[[int], float]  # of one trial, up to the given epoch


def compute_bracket_sizes(trial_count: int) -> list[int]:
    """Each iteration has a small bracket that prunes late and a large one that prunes early.

    The first proposals, which are the space's initial configurations, fall in the small one.
    """
    sizes = []
    for start in range(0, trial_count, TRIALS_PER_ITERATION):
        count = min(TRIALS_PER_ITERATION, trial_count - start)
        if count >= 2 * SMALL_BRACKET_TRIALS:
            sizes += [SMALL_BRACKET_TRIALS, count - SMALL_BRACKET_TRIALS]
        else:
            sizes.append(count)
    return sizes


def create_rungs(trial_count: int, max_epochs: int) -> list[Rung]:
    """The last rung always has `max_epochs`, however few the trials."""
    rung_count = 1 + round(math.log(trial_count, REDUCTION_FACTOR))
    divisors = [REDUCTION_FACTOR**index for index in range(rung_count)]
    epoch_counts = sorted({max(1, round(max_epochs / divisor)) for divisor in divisors})
    return [
        Rung(epochs, max(1, round(trial_count / divisor)))
        for epochs, divisor in zip(epoch_counts, divisors, strict=False)
    ]


def compute_bracket_cost(rungs: list[Rung], compute_cost: CostFunction = float) -> float:
    costs = [0, *(compute_cost(rung.epochs) for rung in rungs)]
    return sum(
        rung.trial_count * (end - start)
        for rung, (start, end) in zip(rungs, pairwise(costs), strict=True)
    )


def count_affordable_trials(
    max_cost: float, max_epochs: int, max_trials: int, compute_cost: CostFunction = float
) -> int:
    """Return the most trials whose brackets cost at most `max_cost`, which may be 0."""

    def is_affordable(trial_count: int) -> bool:
        brackets = (create_rungs(size, max_epochs) for size in compute_bracket_sizes(trial_count))
        return sum(compute_bracket_cost(each, compute_cost) for each in brackets) <= max(
            0, max_cost
        )

    return next(filter(is_affordable, range(max_trials, -1, -1)))


@dataclass(frozen=True)
class BracketState:
    runnable: list[tuple[Trial, Rung]]  # trials that are certain of a rung and have not finished it
    pruned: list[Trial]


def compute_bracket_state(rungs: list[Rung], trials: list[Trial], objective: str) -> BracketState:
    """Derive the state from the scores alone. `trials` are those proposed so far.

    A trial is promoted as soon as no pending result could prevent it. That keeps workers busy, and
    promotes exactly the trials that waiting for the whole rung would.
    """
    runnable, pruned = [], []
    members, unpromoted = trials, list[Trial]()
    are_members_final = len(trials) == rungs[0].trial_count
    for rung, next_rung in zip(rungs, [*rungs[1:], None], strict=True):
        finished = [trial for trial in members if trial.epochs >= rung.epochs]
        unfinished = [t for t in members if t.epochs < rung.epochs and t.state != "failed"]
        runnable += [(trial, rung) for trial in unfinished]
        pending_count = len(unfinished) if are_members_final else rung.trial_count - len(finished)
        are_members_final = are_members_final and not unfinished
        if are_members_final:  # until now, one of them might have replaced a failed trial
            pruned += unpromoted
        if next_rung is None:
            break
        ranked = sorted(finished, key=lambda t: (get_rung_loss(t, rung, objective), t.id))
        eligible = [t for t in ranked if t.state != "failed" or t.epochs >= next_rung.epochs]
        promoted_count = max(0, next_rung.trial_count - pending_count)
        members, unpromoted = eligible[:promoted_count], eligible[promoted_count:]
    return BracketState(runnable, pruned)


def get_rung_loss(trial: Trial, rung: Rung, objective: str) -> float:
    score = trial.history[rung.epochs - 1].validation
    assert score
    return get_comparable_loss(score, objective)
