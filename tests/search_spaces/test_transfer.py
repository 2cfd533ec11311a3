"""The transfer space's hyperparameters, defaults and costs."""

import keras_tuner
import numpy as np
import pytest
from training_jobs import create_source, generate_configs

from results.records import ScreeningScore
from search_spaces.backbones import BACKBONES
from tuner import api

SOURCE = create_source("transfer")
SCREENING = [
    ScreeningScore("dinov2-base", 168, 288, 0.1, 0.9, is_selected=True),
    ScreeningScore("dinov2-small", 224, 288, 0.2, 0.9),
    ScreeningScore("convnext-tiny", 224, 288, 0.3, 0.8, is_selected=True),
    ScreeningScore("vgg16", 160, 96, 0.5, 0.6),
]


def get_partitions(**allowed_values):
    return SOURCE.load_space().get_partitions(allowed_values, SCREENING)


def test_default_partitions_search_only_the_selected_backbones():
    linear, adam = get_partitions()
    assert (linear.trains_by_epochs, adam.trains_by_epochs) == (False, True)
    first, *others = generate_configs(SOURCE, 20, **linear.allowed_values)
    assert (first["solver"], first["second_backbone"]) == ("ridge", "convnext-tiny")
    assert {(c["backbone"], c["input_size"]) for c in others} == {("dinov2-base", 168)}
    assert {c["second_backbone"] for c in others} == {"convnext-tiny", "none"}
    assert not any(c["tuned_blocks"] or c["dense_units"] or "dropout" in c for c in others)


def test_each_named_backbone_has_partitions():
    partitions = get_partitions(backbone=["vgg16", "dinov2-base"])
    assert [each.name for each in partitions] == ["dinov2-base"] * 2 + ["vgg16"] * 2
    assert partitions[2].allowed_values["second_backbone"] == ["none"]


@pytest.mark.parametrize(
    ("allowed_values", "expected"),
    [
        ({"tuned_blocks": [2, 3]}, [["adam"]]),
        ({"square_root": [False]}, [["adam"]]),
        ({"dense_units": [0, 128]}, [["ridge", "logistic"], ["adam"]]),
        ({"features": ["final"]}, [["ridge", "logistic"]]),
        ({"solver": ["ridge"], "dropout": [0.5]}, []),
    ],
)
def test_set_value_excludes_solvers_that_would_ignore_it(allowed_values, expected):
    assert [each.allowed_values["solver"] for each in get_partitions(**allowed_values)] == expected


def test_costly_backbone_is_screened_smaller_without_half_precision():
    list_configs = SOURCE.load_space().list_screening_configs
    for has_half_precision, expected in [(True, 224), (False, 168)]:
        sizes = {c["backbone"]: c["input_size"] for c in list_configs({}, has_half_precision)}
        assert sizes.keys() == BACKBONES.keys()
        assert (sizes["dinov2-base"], sizes["dinov2-small"]) == (expected, 224)


def test_fine_tuning_is_rare_on_cpu_unless_requested():
    fixed = {"backbone": ["mobilenetv2"], "solver": ["adam"]}
    configs = [
        config for seed in range(3) for config in generate_configs(SOURCE, 40, seed, **fixed)
    ]
    assert all(("backbone_rate_share" in c) == (c["tuned_blocks"] > 0) for c in configs)
    assert 0.05 <= np.mean([config["tuned_blocks"] > 0 for config in configs]) <= 0.25
    requested = generate_configs(SOURCE, 40, tuned_blocks=[2, 3], **fixed)
    assert len(requested) == 40
    assert {config["tuned_blocks"] for config in requested} == {2, 3}


def test_small_space_is_exhausted():
    fixed = {"backbone": ["vgg16"], "tuned_blocks": [0], "dropout": [0.2], "learning_rate": [0.01]}
    configs = generate_configs(SOURCE, 40, solver=["adam"], **fixed)
    assert len(configs) == len(set(map(str, configs))) == 12  # head × square_root × dense_units


def test_test_time_flip_is_disabled_for_costly_backbone():
    get_flip, frozen = SOURCE.load_space().get_test_time_flip, {"tuned_blocks": 0, "head": "max"}
    assert get_flip({"backbone": "mobilenetv2", "input_size": 320, **frozen}) == "if_invariant"
    assert get_flip({"backbone": "vgg16", "input_size": 160, **frozen}) == "never"


def test_space_builds_trainable_model_for_stock_tuner(real_weights):
    real_weights("mobilenetv2")
    hp = keras_tuner.HyperParameters()
    hp.values["input_size"] = 32
    model = api.space("transfer", classes=3).build(hp)
    pixels = np.random.default_rng(0).uniform(0, 255, (3, 40, 40, 3))
    losses = [model.train_on_batch(pixels, np.arange(3))[0] for _ in range(4)]
    assert losses[-1] < losses[0] == pytest.approx(np.log(3), abs=1e-3)


def test_square_root_applies_only_if_config_names_it():
    """Stored runs have configurations without `square_root`, whose checkpoints must still apply."""
    space = create_source("transfer", 3).load_space()
    stored = {"backbone": "vgg16", "input_size": 32, "tuned_blocks": 0, "head": "average"}
    stored |= {"dense_units": 0, "dropout": 0, "output_initializer": "glorot_uniform"}
    plain, with_root = (space.build_network(stored | c, 32) for c in ({}, {"square_root": True}))
    with_root.set_weights(plain.get_weights())
    features = np.random.default_rng(0).uniform(0, 4, (5, 512)).astype(np.float32)
    kernel, bias = plain.get_weights()
    np.testing.assert_allclose(plain(features), features @ kernel + bias, atol=1e-4)
    np.testing.assert_allclose(with_root(features), plain(np.sqrt(features + 0.01)), atol=1e-4)
