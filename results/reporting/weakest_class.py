"""Finds the class with the lowest recall, and what balanced labelling would do for a rare one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from results.calibration import reweight_probabilities
from results.formatting import format_count, format_percent
from results.storage.predictions import Predictions

MAX_RARE_PRIOR_RATIO = 0.5  # of the largest class's prior
MAX_MISSED_RECALL = 0.5


def find_weakest_class(class_metrics: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the row with the lowest recall. Among equals, more images are stronger evidence."""
    tested_rows = [row for row in class_metrics if row["photos"]]
    return min(tested_rows, key=lambda row: (row["recall"], -row["photos"]))


def format_weakest_class(test: dict[str, Any]) -> list[str]:
    if not test["mistakes"]:
        return []
    row = find_weakest_class(test["per_class"])
    found_count = round(row["recall"] * row["photos"])
    return [
        f"The weakest class is {row['class']}, with a recall of {format_percent(row['recall'], 1)} "
        f"({found_count:,} of {format_count(row['photos'], 'test image')})."
    ]


def format_balanced_alternative(
    predictions: Predictions, class_metrics: list[dict[str, Any]], priors: NDArray[Any]
) -> list[str]:
    """Describe `--balanced` if a rare class is mostly missed. `predictions` are at `priors`."""
    missed_rows = [
        row
        for row, prior in zip(class_metrics, priors, strict=True)
        if row["photos"]
        and row["recall"] <= MAX_MISSED_RECALL
        and prior <= MAX_RARE_PRIOR_RATIO * priors.max()
    ]
    if not missed_rows:
        return []
    row = find_weakest_class(missed_rows)
    label, labels = class_metrics.index(row), predictions.labels
    balanced_labels = reweight_probabilities(predictions.probabilities, 1 / priors).argmax(axis=1)
    found_count = int(np.sum(balanced_labels[labels == label] == label))
    false_count = int(np.sum(balanced_labels[labels != label] == label))
    return [
        f"The rare class {row['class']} is mostly missed. `report --balanced`, in which every "
        f"class counts equally, would find {found_count:,} of its "
        f"{format_count(row['photos'], 'test image')} and give its label to "
        f"{format_count(false_count, 'other')}, for an accuracy of "
        f"{format_percent(float(np.mean(balanced_labels == labels)))}."
    ]
