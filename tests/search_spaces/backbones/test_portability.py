"""Each family's layers load in plain Keras, run on JAX, and convert to ONNX and LiteRT."""

import os
import subprocess
import sys

import numpy as np
import pytest

from search_spaces.backbones import resolve_backbone
from tuner.inference.formats import convert_function_to_onnx
from tuner.runtime.backend import load_keras

keras = load_keras()
PIXELS = np.random.default_rng(0).uniform(0, 255, (3, 32, 32, 3)).astype(np.float32)
pytestmark = pytest.mark.skipif(
    keras.backend.backend() != "tensorflow", reason="the converters require TensorFlow"
)


@pytest.fixture
def model(write_timm_directory, real_weights):
    """A model with every kind of layer and pooling of the newer families."""
    pixels, features = keras.Input(PIXELS.shape[1:]), []
    for architecture in ("vit_small_patch14_reg4_dinov2", "convnext_atto"):
        backbone = resolve_backbone(write_timm_directory(architecture))
        stop = backbone.block_count
        x = backbone.apply_blocks(pixels, 0, stop)
        features += [backbone.pool_features(x, stop, each) for each in ("final", "mean_std", "max")]
    for name, stop in (("efficientnet-b0", 1), ("mobilenetv3-large", 3)):
        real_weights(name)
        backbone = resolve_backbone(name)
        x = backbone.apply_blocks(pixels, 0, stop)
        features.append(backbone.pool_features(x, stop, "average"))
    return keras.Model(pixels, keras.layers.Concatenate()(features))


def assert_matches_model(run_model, model):
    actual = np.concatenate([run_model(batch) for batch in np.split(PIXELS, [1])])
    np.testing.assert_allclose(actual, model(PIXELS), rtol=1e-3, atol=1e-3)


def test_saved_model_runs_in_plain_keras_on_jax(model, tmp_path):
    pytest.importorskip("jax")
    model.save(tmp_path / "model.keras")
    np.save(tmp_path / "pixels.npy", PIXELS)
    script = """
import sys
sys.modules["tensorflow"] = sys.modules["search_spaces"] = None
import keras, numpy
model = keras.saving.load_model("model.keras", safe_mode=True)
numpy.save("features.npy", model.predict_on_batch(numpy.load("pixels.npy")))
"""
    environment = os.environ | {"KERAS_BACKEND": "jax"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    actual = np.load(tmp_path / "features.npy")
    np.testing.assert_allclose(actual, model(PIXELS), rtol=1e-3, atol=1e-3)


def test_model_converts_to_onnx(model, tmp_path):
    import tensorflow as tf

    pytest.importorskip("tf2onnx")
    onnxruntime = pytest.importorskip("onnxruntime")
    signature = [tf.TensorSpec(model.input_shape, name="pixels")]
    convert_function_to_onnx(lambda pixels: model(pixels), signature, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_matches_model(lambda batch: session.run(None, {"pixels": batch})[0], model)


def test_saved_model_converts_to_built_in_litert_operations(model, tmp_path):
    import tensorflow as tf

    litert = pytest.importorskip("ai_edge_litert.interpreter")
    archive = keras.export.ExportArchive()
    archive.track(model)
    signature = [tf.TensorSpec(model.input_shape, name="pixels")]
    archive.add_endpoint("serve", lambda pixels: {"features": model(pixels)}, signature)
    archive.write_out(str(tmp_path / "saved"), verbose=False)
    converter = tf.lite.TFLiteConverter.from_saved_model(
        str(tmp_path / "saved"), ["serving_default"]
    )
    run_model = litert.Interpreter(model_content=converter.convert()).get_signature_runner()
    assert_matches_model(lambda batch: run_model(pixels=batch)["features"], model)
