"""The template context of the report's Leaderboard and Models sections."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import confusion_matrix

from results.html_report import model_charts
from results.html_report.images import encode_saliency_overlay, encode_thumbnail
from results.metrics import compute_predicted_labels
from results.records import ModelRecord
from results.reporting.leaderboard import format_cells, get_outcome
from results.reporting.verdict import ModelSummary
from results.storage.predictions import Predictions

# For the confusion matrix, the weakest classes and the confused pairs.
MAX_TABLE_ROWS = 10
OCCLUSION_MAP_SIZE = 4  # format 1 stored these in place of gradient maps


def build_model_context(
    summary: ModelSummary, model: ModelRecord, predictions: Predictions
) -> dict[str, Any]:
    class_metrics = summary["test"]["per_class"]
    classes = [row["class"] for row in class_metrics]
    counts = confusion_matrix(
        predictions.labels, compute_predicted_labels(predictions), labels=range(len(classes))
    )
    tested_classes = [row for row in class_metrics if row["photos"]]
    return {
        **summary,
        "cells": format_cells(summary),
        "outcome": get_outcome(summary),
        "class_metrics": class_metrics,
        "has_many_classes": len(classes) > MAX_TABLE_ROWS,
        "weakest_classes": sorted(tested_classes, key=lambda row: (row["recall"], -row["photos"]))[
            :MAX_TABLE_ROWS
        ],
        "calibration_rows": _select_calibration_rows(class_metrics),
        "confusion_table": _build_confusion_table(counts, classes),
        "has_occlusion_maps": predictions.saliency_maps.shape[-1] == OCCLUSION_MAP_SIZE,
        "confused_pairs": _find_confused_pairs(counts, classes),
        "misclassifications": _describe_misclassifications(predictions, classes),
        "charts": [
            *model_charts.plot_threshold_curves(predictions, class_metrics),
            model_charts.plot_calibration_curve(predictions),
            *model_charts.plot_learning_curves(model.history),
        ],
    }


def compute_accuracy_ticks(models: list[ModelSummary]) -> list[float]:
    """Return five evenly spaced round ticks that span every model's test accuracy interval."""
    bounds = [bound for model in models for bound in model["test"]["accuracy_interval"]]
    for step in (0.005, 0.01, 0.02, 0.05, 0.1):
        first_multiple = max(4, math.ceil(round(max(bounds) / step, 6))) - 4
        if first_multiple * step <= min(bounds):
            return [(first_multiple + index) * step for index in range(5)]
    return [0, 0.25, 0.5, 0.75, 1]


def _select_calibration_rows(class_metrics: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the predicted classes; of many, those whose confidence is most clearly wrong."""
    rows = [row for row in class_metrics if row["predicted_count"]]
    if len(class_metrics) <= MAX_TABLE_ROWS:
        return rows

    def compute_interval_excess(row: dict[str, Any]) -> tuple[float, int]:
        (low, high), confidence = row["precision_interval"], row["mean_confidence"]
        return max(0, low - confidence, confidence - high), row["predicted_count"]

    return sorted(rows, key=compute_interval_excess, reverse=True)[:MAX_TABLE_ROWS]


def _build_confusion_table(counts: NDArray[Any], classes: list[str]) -> dict[str, Any] | None:
    """Of many classes, show those of the most confused pairs, and sum the rest in one column."""
    labels, table_counts = list(range(len(classes))), counts
    if len(classes) > MAX_TABLE_ROWS:
        labels = []
        for pair in _rank_confused_pairs(counts)[: MAX_TABLE_ROWS**2]:
            new_labels = [label for label in pair if label not in labels]
            if len(labels) + len(new_labels) <= MAX_TABLE_ROWS:
                labels += new_labels
        if not labels:
            return None
        shown_counts = counts[np.ix_(labels, labels)]
        other_counts = counts[labels].sum(axis=1) - shown_counts.sum(axis=1)
        table_counts = np.column_stack([shown_counts, other_counts])
    fractions = table_counts / np.maximum(1, table_counts.sum(axis=1, keepdims=True))
    return {
        "classes": [classes[label] for label in labels],
        "counts": table_counts.tolist(),
        "fractions": fractions.tolist(),
    }


def _rank_confused_pairs(counts: NDArray[Any]) -> list[tuple[int, int]]:
    """Return the true and predicted labels of the errors in `counts`, the most frequent first."""
    error_counts = counts - np.diag(counts.diagonal())
    pairs = [(row, column) for row, column in np.argwhere(error_counts).tolist()]
    class_sizes = counts.sum(axis=1)
    return sorted(pairs, key=lambda pair: (-error_counts[pair], class_sizes[pair[0]]))


def _find_confused_pairs(counts: NDArray[Any], classes: list[str]) -> list[dict[str, Any]]:
    return [
        {
            "true_class": classes[true_label],
            "predicted_class": classes[predicted_label],
            "image_count": int(counts[true_label, predicted_label]),
            "class_size": int(counts[true_label].sum()),
        }
        for true_label, predicted_label in _rank_confused_pairs(counts)[:MAX_TABLE_ROWS]
    ]


def _describe_misclassifications(
    predictions: Predictions, classes: list[str]
) -> list[dict[str, Any]]:
    return [
        {
            "path": str(path),
            "true_class": classes[predictions.labels[index]],
            "predicted_class": classes[predictions.probabilities[index].argmax()],
            "confidence": float(predictions.probabilities[index].max()),
            "thumbnail": encode_thumbnail(pixels),
            "overlay": encode_saliency_overlay(pixels, saliency_map)
            if saliency_map.any()
            else None,
        }
        for index, path, pixels, saliency_map in zip(
            predictions.misclassified_indices,
            predictions.misclassified_paths,
            predictions.misclassified_pixels,
            predictions.saliency_maps,
            strict=True,
        )
    ]
