import json

import pytest
from training_jobs import create_source, generate_configs

from results.errors import InputError
from search_spaces.allowed_values import parse_assignments
from tuner.search.options import SearchOptions

SCRATCH = create_source("scratch")


def get_distinct(configs):
    return {json.dumps(config, sort_keys=True) for config in configs}


@pytest.mark.parametrize("space", ["scratch", "transfer"])
def test_candidates_are_distinct_and_continue_after_excluded_ones(space):
    source = create_source(space)
    configs = generate_configs(source, 120)
    assert len(get_distinct(configs)) == 120
    assert generate_configs(source, 20, excluded_configs=configs[:40]) == configs[40:60]


def test_adjacent_seeds_share_only_initial_configs():
    first, second = (get_distinct(generate_configs(SCRATCH, 40, seed)) for seed in (0, 1))
    assert len(first & second) <= len(SCRATCH.load_space().get_initial_configs({})) + 1


def test_inactive_hyperparameter_is_omitted():
    configs = generate_configs(SCRATCH, 150)
    assert {("rotation" in c, c["augment"]) for c in configs} == {(True, True), (False, False)}
    assert all(("weight_decay" in c) == (c["optimizer"] != "sgd") for c in configs)


def test_generate_candidates_raises_if_every_config_is_too_large():
    too_large = {"pooling": [False], "head": ["flatten"], "dense_units": [256], "stem_stride": [0]}
    with pytest.raises(InputError, match="too large"):
        generate_configs(SCRATCH, input_size=[128], **too_large)


def test_parsed_assignments_restrict_candidates():
    allowed_values = parse_assignments(["depth = 2, 3", "augment=off", "optimizer=sgd"])
    assert allowed_values == {"depth": [2, 3], "augment": [False], "optimizer": ["sgd"]}
    configs = generate_configs(SCRATCH, 20, **allowed_values)
    assert {(c["depth"], c["augment"], c["optimizer"]) for c in configs} == {
        (2, False, "sgd"),
        (3, False, "sgd"),
    }


@pytest.mark.parametrize("text", ["depth=0", "depth=2.5", "dropout=1", "head=mean", "flip=maybe"])
def test_search_options_raise_on_invalid_value(text):
    with pytest.raises(InputError, match=text.split("=")[0]):
        SearchOptions("scratch", allowed_values=parse_assignments([text]))
