"""Saves, finds and runs a model: a plain .keras file that also contains its metadata."""

import json
import textwrap
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from results.errors import InputError
from results.files import write_atomically
from results.storage.run_directory import RunDirectory
from tuner.runtime.backend import load_keras

if TYPE_CHECKING:
    import keras

DEFAULT_RUN_DIR = Path("runs/default")
METADATA_FILE = "catdog-tune.json"  # a member of the .keras archive, which Keras ignores
# Small batches fit in a CPU's cache, and limit the cost of padding a single image.
CPU_BATCH_SIZE, LARGE_MODEL_BATCH_SIZE, GPU_BATCH_SIZE = 8, 2, 64
LARGE_MODEL_PARAMETER_COUNT = 10_000_000
LARGE_INPUT_SIZE = 256  # from this size, a batch size of 1 is fastest on a CPU


@dataclass(frozen=True)
class ModelMetadata:
    """The field names are the keys of METADATA_FILE, an export's JSON and `predict --json`."""

    name: str
    classes: tuple[str, ...]  # in the order of the model's outputs
    input_size: int


def save_model(model: keras.Model, metadata: ModelMetadata, path: Path) -> None:
    with write_atomically(path) as partial_path:
        model.save(partial_path)
        with zipfile.ZipFile(partial_path, "a") as archive:
            archive.writestr(METADATA_FILE, json.dumps(asdict(metadata)))


def read_model_metadata(path: Path) -> ModelMetadata:
    try:
        with zipfile.ZipFile(path) as archive:
            fields = json.loads(archive.read(METADATA_FILE))
        return ModelMetadata(fields["name"], tuple(fields["classes"]), fields["input_size"])
    except OSError as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror}.") from error
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise InputError(
            f"{path} is damaged, or is not a .keras file that catdog-tune saved. "
            "Use one that `catdog-tune report` or `catdog-tune export --format keras` wrote."
        ) from error


def find_model(model: str | Path | None, run_dir: str | Path) -> tuple[Path, ModelMetadata]:
    """Resolve `model`: a .keras file, a name on the run's leaderboard, or None for the champion."""
    if model is not None and Path(model).suffix.lower() == ".keras":
        return Path(model), read_model_metadata(Path(model))
    paths = RunDirectory(Path(run_dir)).list_model_paths()
    name = next(iter(paths)) if model is None else str(model)
    if name not in paths:
        raise InputError(
            f"{run_dir} has no model named {model}. "
            f"Choose from {', '.join(paths)}, or pass the path of a .keras file."
        )
    # The name in the file is stale if the model's rank has changed since it was saved.
    return paths[name], replace(read_model_metadata(paths[name]), name=name)


class Classifier:
    """Runs a saved model. The test evaluation and `predict` both use it, so that they agree."""

    def __init__(self, path: Path) -> None:
        self.metadata = read_model_metadata(path)
        keras = load_keras()
        try:
            self.model = keras.saving.load_model(path, compile=False)
        except Exception as error:  # Keras, h5py and zipfile raise unrelated exception types
            raise InputError(
                f"Keras cannot load {path}: it is damaged, or needs a newer Keras or custom "
                f"layers ({textwrap.shorten(str(error), 200)})"
            ) from error
        if keras.distribution.list_devices()[0].startswith("gpu"):
            self._batch_size = GPU_BATCH_SIZE
        elif self.metadata.input_size >= LARGE_INPUT_SIZE:
            self._batch_size = 1
        elif self.model.count_params() >= LARGE_MODEL_PARAMETER_COUNT:
            self._batch_size = LARGE_MODEL_BATCH_SIZE
        else:
            self._batch_size = CPU_BATCH_SIZE
        # A second thread uses the cores that are idle between TensorFlow's operations. On JAX,
        # predict_on_batch detaches the weights from the model, so it is not thread-safe.
        self._executor = ThreadPoolExecutor(2 if keras.backend.backend() == "tensorflow" else 1)

    def predict_probabilities(self, pixels: NDArray[Any]) -> NDArray[np.float32]:
        """Return class probabilities for uint8 `pixels` of shape (images, size, size, 3).

        An image's index in its batch can change the float32 rounding of its probabilities,
        because matrix multiplication kernels process rows in blocks. Other images cannot.
        """
        probabilities = np.empty((len(pixels), len(self.metadata.classes)), np.float32)

        def predict_batch(start: int) -> None:
            images = pixels[start : start + self._batch_size]
            # Padded to a fixed shape, so that the model is traced only once.
            batch = np.zeros((self._batch_size, *pixels.shape[1:]), np.float32)
            batch[: len(images)] = images
            outputs = self.model.predict_on_batch(batch)
            probabilities[start : start + len(images)] = outputs[: len(images)]

        batch_starts = range(0, len(pixels), self._batch_size)
        if batch_starts and self.model.predict_function is None:
            predict_batch(0)  # traces the model, which must not happen concurrently
            batch_starts = batch_starts[1:]
        list(self._executor.map(predict_batch, batch_starts))
        return probabilities
