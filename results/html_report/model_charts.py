"""One model's charts: learning curves, and its performance on the test split."""

from typing import Any

import numpy as np
from sklearn.metrics import precision_recall_curve, roc_curve

from results.formatting import format_count, format_percent
from results.html_report.charts import (
    BLUE,
    COLOURS,
    GREY,
    Chart,
    create_axes,
    render_chart,
    set_integer_ticks,
    set_percent_ticks,
)
from results.metrics import compute_accuracy_interval, compute_correct_mask
from results.records import Epoch
from results.storage.predictions import Predictions

WEAKEST_CLASS_COUNT = 4  # plotted if there are more classes than COLOURS
MIN_CURVE_IMAGE_COUNT = 10  # test images of a class
HIGH_CONFIDENCE = 0.9
ZOOM_CAPTION = " Zoomed in on the corner."


def plot_learning_curves(history: list[Epoch]) -> list[Chart]:
    if not history:
        return []
    training = {epoch.number: epoch for epoch in history}
    validation = {epoch.number: epoch.validation for epoch in history if epoch.validation}
    legend = [("training", GREY)]
    if validation:
        legend.append(
            (format_count(validation[max(validation)].image_count, "held-out image"), BLUE)
        )
    charts = []
    for metric, caption in (
        ("accuracy", "Augmentation and dropout can lower the training accuracy."),
        ("loss", "A held-out loss that rises while the training loss falls indicates overfitting."),
    ):
        axes = create_axes("Epoch", metric.capitalize())
        for records, colour in ((training, GREY), (validation, BLUE)):
            values = [getattr(record, metric) for record in records.values()]
            marker = "o" if len(values) <= 15 else ""
            axes.plot(list(records), values, color=colour, marker=marker, clip_on=False)
        set_integer_ticks(axes.xaxis)
        if metric == "accuracy":
            set_percent_ticks(axes.yaxis)
            axes.set_ylim(max(0, axes.get_ylim()[0]), min(1, axes.get_ylim()[1]))
        charts.append(render_chart(axes, f"{metric.capitalize()} during training", caption, legend))
    return charts


def plot_threshold_curves(
    predictions: Predictions, class_metrics: list[dict[str, Any]]
) -> list[Chart]:
    """Plot the one-vs-rest precision-recall and ROC curves."""
    tested_labels = [int(label) for label in np.unique(predictions.labels)]
    if len(tested_labels) < 2:
        return []
    labels = [
        each for each in tested_labels if class_metrics[each]["photos"] >= MIN_CURVE_IMAGE_COUNT
    ]
    omitted_count = len(tested_labels) - len(labels)
    one_hot_labels = predictions.labels[:, None] == np.arange(len(class_metrics))
    probabilities = predictions.probabilities
    curves, caption = [], "Each class against the rest." if labels else "All classes pooled."
    if omitted_count or len(labels) > len(COLOURS):
        curves.append(("micro-average", GREY, one_hot_labels.ravel(), probabilities.ravel()))
    if len(labels) > len(COLOURS):
        labels = sorted(labels, key=lambda label: class_metrics[label]["f1"])[:WEAKEST_CLASS_COUNT]
        caption = f"The {WEAKEST_CLASS_COUNT} weakest classes, each against the rest."
    if omitted_count:
        caption += (
            f" No curve is drawn for the {format_count(omitted_count, 'class', 'classes')} with "
            f"fewer than {MIN_CURVE_IMAGE_COUNT} test images."
        )
    curves += [
        (class_metrics[label]["class"], colour, one_hot_labels[:, label], probabilities[:, label])
        for label, colour in zip(labels, COLOURS, strict=False)
    ]

    # An accurate model's curves differ only near one corner, so the axes are limited to it.
    max_error = 1 - min(
        [
            compute_correct_mask(predictions).mean(),
            *(
                class_metrics[each][name] or 0
                for each in labels
                for name in ("precision", "recall")
            ),
        ]
    )
    span = _round_up_span(4 * max_error)
    fpr_span = span / (len(class_metrics) - 1)  # the false positive rate falls with more classes

    precision_axes = create_axes("Recall", "Precision")
    roc_axes = create_axes("False positive rate", "True positive rate")
    for _, colour, y_true, y_score in curves:
        precision, recall, _ = precision_recall_curve(y_true, y_score, drop_intermediate=True)
        precision_axes.plot(recall, precision, color=colour, drawstyle="steps-post")
        fpr, tpr, _ = roc_curve(y_true, y_score)
        roc_axes.plot(fpr, tpr, color=colour)
        fpr_span = max(fpr_span, fpr[tpr >= 1 - span / 10][0])
    fpr_span = _round_up_span(fpr_span)
    limits = (1 - span, 1 + span / 50)
    precision_axes.set(xlim=limits, ylim=limits)
    roc_axes.set(xlim=(-fpr_span / 50, fpr_span), ylim=limits)
    set_percent_ticks(precision_axes.xaxis, precision_axes.yaxis, roc_axes.xaxis, roc_axes.yaxis)
    legend = [(name, colour) for name, colour, *_ in curves]
    precision_caption = caption + ZOOM_CAPTION * (span < 1)
    roc_caption = caption + ZOOM_CAPTION * (min(span, fpr_span) < 1)
    return [
        render_chart(precision_axes, "Precision and recall", precision_caption, legend),
        render_chart(roc_axes, "ROC", roc_caption, legend),
    ]


def _round_up_span(min_span: float) -> float:
    return next((span for span in (0.1, 0.2, 0.5) if min_span <= span), 1)


def plot_calibration_curve(predictions: Predictions) -> Chart:
    """Plot accuracy against mean confidence, in ten bins of equal width."""
    confidences = predictions.probabilities.max(axis=1)
    is_correct = compute_correct_mask(predictions)
    bin_indices = np.minimum(10 * confidences, 9).astype(int)
    bin_masks = [bin_indices == index for index in np.unique(bin_indices)]
    mean_confidences = np.array([confidences[mask].mean() for mask in bin_masks])
    accuracies = np.array([is_correct[mask].mean() for mask in bin_masks])
    counts = [int(mask.sum()) for mask in bin_masks]
    low, high = np.transpose(list(map(compute_accuracy_interval, accuracies, counts, strict=True)))

    axes = create_axes("Confidence", "Accuracy")
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=1, linestyle="--")
    axes.vlines(mean_confidences, low, high, color=BLUE, alpha=0.4)
    axes.plot(mean_confidences, accuracies, "o", color=BLUE, markersize=4.5, clip_on=False)
    y_min = max(0, min(*low, *mean_confidences) - 0.05)
    axes.set(xlim=(bin_indices.min() / 10, 1), ylim=(y_min, 1))
    set_percent_ticks(axes.xaxis, axes.yaxis)

    calibration_error = np.average(abs(accuracies - mean_confidences), weights=counts)
    caption = f"The expected calibration error is {100 * calibration_error:.1f} percentage points."
    if (is_confident := confidences >= HIGH_CONFIDENCE).any():
        caption += (
            f" Confidence is at least {HIGH_CONFIDENCE:.0%} on "
            f"{format_percent(is_confident.mean(), 1)} of the images, and accuracy on those is "
            f"{format_percent(is_correct[is_confident].mean(), 1)}."
        )
    legend = [("measured, with 95% interval", BLUE), ("ideal", GREY)]
    return render_chart(axes, "Calibration", caption, legend)
