"""Compares a model with the class priors alone, on the test split."""

from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from results.calibration import compute_prior_weights, reweight_probabilities
from results.metrics import SIGNIFICANCE_LEVEL

MIN_PROBABILITY = 1e-7  # float32 rounds smaller ones to zero beside a probability of 1


def summarize_majority_class(
    labels: NDArray[Any], priors: NDArray[Any], classes: list[str]
) -> dict[str, Any]:
    """Return the `baseline` object: the test scores of always predicting the largest class."""
    is_correct = labels == priors.argmax()
    return {
        "class": classes[priors.argmax()],
        "accuracy": float(is_correct.mean()),
        "balanced_accuracy": float(is_correct.any() / len(np.unique(labels))),
    }


def compare_with_priors(
    probabilities: NDArray[Any], labels: NDArray[Any], priors: NDArray[Any]
) -> dict[str, Any]:
    """Return a model's `versus_baseline` object: a one-sided paired z-test of the cross-entropy.

    The images are weighted to `priors`, and classes without images are left out. No constant
    prediction can then beat the priors, even if the test split has other class frequencies.
    """
    is_present = np.bincount(labels, minlength=len(priors)) > 0
    probabilities = reweight_probabilities(np.maximum(probabilities, MIN_PROBABILITY), is_present)
    losses = -np.log(probabilities[np.arange(len(labels)), labels], dtype=float)
    prior_losses = -np.log(priors[labels] / priors[is_present].sum())
    weights = compute_prior_weights(labels, priors)
    gains = weights * (prior_losses - losses)
    # The variance is that of the null hypothesis, so two or three equal gains prove nothing. The
    # floor keeps rounding errors from counting as gains.
    p_value = NormalDist().cdf(-gains.sum() / max(float(np.linalg.norm(gains)), 1e-3))
    return {
        "beats_baseline": p_value < SIGNIFICANCE_LEVEL,
        "loss": float(np.average(losses, weights=weights)),
        "baseline_loss": float(np.average(prior_losses, weights=weights)),
        "p_value": p_value,
    }
