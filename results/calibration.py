"""Fits the affine map from a model's logits to calibrated logits, on held-out images."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

MIN_TEMPERATURE, MAX_TEMPERATURE = 1e-3, 1e3
TEMPERATURE_GRID = np.geomspace(1 / 8, 8, 61)  # of the balanced_cross_entropy objective
# Gaussian penalties. The weight of the log prior is near 1 for a model that trained with equal
# class weights, near 0 for one that trained without, and often negative for ridge regression.
PRIOR_WEIGHT_MEAN, PRIOR_WEIGHT_STD = 0.5, 3.0
CLASS_BIAS_STD = 0.3
MAX_NEWTON_STEPS, MAX_STEP_HALVINGS = 40, 20
LOSS_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Calibration:
    temperature: float
    offsets: float | tuple[float, ...] = 0.0  # one for each class, added after the temperature

    def calibrate_logits(self, logits: Array) -> Array:
        return np.asarray(logits / self.temperature + np.asarray(self.offsets, np.float32))


def compute_log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


def compute_class_priors(dataset_summary: dict[str, Any]) -> tuple[float, ...]:
    """Return each class's fraction of the training and validation images.

    A class with none counts as one image, so that its log prior is finite.
    """
    train, validation = (dataset_summary["splits"][name] for name in ("train", "validation"))
    sizes = np.maximum(1, [train[name] + validation[name] for name in dataset_summary["classes"]])
    return tuple((sizes / sizes.sum()).tolist())


def compute_prior_weights(labels: Array, priors: Array) -> Array:
    """Return sample weights with a mean of 1, under which each present class has its prior."""
    weights = priors[labels] / np.bincount(labels)[labels]
    return np.asarray(weights / weights.mean())


def reweight_probabilities(probabilities: Array, class_factors: Array) -> Array:
    """Return the probabilities that hold if each class's prior is multiplied by its factor."""
    products = probabilities * class_factors
    return np.asarray(products / products.sum(axis=1, keepdims=True), np.float32)


def fit_temperature(logits: Array, labels: Array, weights: Array | None = None) -> float:
    """Return the divisor of `logits` in TEMPERATURE_GRID that minimizes the cross-entropy."""
    smoothing = _compute_label_smoothing(len(labels))

    def compute_loss(temperature: float) -> float:
        log_probabilities = compute_log_softmax(logits / temperature)
        of_label = log_probabilities[np.arange(len(labels)), labels]
        likelihoods = (1 - smoothing) * of_label + smoothing * log_probabilities.mean(axis=1)
        return -float(np.average(likelihoods, weights=weights))

    return float(min(TEMPERATURE_GRID, key=compute_loss))


def fit_prior_calibration(
    logits: Array, labels: Array, priors: Array, *, fits_class_biases: bool
) -> Calibration:
    """Fit `logits / temperature + prior_weight * log(priors) + class_biases`.

    The images are weighted to `priors`. The softmax of the fit covers only the classes in `labels`,
    since a class's absence from a split is no evidence that it is rare. Its bias stays 0.
    """
    classes = np.unique(labels)
    if len(classes) < 2:  # no evidence about any parameter
        return Calibration(1.0)
    log_priors = np.log(priors) - np.log(priors).mean()
    basis, stds = log_priors[:, None], np.array([PRIOR_WEIGHT_STD])
    if fits_class_biases:
        basis = np.column_stack([basis, np.arange(len(priors))[:, None] == classes])
        stds = np.append(stds, np.full(len(classes), CLASS_BIAS_STD))
    means = np.pad([PRIOR_WEIGHT_MEAN], (0, len(stds) - 1))
    loss = _CalibrationLoss(
        logits.take(classes, axis=1),
        np.searchsorted(classes, labels),
        compute_prior_weights(labels, priors),
        basis[classes],
        means,
        stds,
    )
    parameters = _minimize_loss(loss)
    return Calibration(float(1 / parameters[0]), tuple((basis @ parameters[1:]).tolist()))


def _compute_label_smoothing(image_count: int) -> float:
    """Smooth the targets by one unseen error, as in Platt scaling.

    Otherwise a few images that are all classified correctly would drive the temperature to zero.
    """
    return 1 / (image_count + 2)


class _CalibrationLoss:
    """The penalized cross-entropy of `parameters[0] * logits + basis @ parameters[1:]`: convex."""

    def __init__(
        self, logits: Array, labels: Array, weights: Array, basis: Array, means: Array, stds: Array
    ) -> None:
        self._logits = np.asarray(logits - logits.mean(axis=1, keepdims=True), np.float32)
        self._weights, self._basis = weights / weights.sum(), basis
        scale = 1 / np.clip(self._logits.std(), MIN_TEMPERATURE, MAX_TEMPERATURE)
        self.initial_parameters = np.append(scale, means)
        # The penalties are divided by the effective sample size. The scale's is negligible: it
        # only keeps the Hessian invertible for constant logits.
        self._precisions = np.append(1e-9 / scale**2, np.square(self._weights).sum() / stds**2)
        # The loss depends on the smoothed targets only through these sums.
        smoothing = _compute_label_smoothing(len(labels))
        of_label = self._logits[np.arange(len(labels)), labels]
        class_targets = (1 - smoothing) * np.bincount(labels, self._weights) + smoothing / len(
            basis
        )
        self._targets = np.append((1 - smoothing) * self._weights @ of_label, class_targets @ basis)

    def compute_value(self, parameters: Array) -> tuple[float, Array]:
        """Return the loss and the probabilities. One array is updated in place, for speed."""
        values = self._logits * np.float32(parameters[0])
        values += (self._basis @ parameters[1:]).astype(np.float32)
        maxima = values.max(axis=1, keepdims=True)
        values -= maxima
        sums = np.exp(values, out=values).sum(axis=1, keepdims=True)
        values /= sums
        log_normalizers = (maxima + np.log(sums, dtype=float))[:, 0]
        penalty = self._precisions @ np.square(parameters - self.initial_parameters) / 2
        return float(self._weights @ log_normalizers - self._targets @ parameters + penalty), values

    def compute_derivatives(self, parameters: Array, probabilities: Array) -> tuple[Array, Array]:
        """Return the gradient and the Hessian."""
        weights, basis = self._weights.astype(np.float32), self._basis
        products = probabilities * self._logits
        expected = np.column_stack([products.sum(axis=1), probabilities @ basis.astype(np.float32)])
        hessian = np.diag(self._precisions) - (expected.T * self._weights) @ expected
        hessian[0, 0] += self._weights @ np.einsum("ij,ij->i", products, self._logits)
        hessian[0, 1:] += weights @ products @ basis
        hessian[1:, 0] = hessian[0, 1:]
        hessian[1:, 1:] += (basis.T * (weights @ probabilities)) @ basis
        penalty_gradient = self._precisions * (parameters - self.initial_parameters)
        return self._weights @ expected - self._targets + penalty_gradient, hessian


def _minimize_loss(loss: _CalibrationLoss) -> Array:
    """Run Newton's method with backtracking, keeping the temperature within its bounds."""
    parameters = loss.initial_parameters
    value, probabilities = loss.compute_value(parameters)
    for _ in range(MAX_NEWTON_STEPS):
        gradient, hessian = loss.compute_derivatives(parameters, probabilities)
        scale = parameters[0] - np.linalg.solve(hessian, gradient)[0]
        scale_step = np.clip(scale, 1 / MAX_TEMPERATURE, 1 / MIN_TEMPERATURE) - parameters[0]
        other_steps = np.linalg.solve(hessian[1:, 1:], -gradient[1:] - hessian[1:, 0] * scale_step)
        step = np.append(scale_step, other_steps)
        if -gradient @ step < LOSS_TOLERANCE:
            break
        for _ in range(MAX_STEP_HALVINGS):
            next_value, probabilities = loss.compute_value(parameters + step)
            if next_value < value:
                break
            step /= 2
        else:
            break
        parameters, value = parameters + step, next_value
    return np.asarray(parameters)
