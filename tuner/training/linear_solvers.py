"""Ridge and logistic regression on frozen features, in the features' principal components.

One eigendecomposition serves both solvers, every L2 penalty and ridge's leave-one-out errors.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from results.calibration import compute_log_softmax
from tuner.runtime.row_cache import CachedRows

type Array = NDArray[Any]

# Up to this many images or features the solution is exact. Beyond both, it lies in the span of
# this many images, which keeps the time linear in the image count.
MAX_COMPONENTS = 3000
CHUNK_SIZE = 2000
MIN_RELATIVE_EIGENVALUE = 1e-6
MIN_RELATIVE_STD = 0.01  # or a nearly constant feature would amplify rounding errors
RIDGE_PENALTIES = np.geomspace(1e-3, 10, 13)  # for features with a mean squared norm of 1
MAX_ITERATIONS = 100
FOLD_COUNT = 5


@dataclass(frozen=True)
class Components:
    """The training features as `coordinates` = (features - `mean`) @ `basis`."""

    mean: Array
    basis: Array
    coordinates: Array  # (images, components), with orthogonal columns
    eigenvalues: Array  # the columns' squared norms

    @property
    def byte_count(self) -> int:
        return self.basis.nbytes + self.coordinates.nbytes


@dataclass(frozen=True)
class LinearModel:
    kernel: Array
    bias: Array

    def compute_logits(self, inputs: Array) -> Array:
        return np.asarray(inputs @ self.kernel + self.bias)

    def convert_to_feature_space(self, components: Components) -> LinearModel:
        kernel = components.basis @ self.kernel
        return LinearModel(kernel, self.bias - components.mean @ kernel)


def read_feature_chunks(blocks: Sequence[CachedRows]) -> Iterator[Array]:
    for start in range(0, len(blocks[0]), CHUNK_SIZE):
        yield np.hstack([block[start : start + CHUNK_SIZE].read_array() for block in blocks])


def compute_components(blocks: Sequence[CachedRows]) -> Components:
    """Standardize each feature, give each block the same total variance, and decompose."""
    image_count = len(blocks[0])
    anchor_rows = np.linspace(0, image_count - 1, min(image_count, MAX_COMPONENTS)).astype(int)
    anchor_blocks = [block[anchor_rows].read_array() for block in blocks]
    scale = np.concatenate([_compute_scale(each, len(blocks)) for each in anchor_blocks])
    mean = sum(chunk.sum(0, np.float64) for chunk in read_feature_chunks(blocks)) / image_count
    mean = np.asarray(mean, np.float32)
    if len(mean) <= len(anchor_rows):
        basis = np.diag(scale)
    else:
        anchors = (np.hstack(anchor_blocks) - mean) * scale
        eigenvalues, eigenvectors = _decompose(anchors @ anchors.T)
        basis = scale[:, None] * (anchors.T @ (eigenvectors / np.sqrt(eigenvalues)))
        if image_count == len(anchor_rows):
            return Components(mean, basis, eigenvectors * np.sqrt(eigenvalues), eigenvalues)
    coordinates = np.empty((image_count, basis.shape[1]), np.float32)
    chunks = np.split(coordinates, range(CHUNK_SIZE, image_count, CHUNK_SIZE))
    for chunk, features in zip(chunks, read_feature_chunks(blocks), strict=True):
        chunk[:] = (features - mean) @ basis
    eigenvalues, rotation = _decompose(coordinates.T @ coordinates)
    for chunk in chunks:  # in place, as this is the one array that grows with the image count
        chunk[:, : len(eigenvalues)] = chunk @ rotation
    return Components(mean, basis @ rotation, coordinates[:, : len(eigenvalues)], eigenvalues)


def fit_ridge(components: Components, targets: Array, penalty: float) -> tuple[LinearModel, Array]:
    """Return the model, and each image's output from a model that was fitted without it."""
    coordinates, shrinkage = components.coordinates, 1 / (components.eigenvalues + penalty)
    bias = targets.mean(axis=0)
    model = LinearModel(shrinkage[:, None] * (coordinates.T @ (targets - bias)), bias)
    leverages = 1 / len(targets) + np.einsum("ij,ij,j->i", coordinates, coordinates, shrinkage)
    residuals = targets - model.compute_logits(coordinates)
    return model, targets - residuals / np.maximum(1 - leverages, 1e-6)[:, None]


def select_ridge_penalty(components: Components, targets: Array) -> float:
    """Return the penalty with the least leave-one-out squared error."""

    def compute_error(penalty: float) -> float:
        return float(np.square(fit_ridge(components, targets, penalty)[1] - targets).sum())

    return min(RIDGE_PENALTIES.tolist(), key=compute_error)


def fit_logistic(inputs: Array, targets: Array, penalty: float) -> LinearModel:
    """Minimize the summed cross-entropy plus `penalty` / 2 times the squared kernel, by L-BFGS."""
    from scipy.optimize import minimize

    design = np.column_stack([inputs, np.ones(len(inputs), np.float32)])
    # A diagonal preconditioner, from a typical curvature of the cross-entropy.
    scale = 1 / np.sqrt(0.02 * np.einsum("ij,ij->j", design, design) + penalty)[:, None]
    shape = design.shape[1], targets.shape[1]

    def compute_loss(parameters: Array) -> tuple[float, Array]:
        weights = scale * parameters.reshape(shape).astype(np.float32)
        log_probabilities = compute_log_softmax(design @ weights)
        loss = penalty / 2 * np.square(weights[:-1]).sum(dtype=np.float64)
        loss -= (targets * log_probabilities).sum(dtype=np.float64)
        gradient = design.T @ (np.exp(log_probabilities) - targets)
        gradient[:-1] += penalty * weights[:-1]
        return float(loss), (scale * gradient).astype(np.float64).ravel()

    options = {"maxiter": MAX_ITERATIONS, "maxcor": 5, "ftol": 1e-5}
    result = minimize(
        compute_loss, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", options=options
    )
    weights = scale * result.x.reshape(shape).astype(np.float32)
    return LinearModel(weights[:-1], weights[-1])


def cross_validate_logistic(inputs: Array, targets: Array, penalty: float) -> Array:
    """Return each image's logits from the stratified fold that did not train on it."""
    folds = np.empty(len(targets), int)
    folds[np.argsort(targets.argmax(axis=1), kind="stable")] = np.arange(len(targets)) % FOLD_COUNT
    logits = np.empty_like(targets)
    for is_held_out in (folds == fold for fold in np.unique(folds)):
        model = fit_logistic(inputs[~is_held_out], targets[~is_held_out], penalty)
        logits[is_held_out] = model.compute_logits(inputs[is_held_out])
    return logits


def _compute_scale(block: Array, block_count: int) -> Array:
    std = block.std(axis=0)
    floored_std = np.maximum(std, MIN_RELATIVE_STD * std.mean() + 1e-6)
    return np.asarray(1 / (floored_std * np.sqrt(len(std) * block_count)), np.float32)


def _decompose(gram: Array) -> tuple[Array, Array]:
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    is_kept = eigenvalues > max(1e-9, MIN_RELATIVE_EIGENVALUE * eigenvalues[-1])
    return eigenvalues[is_kept], eigenvectors[:, is_kept]
