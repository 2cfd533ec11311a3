"""Classification metrics on the test split, and paired significance tests between models."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest
from sklearn import metrics

from results.storage.predictions import Predictions

SIGNIFICANCE_LEVEL = 0.05
# Above this ratio of the largest class to the smallest, balanced accuracy is tested too.
MAX_IMBALANCE_RATIO = 1.2
PERMUTATION_COUNT = 20_000
MIN_TOP_5_CLASS_COUNT = 10


def compute_predicted_labels(predictions: Predictions) -> NDArray[Any]:
    return np.asarray(predictions.probabilities.argmax(axis=1))


def compute_correct_mask(predictions: Predictions) -> NDArray[Any]:
    return np.asarray(compute_predicted_labels(predictions) == predictions.labels)


def compute_accuracy_interval(accuracy: float, image_count: int) -> list[float]:
    """Return the 95% Wilson interval, which stays valid near 100% and for a small `image_count`."""
    low, high = binomtest(round(accuracy * image_count), image_count).proportion_ci(method="wilson")
    return [float(low), float(high)]


def compute_test_metrics(predictions: Predictions, classes: list[str]) -> dict[str, Any]:
    """Return a model's `test` object in `report --json`: scikit-learn's macro averages."""
    labels, predicted_labels = predictions.labels, compute_predicted_labels(predictions)
    with warnings.catch_warnings():
        # scikit-learn warns of a class with no images or no predictions. The report notes both.
        warnings.simplefilter("ignore", UserWarning)
        balanced_accuracy = metrics.balanced_accuracy_score(labels, predicted_labels)
        precision, recall, f1, _ = metrics.precision_recall_fscore_support(
            labels, predicted_labels, average="macro"
        )
    accuracy = metrics.accuracy_score(labels, predicted_labels)
    return {
        "photos": len(labels),
        "mistakes": int((labels != predicted_labels).sum()),
        "accuracy": accuracy,
        "accuracy_interval": compute_accuracy_interval(accuracy, len(labels)),
        "top_5_accuracy": _compute_top_5_accuracy(predictions),
        "balanced_accuracy": balanced_accuracy,
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "roc_auc": _compute_roc_auc(predictions),
        "per_class": _compute_class_metrics(predictions, classes),
    }


def _compute_top_5_accuracy(predictions: Predictions) -> float | None:
    if predictions.probabilities.shape[1] < MIN_TOP_5_CLASS_COUNT:
        return None
    top_labels = np.argsort(-predictions.probabilities, axis=1, kind="stable")[:, :5]
    return float((top_labels == predictions.labels[:, None]).any(axis=1).mean())


def _compute_roc_auc(predictions: Predictions) -> float | None:
    """Return the one-vs-rest macro average over the classes that have images."""
    labels, probabilities = predictions.labels, predictions.probabilities
    present_labels = np.unique(labels)
    if len(present_labels) < 2:
        return None
    if probabilities.shape[1] == 2:
        return float(metrics.roc_auc_score(labels, probabilities[:, 1]))
    one_hot_labels = labels[:, None] == present_labels
    return float(metrics.roc_auc_score(one_hot_labels, probabilities[:, present_labels]))


def _compute_class_metrics(predictions: Predictions, classes: list[str]) -> list[dict[str, Any]]:
    """Return the metrics of each class. A metric whose denominator is zero is None."""
    predicted_labels = compute_predicted_labels(predictions)
    confidences = predictions.probabilities.max(axis=1)
    columns = metrics.precision_recall_fscore_support(
        predictions.labels,
        predicted_labels,
        labels=range(len(classes)),
        average=None,
        zero_division=np.nan,
    )
    return [
        {
            "class": classes[label],
            "photos": int(support),
            "precision": None if np.isnan(precision) else float(precision),
            "recall": None if np.isnan(recall) else float(recall),
            "f1": None if np.isnan(f1) else float(f1),
            **_summarize_class_calibration(confidences[predicted_labels == label], precision),
        }
        for label, (precision, recall, f1, support) in enumerate(zip(*columns, strict=True))
    ]


def _summarize_class_calibration(confidences: NDArray[Any], precision: float) -> dict[str, Any]:
    """`confidences` are of the images given one label. If calibrated, they average `precision`."""
    count = len(confidences)
    return {
        "predicted_count": count,
        "mean_confidence": float(confidences.mean()) if count else None,
        "precision_interval": compute_accuracy_interval(precision, count) if count else None,
    }


def compare_predictions(
    predictions: Predictions, champion_predictions: Predictions
) -> dict[str, Any]:
    """Return a model's `versus_champion` object. Both must have the same images in each row.

    The paired tests use only discordant images: those that exactly one model classifies correctly.
    """
    labels = predictions.labels
    class_sizes = np.bincount(labels)
    is_correct = compute_correct_mask(predictions)
    is_champion_correct = compute_correct_mask(champion_predictions)
    class_wins, class_losses = (
        np.bincount(labels[mask], minlength=len(class_sizes))[class_sizes > 0]
        for mask in (is_correct & ~is_champion_correct, ~is_correct & is_champion_correct)
    )
    class_sizes = class_sizes[class_sizes > 0]
    win_count, loss_count = int(class_wins.sum()), int(class_losses.sum())
    difference = (win_count - loss_count) / len(labels)
    balanced_difference = float(np.mean((class_wins - class_losses) / class_sizes))

    # The exact McNemar test.
    discordant_count = win_count + loss_count
    p_value = float(binomtest(win_count, discordant_count).pvalue) if discordant_count else 1.0
    # Equal accuracy can hide a low recall on a minority class, so a tie must pass both tests.
    is_imbalanced = class_sizes.max() > MAX_IMBALANCE_RATIO * class_sizes.min()
    balanced_p_value = p_value
    if is_imbalanced:
        balanced_p_value = _compute_balanced_p_value(class_wins, class_losses, class_sizes)

    is_tie = min(p_value, balanced_p_value) >= SIGNIFICANCE_LEVEL
    if is_tie:
        outcome = "tie"
    elif is_imbalanced and difference * balanced_difference < 0:
        outcome = "mixed"
    else:
        outcome = "better" if (difference or balanced_difference) > 0 else "worse"
    return {
        "outcome": outcome,
        "tie": is_tie,
        "difference": difference,
        "p_value": p_value,
        "balanced_difference": balanced_difference,
        "balanced_p_value": balanced_p_value,
        "only_this_right": win_count,
        "only_champion_right": loss_count,
    }


def _compute_balanced_p_value(
    class_wins: NDArray[Any], class_losses: NDArray[Any], class_sizes: NDArray[Any]
) -> float:
    """Return the p-value of a paired permutation test of the difference in balanced accuracy."""
    discordant_counts = class_wins + class_losses
    shape = (PERMUTATION_COUNT, len(class_sizes))
    null_wins = np.random.default_rng(0).binomial(discordant_counts, 0.5, shape)
    null_statistics = np.abs(((2 * null_wins - discordant_counts) / class_sizes).sum(axis=1))
    statistic = abs(((class_wins - class_losses) / class_sizes).sum())
    return float((np.sum(null_statistics >= statistic - 1e-12) + 1) / (PERMUTATION_COUNT + 1))
