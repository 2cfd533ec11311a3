"""Measure each backbone's conversion time, load time and CPU time per image, on one thread.

python benchmarks/backbone_speed.py [BACKBONE ...] [--compare]

--compare also measures TensorFlow and ONNX Runtime (the `onnx` extra) on the same model.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from search_spaces.backbones import BACKBONES, Backbone, resolve_backbone
from tuner.inference.engine import Engine, convert_model
from tuner.inference.formats import convert_function_to_onnx
from tuner.runtime.backend import claim_process, load_keras

REPEAT_COUNT = 4


def measure_cpu_seconds(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start_time = time.process_time()
    result = function(*arguments)
    return time.process_time() - start_time, result


def measure_image_seconds(run_model: Callable[[Any], Any], pixels: np.ndarray) -> float:
    return min(measure_cpu_seconds(run_model, pixels)[0] for _ in range(REPEAT_COUNT))


def build_extractor(backbone: Backbone, input_size: int) -> Any:
    """Return a model that outputs the multilayer and the final features."""
    keras = load_keras()
    x = pixels = keras.Input((input_size, input_size, 3))
    outputs, start = [], 0
    for stop in backbone.feature_layers:
        x, start = backbone.apply_blocks(x, start, stop), stop
        outputs.append(backbone.pool_features(x, stop, "mean_std"))
    return keras.Model(pixels, [*outputs, backbone.pool_features(x, start, "final")])


def measure_other_runtimes(model: Any, pixels: np.ndarray, path: Path) -> str:
    import onnxruntime
    import tensorflow as tf

    signature = [tf.TensorSpec(model.input_shape, name="pixels")]
    convert_function_to_onnx(lambda pixels: model(pixels), signature, path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    pixels = pixels.astype(np.float32)
    onnx_seconds = measure_image_seconds(lambda x: session.run(None, {"pixels": x}), pixels)
    tensorflow_seconds = measure_image_seconds(model.predict_on_batch, pixels)
    return f"ONNX Runtime {onnx_seconds * 1e3:.1f} ms, TensorFlow {tensorflow_seconds * 1e3:.1f} ms"


def measure_backbone(backbone: Backbone, directory: Path, should_compare: bool) -> None:
    size, path = backbone.input_sizes.cpu[0], directory / f"{backbone.name}.openvino"
    pixels = np.random.default_rng(0).integers(0, 256, (1, size, size, 3), np.uint8)
    build_seconds, model = measure_cpu_seconds(build_extractor, backbone, size)
    conversion_seconds, _ = measure_cpu_seconds(convert_model, model, path)
    load_seconds, engine = measure_cpu_seconds(Engine, path, 1, False)
    image_seconds = measure_image_seconds(engine.run, pixels)
    macs = backbone.count_macs(size, 0, backbone.block_count)
    print(
        f"{backbone.name} at {size} px, {macs / 1e9:.2f} GMACs: build {build_seconds:.1f} s, "
        f"convert {conversion_seconds:.1f} s, load {load_seconds:.1f} s, "
        f"{image_seconds * 1e3:.1f} ms per image, {macs / image_seconds / 1e9:.0f} GMACs/s"
    )
    if should_compare:
        print(" ", measure_other_runtimes(model, pixels, directory / "model.onnx"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("backbones", nargs="*", default=list(BACKBONES))
    parser.add_argument("--compare", action="store_true")
    arguments = parser.parse_args()
    for variable in ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS"):
        os.environ[variable] = "1"
    claim_process()
    load_keras()
    for reference in arguments.backbones:
        with tempfile.TemporaryDirectory() as directory:
            measure_backbone(resolve_backbone(reference), Path(directory), arguments.compare)
