"""Runs a Keras model on a CPU with OpenVINO. Only `convert_model` needs Keras and TensorFlow.

A converted model is one file, so that it can be renamed atomically: OpenVINO's weights, then its
XML graph, then the graph's length in bytes.
"""

import hashlib
import struct
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from results.errors import CatdogError
from results.files import PARTIAL_PREFIX, write_atomically
from results.telemetry import disable_telemetry
from tuner.runtime.backend import get_backend_name

FORMAT_VERSION = 1  # increment when `convert_model` writes a different file for the same model
_OUTPUT_NAME = "output_{}"
_GRAPH_LENGTH = struct.Struct("<Q")


class ConversionError(CatdogError):
    """The model cannot be converted, or its converted file cannot be loaded. Keras can run it."""


def is_conversion_available() -> bool:
    """Return whether this process can convert models, which OpenVINO reads as TensorFlow graphs."""
    return get_backend_name() == "tensorflow"


def get_converted_path(key: str) -> Path:
    """Return where to store the model that `key` identifies. The file may not exist yet.

    The directory is beside the downloaded weights, so clearing CATDOG_CACHE_DIR keeps it.
    """
    disable_telemetry()
    from huggingface_hub import cached_assets_path

    subdirectory = f"{version('openvino')}-{FORMAT_VERSION}"
    directory = cached_assets_path("catdog-tune", "openvino", subdirectory)
    return directory / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.openvino"


def convert_model(keras_model: Any, path: Path) -> None:
    """Write `keras_model`, which maps pixels to one or more tensors, to `path` atomically.

    Build the model in float32: `Engine` selects the precision.
    """
    if not is_conversion_available():
        raise ConversionError(
            f"Conversion requires KERAS_BACKEND=tensorflow, got {get_backend_name()}."
        )
    import tensorflow as tf

    def compute_outputs(pixels: Any) -> dict[str, Any]:
        outputs = keras_model(tf.cast(pixels, tf.float32), training=False)
        # OpenVINO keeps the outputs' names, but not their order.
        return {
            _OUTPUT_NAME.format(index): tf.cast(output, tf.float32)
            for index, output in enumerate(tf.nest.flatten(outputs))
        }

    openvino = _import_openvino()
    # Static shapes let OpenVINO fuse more, and larger batches are no faster per image on a CPU.
    signature = tf.TensorSpec((1, *keras_model.input_shape[1:]), tf.uint8, name="pixels")
    function = tf.function(compute_outputs, autograph=False).get_concrete_function(signature)
    try:
        model = openvino.convert_model(function)
    except Exception as error:  # OpenVINO's error types share no other base class
        raise ConversionError(f"OpenVINO cannot convert {keras_model.name}: {error}") from error
    with (
        write_atomically(path) as partial_path,
        tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=path.parent) as directory,
    ):
        graph_path = Path(directory, "model.xml")
        openvino.save_model(model, graph_path, compress_to_fp16=False)
        graph_path.with_suffix(".bin").replace(partial_path)
        graph = graph_path.read_bytes()
        with partial_path.open("ab") as file:
            file.write(graph + _GRAPH_LENGTH.pack(len(graph)))


class Engine:
    """A converted model, compiled for this CPU. Call `run` from one thread at a time."""

    def __init__(self, path: Path, thread_count: int, half_precision: bool) -> None:
        """`half_precision` selects bfloat16 if the CPU supports it. Otherwise it is float32."""
        openvino = _import_openvino()
        core = openvino.Core()
        has_bfloat16 = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        properties = {
            # Without this hint, OpenVINO selects a 16-bit type wherever the CPU has one.
            "INFERENCE_PRECISION_HINT": "bf16" if half_precision and has_bfloat16 else "f32",
            "INFERENCE_NUM_THREADS": thread_count,
            "NUM_STREAMS": "1",
            "ENABLE_HYPER_THREADING": True,  # `thread_count` counts logical cores
            "ENABLE_CPU_PINNING": False,  # every worker would pin its threads to the same cores
        }
        try:
            # OpenVINO does not copy the weights, so the mapping must outlive the compiled model.
            self._content = np.memmap(path, np.uint8, mode="c")
            (graph_length,) = _GRAPH_LENGTH.unpack(self._content[-_GRAPH_LENGTH.size :].tobytes())
            graph = self._content[: -_GRAPH_LENGTH.size][-graph_length:].tobytes()
            model = core.read_model(graph, openvino.Tensor(self._content, shared_memory=True))
        except (RuntimeError, ValueError, struct.error) as error:
            raise ConversionError(f"{path} is not a converted model. Delete it.") from error
        self._model = core.compile_model(model, "CPU", properties)
        self._request = self._model.create_infer_request()
        self._ports = [
            self._model.output(_OUTPUT_NAME.format(index)) for index in range(len(model.outputs))
        ]

    @property
    def precision(self) -> str:
        is_bfloat16 = self._model.get_property("INFERENCE_PRECISION_HINT").to_string() == "bf16"
        return "bfloat16" if is_bfloat16 else "float32"

    def run(self, pixels: NDArray[np.uint8]) -> list[NDArray[np.float32]]:
        """Return the model's outputs, in its order, for `pixels` of shape (n, size, size, 3)."""
        image_shape = tuple(self._model.input().shape)[1:]
        if pixels.dtype != np.uint8 or pixels.shape[1:] != image_shape:
            raise ValueError(
                f"pixels must be uint8 images of shape {image_shape}, "
                f"got {pixels.dtype} images of shape {pixels.shape[1:]}."
            )
        outputs = [
            np.empty((len(pixels), *tuple(port.shape)[1:]), np.float32) for port in self._ports
        ]
        for index, image in enumerate(pixels):
            results = self._request.infer(np.ascontiguousarray(image[None]), share_outputs=True)
            for output, port in zip(outputs, self._ports, strict=True):
                output[index] = results[port][0]
        return outputs


def _import_openvino() -> Any:
    disable_telemetry()  # `import openvino` itself sends a usage event otherwise
    import openvino

    return openvino
