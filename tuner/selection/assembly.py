"""Builds the model that users get, in a worker: stock layers from pixels to probabilities."""

import math
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers
from numpy.typing import NDArray

from results.records import Config
from results.task import Task
from search_spaces.inputs import FeatureInput
from search_spaces.source import SpaceSource
from search_spaces.task_layers import create_task_layers
from tuner.inference.saved_model import ModelMetadata, save_model
from tuner.runtime import cache
from tuner.training.batching import predict_in_batches
from tuner.training.checkpoints import name_variables, restore_checkpoint
from tuner.training.job import Examples

BATCH_SIZE = 20


@dataclass(frozen=True)
class AssemblyRequest:
    metadata: ModelMetadata
    source: SpaceSource
    config: Config
    checkpoint: bytes
    calibration: Examples  # in the form of the network's input
    # Test-time augmentation averages the logits with those of a resized or flipped view.
    second_view_size: int | None = None
    flips_second_view: bool = False
    flipped_calibration: Examples | None = None  # if present, it decides whether to flip
    calibration_logits: NDArray[Any] | None = None  # out-of-fold, if it trained on `calibration`

    @property
    def cache_entries(self) -> tuple[str, ...]:
        flipped = self.flipped_calibration.entries if self.flipped_calibration else ()
        return self.calibration.entries + flipped


@dataclass(frozen=True)
class EnsembleRequest:
    metadata: ModelMetadata
    task: Task
    member_entries: tuple[str, ...]  # cached .keras files
    calibration: Examples  # pixels


@dataclass(frozen=True)
class AssembledModel:
    content: bytes  # the .keras file
    parameter_count: int


def assemble_model(request: AssemblyRequest) -> AssembledModel:
    space, config, size = request.source.load_space(), request.config, request.metadata.input_size
    second_size, flips = request.second_view_size or size, request.flips_second_view
    network = space.build_network(config, size if second_size == size else None)
    restore_checkpoint(request.checkpoint, name_variables(network))
    network.compiled = False  # so that a user's optimizer and loss are not saved

    logits = request.calibration_logits
    if logits is None and isinstance(space.get_input(config), FeatureInput):
        # From the cached features, so that the backbone need not run again.
        logits = _predict_logits(network, request.calibration)
        if request.flipped_calibration:
            flipped_logits = _predict_logits(network, request.flipped_calibration)
            labels = request.calibration.labels
            if flips := is_flip_invariant(space.task, logits, flipped_logits, labels):
                logits = (logits + flipped_logits) / 2
    member = _add_second_view(
        space.build_inference_model(config, network), size, second_size, flips
    )
    return _calibrate_and_save([member], request.metadata, space.task, request.calibration, logits)


def assemble_ensemble(request: EnsembleRequest) -> AssembledModel:
    models = [keras.saving.load_model(cache.get_entry_path(e)) for e in request.member_entries]
    members = [model.get_layer("member_0") for model in models]
    return _calibrate_and_save(members, request.metadata, request.task, request.calibration)


def is_flip_invariant(
    task: Task, logits: NDArray[Any], flipped_logits: NDArray[Any], labels: NDArray[Any]
) -> bool:
    """Each class must show it, since one left arrow among fifty classes is lost in a total."""
    is_correct = task.predict_labels(logits) == labels
    is_correct_flipped = task.predict_labels(flipped_logits) == labels
    lost_count = np.sum(is_correct & ~is_correct_flipped)
    gained_count = np.sum(~is_correct & is_correct_flipped)
    is_worse = lost_count - gained_count > 2 * math.sqrt(lost_count + gained_count)  # McNemar
    correct_counts, still_correct_counts = (
        np.bincount(labels[mask], minlength=task.class_count)
        for mask in (is_correct, is_correct & is_correct_flipped)
    )
    return not is_worse and bool(np.all(2 * still_correct_counts > correct_counts))


def _add_second_view(model: keras.Model, size: int, second_size: int, flips: bool) -> keras.Model:
    """The input size suits loosely framed images, and the training size uniformly framed ones."""
    view = pixels = keras.Input((size, size, 3))
    if second_size != size:
        view = layers.Resizing(second_size, second_size)(view)
    if flips:
        view = keras.ops.flip(view, axis=2)
    if view is pixels:
        return model
    return keras.Model(pixels, layers.Average()([model(pixels), model(view)]))


def _calibrate_and_save(
    members: list[keras.Model],
    metadata: ModelMetadata,
    task: Task,
    calibration: Examples,
    calibration_logits: NDArray[Any] | None = None,
) -> AssembledModel:
    pixels = keras.Input((metadata.input_size, metadata.input_size, 3), name="pixels")
    member_logits = []
    for index, member in enumerate(members):
        member.name, size = f"member_{index}", member.input_shape[1]
        resized = pixels if size == metadata.input_size else layers.Resizing(size, size)(pixels)
        member_logits.append(member(resized))
    logits = layers.Average()(member_logits) if len(members) > 1 else member_logits[0]

    if calibration_logits is None:
        calibration_logits = _predict_logits(keras.Model(pixels, logits), calibration)
    fitted = task.fit_calibration(calibration_logits, calibration.labels)
    model = keras.Model(pixels, create_task_layers(task).apply_output_layers(logits, fitted))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.keras")
        save_model(model, metadata, path)
        return AssembledModel(path.read_bytes(), model.count_params())


def _predict_logits(model: keras.Model, examples: Examples) -> Any:
    return predict_in_batches(
        lambda batch: model.predict_on_batch(batch.astype(np.float32)),
        examples.rows.map_rows(),
        BATCH_SIZE,
    )
