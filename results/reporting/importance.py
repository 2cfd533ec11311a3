"""Hyperparameter importance: a rank test of each hyperparameter against the validation loss."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import false_discovery_control, kruskal

from results.formatting import format_hyperparameter_value
from results.metrics import SIGNIFICANCE_LEVEL
from results.records import Config, Search

MIN_TRIAL_COUNT = 12
MIN_GROUP_SIZE = 3
MAX_DISTINCT_VALUES = 5  # a numeric hyperparameter with more values is binned into tertiles
# Later epochs contain only promoted trials, which are a biased sample.
MIN_COMPARED_FRACTION = 0.8

type LossesByValue = dict[str, list[float]]


@dataclass(frozen=True)
class HyperparameterEffect:
    name: str
    losses_by_value: LossesByValue
    effect_size: float  # eta squared: the fraction of rank variance explained, adjusted for chance
    significance: str  # "matters", "may matter" or "no clear effect"

    @property
    def best_value(self) -> str:
        losses = self.losses_by_value
        return min(losses, key=lambda value: float(np.median(losses[value])))


@dataclass(frozen=True)
class HyperparameterImportance:
    epoch: int  # at which the trials are compared
    trial_count: int
    effects: list[HyperparameterEffect]  # largest first; empty if there are too few trials
    untested_names: list[str]  # hyperparameters that vary, but in too few trials


def compute_importance(search: Search) -> HyperparameterImportance:
    epoch, observations = _get_losses_at_common_epoch(search)
    test_results, untested_names = [], []
    for name in dict.fromkeys(name for config, _ in observations for name in config):
        all_groups = _group_losses(
            [(config[name], loss) for config, loss in observations if name in config]
        )
        groups = {
            value: losses for value, losses in all_groups.items() if len(losses) >= MIN_GROUP_SIZE
        }
        if len(groups) > 1 and sum(map(len, groups.values())) >= MIN_TRIAL_COUNT:
            test_results.append((name, groups, *_run_rank_test(groups)))
        elif len(all_groups) > 1:
            untested_names.append(name)

    # The Benjamini-Hochberg correction for testing many hyperparameters.
    p_values = [p_value for *_, p_value in test_results]
    adjusted_p_values = false_discovery_control(p_values) if p_values else []
    effects = [
        HyperparameterEffect(name, groups, effect_size, _describe_significance(p_value, adjusted))
        for (name, groups, effect_size, p_value), adjusted in zip(
            test_results, adjusted_p_values, strict=True
        )
    ]
    effects.sort(key=lambda effect: -effect.effect_size)
    return HyperparameterImportance(epoch, len(observations), effects, untested_names)


def _get_losses_at_common_epoch(search: Search) -> tuple[int, list[tuple[Config, float]]]:
    """Return the last epoch that MIN_COMPARED_FRACTION of the trials reached, and their losses."""
    trials = sorted(search.rank_trials(), key=lambda trial: -trial.epochs)
    if not trials:
        return 0, []
    epoch = trials[math.ceil(MIN_COMPARED_FRACTION * len(trials)) - 1].epochs
    return epoch, [
        (trial.config, score.loss)
        for trial in trials
        if trial.epochs >= epoch
        and (score := trial.history[epoch - 1].validation)
        and math.isfinite(score.loss)
    ]


def _group_losses(observations: list[tuple[Any, float]]) -> LossesByValue:
    """Group (value, loss) pairs by the formatted value, or by its tertile."""
    is_numeric = all(isinstance(value, int | float) for value, _ in observations)
    observations = sorted(observations, key=lambda pair: pair[0] if is_numeric else str(pair[0]))
    values = [value for value, _ in observations]
    labels = [format_hyperparameter_value(value) for value in values]
    if is_numeric and len(set(values)) > MAX_DISTINCT_VALUES:
        tertiles = np.digitize(values, np.quantile(values, [1 / 3, 2 / 3]), right=True)
        for tertile in set(tertiles):
            indices = np.flatnonzero(tertiles == tertile)
            bounds = dict.fromkeys([labels[indices[0]], labels[indices[-1]]])
            labels[indices[0] : indices[-1] + 1] = [" to ".join(bounds)] * len(indices)
    groups: LossesByValue = {}
    for label, (_, loss) in zip(labels, observations, strict=True):
        groups.setdefault(label, []).append(loss)
    return groups


def _run_rank_test(groups: LossesByValue) -> tuple[float, float]:
    """Return the Kruskal-Wallis effect size and p-value, which are robust to a diverged trial."""
    losses = [loss for group in groups.values() for loss in group]
    if len(set(losses)) == 1:
        return 0.0, 1.0
    statistic, p_value = kruskal(*groups.values())
    effect_size = float(statistic - len(groups) + 1) / (len(losses) - len(groups))
    return max(0.0, effect_size), float(p_value)


def _describe_significance(p_value: float, adjusted_p_value: float) -> str:
    if adjusted_p_value < SIGNIFICANCE_LEVEL:
        return "matters"
    return "may matter" if p_value < SIGNIFICANCE_LEVEL else "no clear effect"
