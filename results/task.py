"""What the labels are, and so how models are weighted, calibrated and scored.

`search_spaces.task_layers` has each task's Keras half: its loss and its output layer.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from results.calibration import (
    Calibration,
    compute_log_softmax,
    compute_prior_weights,
    fit_prior_calibration,
    fit_temperature,
)
from results.records import BALANCED_OBJECTIVE, DEFAULT_OBJECTIVE, Score

if TYPE_CHECKING:
    from results.storage.predictions import Predictions

type Array = NDArray[Any]


class Task(Protocol):
    @property
    def class_count(self) -> int: ...

    @property
    def class_priors(self) -> tuple[float, ...]:
        """Each class's fraction of the training and validation images."""

    @property
    def objective(self) -> str:
        """The name of the loss that `score_logits` computes."""

    def compute_sample_weights(self, labels: Array) -> Array:
        """Return each training example's weight in the loss, with a mean of 1."""

    def encode_labels(self, labels: Array) -> Array:
        """Return float32 regression targets of shape (examples, classes)."""

    def predict_labels(self, outputs: Array) -> Array:
        """Return the labels that logits or probabilities stand for."""

    def fit_calibration(self, logits: Array, labels: Array) -> Calibration: ...

    def score_logits(self, logits: Array, labels: Array) -> Score: ...

    def compute_test_metrics(
        self, predictions: Predictions, classes: list[str]
    ) -> dict[str, Any]: ...

    def compare_predictions(
        self, predictions: Predictions, champion: Predictions
    ) -> dict[str, Any]:
        """Return the paired test of two models on the same images."""


def create_task(class_count: int, objective: str = "", class_priors: Sequence[float] = ()) -> Task:
    """`objective` is that of an existing run, or empty for the default. Priors default to equal."""
    priors = tuple(class_priors) or (1 / class_count,) * class_count
    return MulticlassTask(class_count, objective or DEFAULT_OBJECTIVE, priors)


@dataclass(frozen=True)
class MulticlassTask:
    """Each image has exactly one class, and its label is that class's index.

    The default objective calibrates and scores at `class_priors`. BALANCED_OBJECTIVE, which older
    runs keep, counts every class equally and fits only a temperature.
    """

    class_count: int
    objective: str
    class_priors: tuple[float, ...] = field(repr=False)  # no part of a compiled model's key

    def compute_sample_weights(self, labels: Array) -> Array:
        return compute_balanced_weights(labels)

    def encode_labels(self, labels: Array) -> Array:
        return np.asarray(labels[:, None] == np.arange(self.class_count), np.float32)

    def predict_labels(self, outputs: Array) -> Array:
        return np.asarray(outputs.argmax(axis=1))

    def fit_calibration(self, logits: Array, labels: Array) -> Calibration:
        if self.objective == BALANCED_OBJECTIVE:
            return Calibration(fit_temperature(logits, labels))
        priors = np.array(self.class_priors)
        return fit_prior_calibration(logits, labels, priors, fits_class_biases=True)

    def score_logits(self, logits: Array, labels: Array) -> Score:
        """The loss is taken after calibration, or label smoothing would decide the rank.

        It has no class biases, which would overfit the images that it is measured on.
        """
        balanced_weights = compute_balanced_weights(labels)
        if self.objective == BALANCED_OBJECTIVE:
            loss_weights, accuracy_weights = balanced_weights, None
            calibration = Calibration(fit_temperature(logits, labels, loss_weights))
        else:
            priors = np.array(self.class_priors)
            loss_weights = accuracy_weights = compute_prior_weights(labels, priors)
            calibration = fit_prior_calibration(logits, labels, priors, fits_class_biases=False)
        logits = calibration.calibrate_logits(logits)
        losses = -compute_log_softmax(logits)[np.arange(len(labels)), labels]
        is_correct = self.predict_labels(logits) == labels
        return Score(
            loss=float(np.average(losses, weights=loss_weights)),
            accuracy=float(np.average(is_correct, weights=accuracy_weights)),
            balanced_accuracy=float(np.average(is_correct, weights=balanced_weights)),
            image_count=len(labels),
            objective=self.objective,
        )

    def compute_test_metrics(self, predictions: Predictions, classes: list[str]) -> dict[str, Any]:
        from results import metrics  # workers need no scikit-learn

        return metrics.compute_test_metrics(predictions, classes)

    def compare_predictions(
        self, predictions: Predictions, champion: Predictions
    ) -> dict[str, Any]:
        from results import metrics

        return metrics.compare_predictions(predictions, champion)


def compute_balanced_weights(labels: Array) -> Array:
    """Return sample weights with a mean of 1, under which each present class counts equally."""
    counts = np.bincount(labels)
    return np.asarray(len(labels) / (np.count_nonzero(counts) * counts[labels]))
