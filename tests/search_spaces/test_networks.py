import keras
import numpy as np
import pytest
from training_jobs import create_source, generate_configs

from search_spaces import augmentation
from search_spaces.layers import FusedBatchNormalization
from search_spaces.optimizers import create_optimizer
from search_spaces.presets import TUTORIALS
from search_spaces.scratch import compute_model_cost

SCRATCH_TUTORIALS = [name for name, config in TUTORIALS.items() if "backbone" not in config]


def count_kernel_weights(model):
    return sum(int(np.prod(w.shape)) for w in model.weights if w.name == "kernel")


def test_model_cost_counts_kernel_weights():
    source = create_source("scratch", 5)
    searched = generate_configs(source, count=12, seed=3)
    for config in searched + [TUTORIALS[name] for name in SCRATCH_TUTORIALS]:
        model = source.load_space().build_network(config, config["input_size"])
        assert count_kernel_weights(model) == compute_model_cost(config, 5).weights
        assert model.output_shape == (None, 5)


def test_two_block_preset_has_published_parameter_count():
    model = create_source().load_space().build_network(TUTORIALS["two-block"], 150)
    assert model.count_params() == 5_327_937 + 65  # a second output, on 64 units


def test_fused_batch_norm_matches_keras():
    inputs = np.random.default_rng(0).normal(3, 2, (16, 8, 8, 4)).astype("float32")
    fused, plain = (
        layer_class(momentum=0.5)
        for layer_class in (FusedBatchNormalization, keras.layers.BatchNormalization)
    )
    for training in (True, True, False):
        expected = plain(inputs, training=training)
        np.testing.assert_allclose(fused(inputs, training=training), expected, atol=5e-3)


def test_muon_update_has_similar_singular_values():
    rng = np.random.default_rng(0)
    gradient = (rng.normal(size=(3, 3, 8, 6)) * np.geomspace(1, 10, 6)).astype("float32")
    kernel = keras.Variable(np.zeros_like(gradient))
    create_optimizer({"optimizer": "muon", "learning_rate": 0.01}).apply([gradient], [kernel])
    singular_values = np.linalg.svd(kernel.numpy().reshape(-1, 6), compute_uv=False)
    assert singular_values.max() / singular_values.min() < 2
    assert (kernel.numpy() * gradient).sum() < 0


@pytest.fixture
def gradient_images():
    x, y = np.meshgrid(np.arange(40), np.arange(40))
    return np.stack([np.dstack([6 * x, 6 * y, 3 * (x + y)])] * 8).astype(np.uint8)


def test_host_and_device_augmentation_match(gradient_images):
    transforms = augmentation.sample_transforms(
        augmentation.TYPICAL_AUGMENTATION, 8, 40, 24, np.random.default_rng(0)
    )
    host = augmentation.apply_on_host(gradient_images, transforms, 24)
    device = augmentation.apply_on_device(keras.ops.array(gradient_images), transforms, 24)
    np.testing.assert_allclose(keras.ops.convert_to_numpy(device), host, atol=2.5)
    assert len({image.tobytes() for image in host}) == 8


def test_empty_augmentation_preserves_pixels(gradient_images):
    transforms = augmentation.sample_transforms({}, 8, 40, 40, np.random.default_rng(0))
    assert np.array_equal(
        augmentation.apply_on_host(gradient_images, transforms, 40), gradient_images
    )


@pytest.mark.parametrize(
    ("changes", "sizes"),
    [
        ({}, [64, 96, 128]),
        ({"crop": 0}, [72, 108, 144]),
        ({"crop": 0, "input_size": 72}, [36, 54, 72]),
        ({"head": "flatten"}, [144]),
        ({"input_size": 32}, [32]),
    ],
)
def test_training_sizes_increase_and_compensate_for_cropping(changes, sizes):
    source = create_source("scratch", 2)
    config = generate_configs(source)[0] | changes
    assert source.load_space().get_training_sizes(config, config["input_size"]) == sizes


@pytest.mark.parametrize("name", ["scratch", "transfer"])
def test_gpu_scale_has_more_epochs(name):
    assert (
        create_source(name, 2, device_kind="gpu").load_space().max_epochs
        > create_source(name, 2).load_space().max_epochs
    )
