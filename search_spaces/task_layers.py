"""The Keras half of each `Task`: its loss, its training metric and its output layers."""

from dataclasses import dataclass
from typing import Any, Protocol

import keras
import numpy as np
from keras import layers, ops

from results.calibration import Calibration
from results.task import MulticlassTask, Task

type Tensor = Any


class TaskLayers(Protocol):
    def compute_loss(self, labels: Tensor, logits: Tensor, label_smoothing: float = 0) -> Tensor:
        """Return the loss of each example."""

    def compute_accuracy(self, labels: Tensor, logits: Tensor) -> Tensor: ...

    def apply_output_layers(self, logits: Tensor, calibration: Calibration) -> Tensor:
        """Return calibrated probabilities, computed by stock layers."""


@dataclass(frozen=True)
class MulticlassLayers:
    class_count: int

    def compute_loss(self, labels: Tensor, logits: Tensor, label_smoothing: float = 0) -> Tensor:
        return keras.losses.categorical_crossentropy(
            ops.one_hot(labels, self.class_count),
            logits,
            from_logits=True,
            label_smoothing=label_smoothing,
        )

    def compute_accuracy(self, labels: Tensor, logits: Tensor) -> Tensor:
        return ops.mean(ops.cast(ops.equal(ops.argmax(logits, axis=-1), labels), "float32"))

    def apply_output_layers(self, logits: Tensor, calibration: Calibration) -> Tensor:
        scale, offsets = 1 / calibration.temperature, np.asarray(calibration.offsets).tolist()
        calibrated = layers.Rescaling(scale, offsets, name="calibration")(logits)
        return layers.Softmax(name="probabilities")(calibrated)


_LAYERS_BY_TASK: dict[type, type[MulticlassLayers]] = {MulticlassTask: MulticlassLayers}


def create_task_layers(task: Task) -> TaskLayers:
    return _LAYERS_BY_TASK[type(task)](task.class_count)
