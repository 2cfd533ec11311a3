import os
import subprocess
import sys

import numpy as np
import pytest

from tuner.inference import engine
from tuner.inference.engine import (
    ConversionError,
    Engine,
    convert_model,
    get_converted_path,
    is_conversion_available,
)
from tuner.runtime.backend import load_keras

keras = load_keras()
PIXELS = np.random.default_rng(0).integers(0, 256, (3, 8, 8, 3), np.uint8)
pytestmark = pytest.mark.skipif(not is_conversion_available(), reason="requires TensorFlow")


@pytest.fixture(scope="module")
def model():
    """More than ten outputs of different shapes, which would expose an order sorted by name."""
    pixels = keras.Input(PIXELS.shape[1:])
    feature_map = keras.layers.Conv2D(4, 3)(keras.layers.Rescaling(1 / 255)(pixels))
    pooled = keras.layers.Dropout(0.5)(keras.layers.GlobalAveragePooling2D()(feature_map))
    vectors = [keras.layers.Dense(units, "gelu")(pooled) for units in range(11, 0, -1)]
    return keras.Model(pixels, [*vectors, feature_map])


@pytest.fixture(scope="module")
def converted_path(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("engine") / "models" / "model.openvino"
    convert_model(model, path)
    return path


def test_engine_matches_keras_in_float32(model, converted_path):
    float_engine = Engine(converted_path, thread_count=1, half_precision=False)
    flipped_pixels = PIXELS[:, :, ::-1]
    outputs = float_engine.run(flipped_pixels)
    assert float_engine.run(PIXELS[:0])[0].shape == (0, 11)
    float_engine.run(PIXELS)  # must not overwrite `outputs`
    for actual, expected in zip(outputs, model(flipped_pixels.astype(np.float32)), strict=True):
        np.testing.assert_allclose(actual, np.asarray(expected), atol=1e-5, strict=True)
    assert float_engine.precision == "float32"
    assert list(converted_path.parent.iterdir()) == [converted_path]


def test_half_precision_returns_float32_outputs(model, converted_path):
    actual = Engine(converted_path, thread_count=2, half_precision=True).run(PIXELS)[0]
    expected = np.asarray(model(PIXELS.astype(np.float32))[0])
    np.testing.assert_allclose(actual, expected, atol=0.05, strict=True)


@pytest.mark.parametrize("pixels", [PIXELS.astype(np.float32), PIXELS[:, :4], PIXELS[0]])
def test_run_raises_on_invalid_pixels(converted_path, pixels):
    with pytest.raises(ValueError, match=r"uint8 images of shape \(8, 8, 3\)"):
        Engine(converted_path, 1, False).run(pixels)


@pytest.mark.parametrize("byte_count", [0, 3, 500])
def test_truncated_file_raises(converted_path, tmp_path, byte_count):
    path = tmp_path / "truncated.openvino"
    path.write_bytes(converted_path.read_bytes()[:byte_count])
    with pytest.raises(ConversionError, match="not a converted model"):
        Engine(path, 1, False)


def test_unsupported_operation_raises_and_writes_nothing(tmp_path):
    pixels = keras.Input((3, 3, 3))
    with pytest.raises(ConversionError, match="OpenVINO cannot convert"):
        convert_model(keras.Model(pixels, keras.ops.det(pixels)), tmp_path / "model.openvino")
    assert not list(tmp_path.iterdir())


def test_conversion_is_unavailable_on_jax(model, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "get_backend_name", lambda: "jax")
    assert not is_conversion_available()
    with pytest.raises(ConversionError, match="got jax"):
        convert_model(model, tmp_path / "model.openvino")


def test_converted_path_depends_on_key_and_engine_version(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path)
    paths = {get_converted_path(key) for key in ("a", "a", "../b")}
    monkeypatch.setattr(engine, "version", lambda _: "1.0")
    paths.add(get_converted_path("a"))
    assert len(paths) == 3
    assert all(path.resolve().is_relative_to(tmp_path) for path in paths)


def test_engine_imports_no_keras_and_sends_no_telemetry(converted_path, tmp_path):
    # The script replaces the sender first, so that a regression sends nothing either.
    script = """
import sys
import numpy
from openvino_telemetry.utils.sender import TelemetrySender
messages = []
TelemetrySender.send = lambda self, backend, message: messages.append(message)
from tuner.inference.engine import Engine
Engine(sys.argv[1], 1, False).run(numpy.zeros((1, 8, 8, 3), "uint8"))
assert not messages, messages
assert not {"keras", "tensorflow"} & set(sys.modules)
"""
    # OpenVINO also opts out when it detects CI, which would hide a regression.
    opt_outs = {"OPENVINO_TELEMETRY_OPTOUT", "CI", "TF_BUILD", "JENKINS_URL"}
    environment = {name: value for name, value in os.environ.items() if name not in opt_outs}
    environment["HOME"] = str(tmp_path)
    subprocess.run([sys.executable, "-c", script, converted_path], env=environment, check=True)
    assert not (tmp_path / "intel").exists()  # where it would store a client identifier
