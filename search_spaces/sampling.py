"""Samples hyperparameter values as a function of a key alone."""

import math
import random
from dataclasses import dataclass, field
from typing import Any

import keras_tuner

from results.records import AllowedValues, Config

type HyperParameter = Any


@dataclass(frozen=True)
class Sampler:
    """Mutates `base_config`. A value does not depend on which others were sampled before it."""

    base_config: Config
    key: str = ""
    mutation_probability: float = 0
    allowed_values: AllowedValues = field(default_factory=dict)

    def sample_value(self, hp: HyperParameter) -> Any:
        rng = random.Random(f"{self.key}/{hp.name}")
        allowed = self.allowed_values.get(hp.name)
        base_value = self.base_config.get(hp.name, hp.default)
        if rng.random() >= self.mutation_probability and (allowed is None or base_value in allowed):
            return base_value
        if allowed:
            return rng.choice(allowed)
        value = hp.prob_to_value(rng.random())
        if isinstance(value, float) and hasattr(hp, "min_value"):
            # Four significant digits are readable, and resolve the narrowest range.
            digits = 3 - math.floor(math.log10(min(abs(value), hp.max_value - hp.min_value) or 1))
            rounded = round(value, digits)
            value = rounded if hp.step is None or math.isclose(rounded, value) else value
            return min(max(value, hp.min_value), hp.max_value)
        return value


class SampledHyperParameters(keras_tuner.HyperParameters):
    """Samples each value when the space declares it, so conditions of any kind hold."""

    def __init__(self, sampler: Sampler) -> None:
        super().__init__()
        self._sampler = sampler

    def _register(self, hyperparameter: HyperParameter, overwrite: bool = False) -> Any:
        if self.is_active(hyperparameter) and hyperparameter.name not in self.values:
            self.values[hyperparameter.name] = self._sampler.sample_value(hyperparameter)
        return super()._register(hyperparameter)

    def is_repeated_by(self, sampler: Sampler) -> bool:
        """Detect a duplicate without running the space, which may build a model."""
        active = (hp for hp in self.space if self.is_active(hp))
        return all(sampler.sample_value(hp) == self.values[hp.name] for hp in active)
