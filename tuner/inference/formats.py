"""The export formats: how each is written, and how its runtime loads it.

`--help` imports this module for the format names, so heavy imports are inside the functions.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.runtime.backend import load_keras

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tuner.inference.saved_model import Classifier

INPUT_NAME, OUTPUT_NAME = "pixels", "probabilities"

type PredictFunction = Callable[[NDArray[Any]], Any]  # from float32 pixels to probabilities


@dataclass(frozen=True)
class ExportFormat:
    suffix: str  # empty for a directory
    runtime: str
    write_model: Callable[[Classifier, Path], None]
    load_model: Callable[[Path], PredictFunction]
    required_modules: tuple[str, ...] = ()  # installed by the package extra of the format's name
    requires_suffix: bool = False  # the runtime cannot load a file with another suffix

    @property
    def is_directory(self) -> bool:
        return not self.suffix


def _write_keras(classifier: Classifier, path: Path) -> None:
    from tuner.inference.saved_model import save_model

    save_model(classifier.model, classifier.metadata, path)


def _load_keras(path: Path) -> PredictFunction:
    model = load_keras().saving.load_model(path)
    return lambda pixels: model.predict_on_batch(pixels)


def _create_endpoint(classifier: Classifier) -> tuple[Callable[[Any], dict[str, Any]], list[Any]]:
    """Return a serving function and its input signature, with the same names in every format."""
    import tensorflow as tf

    def serve(pixels: Any) -> dict[str, Any]:
        return {OUTPUT_NAME: classifier.model(pixels, training=False)}

    size = classifier.metadata.input_size
    return serve, [tf.TensorSpec((None, size, size, 3), tf.float32, name=INPUT_NAME)]


def _write_savedmodel(classifier: Classifier, path: Path) -> None:
    archive = load_keras().export.ExportArchive()
    archive.track(classifier.model)
    archive.add_endpoint("serve", *_create_endpoint(classifier))
    archive.write_out(str(path))


def _load_savedmodel(path: Path) -> PredictFunction:
    import tensorflow as tf

    model = tf.saved_model.load(str(path))
    return lambda pixels: model.signatures["serving_default"](**{INPUT_NAME: pixels})[OUTPUT_NAME]


def _write_onnx(classifier: Classifier, path: Path) -> None:
    convert_function_to_onnx(*_create_endpoint(classifier), path)


def convert_function_to_onnx(
    function: Callable[[Any], Any], signature: list[Any], path: Path
) -> None:
    import tensorflow as tf
    import tf2onnx

    tf2onnx.convert.from_function(
        tf.function(function, autograph=False),
        signature,
        custom_op_handlers={"Erfc": (_rewrite_erfc, [])},
        output_path=str(path),
    )


def _rewrite_erfc(graph: Any, node: Any, name: str, _arguments: list[Any]) -> None:
    """Replace erfc(x), which TensorFlow's GELU uses and tf2onnx lacks, with 1 - erf(x)."""
    import numpy as np

    one = graph.make_const(f"{name}_one", np.array(1, np.float32))
    erf = graph.make_node("Erf", [node.input[0]])
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def _load_onnx(path: Path) -> PredictFunction:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda pixels: session.run([OUTPUT_NAME], {INPUT_NAME: pixels})[0]


def _write_tflite(classifier: Classifier, path: Path) -> None:
    import tensorflow as tf

    # Keras's own exporter allows TensorFlow operations that mobile runtimes do not include.
    saved_model = path.with_name("intermediate-savedmodel")
    _write_savedmodel(classifier, saved_model)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved_model), ["serving_default"])
    path.write_bytes(converter.convert())


def _load_tflite(path: Path) -> PredictFunction:
    from ai_edge_litert.interpreter import Interpreter

    runner = Interpreter(str(path)).get_signature_runner()
    return lambda pixels: runner(**{INPUT_NAME: pixels})[OUTPUT_NAME]


EXPORT_FORMATS = {
    "keras": ExportFormat(".keras", "Keras", _write_keras, _load_keras, requires_suffix=True),
    "onnx": ExportFormat(
        ".onnx", "ONNX Runtime", _write_onnx, _load_onnx, ("tf2onnx", "onnxruntime")
    ),
    "tflite": ExportFormat(".tflite", "LiteRT", _write_tflite, _load_tflite, ("ai_edge_litert",)),
    "savedmodel": ExportFormat("", "TensorFlow", _write_savedmodel, _load_savedmodel),
}
