"""Generates distinct configurations of a space, as a function of the seed alone."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass

import keras_tuner

from results.errors import InputError
from results.records import AllowedValues, Config, Proposal
from search_spaces.allowed_values import validate_names
from search_spaces.sampling import HyperParameter, SampledHyperParameters, Sampler
from search_spaces.source import SpaceSource
from search_spaces.space import Space

MAX_CONSECUTIVE_REJECTIONS = 1500  # then the space counts as exhausted
# Most of a wide space is poor, so most candidates stay near an initial configuration.
MUTATION_PROBABILITIES = (0.25, 0.25, 0.5, 1.0)


@dataclass(frozen=True)
class CandidateRequest:
    source: SpaceSource
    seed: int
    count: int
    allowed_values: AllowedValues
    excluded_configs: list[Config]


def list_hyperparameters(space: Space) -> list[HyperParameter]:
    hp = keras_tuner.HyperParameters()
    space.declare_hyperparameters(hp)
    return list(hp.space)


def generate_candidates(request: CandidateRequest) -> list[Proposal]:
    """Return `request.count` feasible configurations, or fewer if the space is exhausted."""
    space = request.source.load_space()
    configs: list[Config] = []
    over_cost_limit: list[Config] = []
    accepted: list[SampledHyperParameters] = []
    rejection_count = 0
    for sampler in _generate_samplers(space, request):
        if len(configs) == request.count or rejection_count == MAX_CONSECUTIVE_REJECTIONS:
            break
        rejection_count += 1
        if any(earlier.is_repeated_by(sampler) for earlier in accepted):
            continue
        hp = SampledHyperParameters(sampler)
        space.declare_hyperparameters(hp)
        config = dict(hp.values)
        if not space.is_feasible(config):
            continue
        # An initial configuration is always accepted, also where --set has made it costly.
        if sampler.mutation_probability:
            if not space.is_within_cost_limit(config):
                if config not in over_cost_limit + request.excluded_configs:
                    over_cost_limit.append(config)
                continue
            acceptance_probability = space.get_acceptance_probability(config)
            if random.Random(f"{sampler.key}/kept").random() >= acceptance_probability:
                continue
        accepted.append(hp)
        rejection_count = 0
        if config not in request.excluded_configs:
            configs.append(config)
    if request.source.code:  # its hyperparameters are known only now
        names = (each.name for hp in accepted for each in hp.space)
        validate_names(request.allowed_values, names, f"The {space.name} space")
    fallbacks = [config for config in over_cost_limit if config not in configs]
    configs += sorted(fallbacks, key=space.count_macs)[: request.count - len(configs)]
    if not configs and not request.excluded_configs:
        raise InputError(
            f"Every {space.name} configuration that --set leaves is too large to train, or cannot "
            "be built. Allow pooling, a smaller input size or a smaller head."
        )
    return [
        Proposal(
            each, space.describe_config(each), space.count_macs(each), space.get_input_size(each)
        )
        for each in configs
    ]


def _generate_samplers(space: Space, request: CandidateRequest) -> Iterator[Sampler]:
    """The keys' spelling seeds the samplers, so changing it changes every search."""
    initial_configs = space.get_initial_configs(request.allowed_values)
    for index, config in enumerate(initial_configs):
        yield Sampler(config, f"{request.seed}/known/{index}", 0, request.allowed_values)
    for index in itertools.count():
        key = f"{request.seed}/{index}"
        rng = random.Random(key)
        probability = rng.choice(MUTATION_PROBABILITIES) if space.mutates_initial_configs else 1
        yield Sampler(rng.choice(initial_configs), key, probability, request.allowed_values)
