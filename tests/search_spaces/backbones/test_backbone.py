import math
import pickle
from dataclasses import dataclass, replace

import numpy as np
import pytest
from safetensors.numpy import save_file

from search_spaces.backbones import (
    BACKBONES,
    POOLINGS,
    Architecture,
    Backbone,
    Choices,
    Weights,
    decode_backbone,
    encode_backbone,
    resolve_backbone,
)
from search_spaces.backbones.weights import compute_checksum
from tuner.runtime.backend import load_keras

keras = load_keras()

# timm 1.1.0 on create_pixels(65): the mean of each quarter of the "final" features.
EXPECTED_FINAL_FEATURES = {
    "dinov2-small": [-0.03439, 0.11547, 0.02704, 0.10533],
    "convnext-tiny": [-0.03115, 0.10752, -0.06072, 0.02646],
    "efficientnet-b0": [-0.05855, -0.04556, -0.02675, -0.01802],
    "mobilenetv3-large": [-0.02262, 0.01899, 0.03435, 0.03524],
    "mobilenetv2": [0.209, 0.12646, 0.22744, 0.11925],
    "vgg16": [0.34221, 0.29944, 0.16146, 0.30834],
}


def create_pixels(size):
    y, x, channel = np.indices((size, size, 3))
    return ((x * (channel + 1) + y * y // 37 + 60 * channel) % 256).astype(np.float32)[None]


def count_layer_macs(model):
    total_macs = 0
    for operation in model.operations:
        if type(operation).__name__ == "Matmul":
            total_macs += np.prod(operation.output.shape[1:]) * operation.input[0].shape[-1]
        elif hasattr(operation, "kernel") and not operation.name.endswith("_scaling"):
            total_macs += np.prod([*operation.kernel.shape, *operation.output.shape[1:-1]])
    return total_macs


@pytest.fixture
def build_blocks(real_weights):
    def build_model(name, size, start, stop, **options):
        real_weights(name)
        x = keras.Input(BACKBONES[name].get_output_shape(size, start))
        return keras.Model(x, BACKBONES[name].apply_blocks(x, start, stop, **options))

    return build_model


@pytest.fixture
def mixed_precision():
    keras.config.set_dtype_policy("mixed_bfloat16")
    yield
    keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize("name", EXPECTED_FINAL_FEATURES)
def test_blocks_match_timm_and_declared_costs(build_blocks, name):
    backbone, features = BACKBONES[name], create_pixels(65)
    for stop in range(1, backbone.block_count + 1):
        block = build_blocks(name, 65, stop - 1, stop)
        features = np.asarray(block(features))
        assert features.shape[1:] == backbone.get_output_shape(65, stop)
        assert backbone.count_macs(65, stop - 1, stop) == count_layer_macs(block)
    assert backbone.has_nonnegative_features == (features.min() >= 0)
    x = keras.Input(features.shape[1:])
    model = keras.Model(
        x, {pooling: backbone.pool_features(x, stop, pooling) for pooling in POOLINGS}
    )
    pooled = model(features)
    for pooling in POOLINGS:
        assert pooled[pooling].shape == (1, backbone.get_pooled_width(stop, pooling))
    quarter_means = np.reshape(pooled["final"], (4, -1)).mean(axis=1)
    np.testing.assert_allclose(quarter_means, EXPECTED_FINAL_FEATURES[name], atol=1e-4)


def test_vgg16_dense_layers_match_timm(build_blocks):
    features = build_blocks("vgg16", 224, 0, 6).predict_on_batch(create_pixels(224))
    expected = [0.23534, 0.26081, 0.25019, 0.2699]
    np.testing.assert_allclose(features.reshape(4, -1).mean(axis=1), expected, atol=1e-4)


@pytest.mark.parametrize(("name", "prefix_count"), [("dinov2-small", 1), ("convnext-tiny", 0)])
def test_pool_features_reduces_positions_without_class_token(name, prefix_count):
    shape = BACKBONES[name].get_output_shape(42, 1)
    features = np.random.default_rng(0).normal(100, size=(2, *shape)).astype(np.float32)
    positions = features.reshape(2, -1, shape[-1])[:, prefix_count:].astype(np.float64)
    expected = {
        "average": positions.mean(axis=1),
        "max": positions.max(axis=1),
        "mean_std": np.concatenate([positions.mean(axis=1), positions.std(axis=1)], axis=1),
    }
    x = keras.Input(shape)
    for pooling, values in expected.items():
        model = keras.Model(x, BACKBONES[name].pool_features(x, 1, pooling))
        np.testing.assert_allclose(model(features), values, rtol=1e-4)


def test_mean_std_is_float32_with_finite_gradient_for_constant_channel(mixed_precision):
    x = keras.Input((2, 2, 3))
    features = keras.layers.Dense(4, kernel_initializer="zeros")(x)
    model = keras.Model(x, BACKBONES["vgg16"].pool_features(features, 1, "mean_std"))
    assert model.output.dtype == "float32"
    model.compile("sgd", "mse")
    model.train_on_batch(create_pixels(2), np.ones((1, 8), np.float32))
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


def test_only_trainable_blocks_have_trainable_weights(build_blocks):
    assert not build_blocks("mobilenetv2", 32, 0, 1).trainable_weights
    model = build_blocks("mobilenetv2", 32, 0, 1, trainable=True)
    assert len(model.trainable_weights) == 6
    assert all("scaling" in weight.path for weight in model.non_trainable_weights)
    pixels = create_pixels(32)
    np.testing.assert_array_equal(model(pixels, training=True), model(pixels))


@pytest.mark.parametrize("trainable", [True, False])
def test_only_trainable_strided_depthwise_layers_ignore_dtype_policy(
    build_blocks, mixed_precision, trainable
):
    model = build_blocks("mobilenetv2", 32, 0, 2, trainable=trainable)
    float32_layers = [layer for layer in model.layers[1:] if layer.compute_dtype != "bfloat16"]
    expected = [(keras.layers.DepthwiseConv2D, (2, 2))] if trainable else []
    assert [(type(layer), layer.strides) for layer in float32_layers] == expected


def test_invalid_arguments_raise(build_blocks):
    backbone = BACKBONES["mobilenetv2"]
    with pytest.raises(ValueError, match="input_size=224"):
        build_blocks("vgg16", 160, 5, 6)
    with pytest.raises(ValueError, match="stop <= 8, got start=0 and stop=9"):
        backbone.count_macs(224, 0, 9)
    with pytest.raises(ValueError, match=r"pooling='final'.*got stop=7"):
        backbone.get_pooled_width(7, "final")
    with pytest.raises(ValueError, match="got 'median'"):
        backbone.get_pooled_width(8, "median")


@pytest.mark.parametrize("backbone", BACKBONES.values(), ids=BACKBONES)
def test_record_is_hashable_picklable_and_consistent(backbone):
    assert {backbone, replace(backbone), pickle.loads(pickle.dumps(backbone))} == {backbone}
    assert len(set(backbone.feature_layers)) == 4
    assert max(backbone.feature_layers) == backbone.feature_layers[-1] == backbone.block_count
    for device_kind in ("cpu", "gpu"):
        assert max(backbone.tuned_block_counts.get(device_kind)) < backbone.block_count


@dataclass(frozen=True)
class ToyArchitecture(Architecture):
    block_count: int = 1

    def measure_block(self, index, input_shape):
        return (*input_shape[:2], 1), math.prod(input_shape)

    def apply_block(self, builder, x, index):
        return builder.apply_conv(x, "conv", *builder.read_parameters("conv"))


def test_new_family_needs_one_record_and_one_architecture(tmp_path, monkeypatch):
    path = tmp_path / "toy.safetensors"
    save_file({"conv.weight": np.ones((1, 3, 1, 1)), "conv.bias": np.zeros(1)}, path)
    weights = Weights("", "", compute_checksum(path), path.stat().st_size, "mit", str(path))
    sizes, depths = Choices((4,), (4,)), Choices((0,), (0,))
    toy = Backbone("toy", "Toy", weights, ToyArchitecture(), sizes, depths, (1,), 1e9)
    monkeypatch.setitem(BACKBONES, "toy", toy)
    assert decode_backbone(encode_backbone(resolve_backbone("toy"))) == toy
    pixels = keras.Input((4, 4, 3))
    model = keras.Model(pixels, toy.pool_features(toy.apply_blocks(pixels, 0, 1), 1, "final"))
    expected = ((create_pixels(4) / 255 - toy.mean) / toy.std).sum(axis=-1).mean()
    np.testing.assert_allclose(model(create_pixels(4)), [[expected]], rtol=1e-5)
