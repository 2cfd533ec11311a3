"""What would help a poor champion. Each sentence gives its evidence from the run."""

from collections import Counter
from statistics import median

from results.formatting import format_count, format_percent
from results.metrics import compute_predicted_labels
from results.records import Report
from results.reporting.verdict import ModelSummary
from results.reporting.weakest_class import find_weakest_class
from results.storage.predictions import Predictions

MIN_GOOD_ACCURACY = 0.85  # both plain and balanced
MIN_OVERFITTING_GAP = 0.1
MIN_CLASS_SIZE = 50  # training images
MIN_PAIR_ERROR_COUNT, MIN_PAIR_ERROR_FRACTION = 5, 0.3


def format_advice(report: Report, champion: ModelSummary, predictions: Predictions) -> list[str]:
    test, beats_baseline = champion["test"], champion["versus_baseline"]["beats_baseline"]
    if beats_baseline and min(test["accuracy"], test["balanced_accuracy"]) >= MIN_GOOD_ACCURACY:
        return []
    advice = _advise_on_search(report)
    if not beats_baseline:  # its errors and its training curve are then noise
        return [
            "Check that the labels match the images, with `catdog-tune inspect`. If they do, more "
            "images are needed to learn the classes, or to show that a model has.",
            *advice,
        ]
    return [
        *advice,
        *_advise_on_fit(report),
        *_advise_on_class_size(report, champion),
        *_advise_on_confused_pair(report, predictions),
    ]


def _advise_on_search(report: Report) -> list[str]:
    advice, champion = [], report.models[0]
    if all(model.space != "transfer" for model in report.models):
        advice.append(
            "No model here is from the transfer space. Run `catdog-tune transfer`: a pretrained "
            "backbone usually needs far fewer images."
        )
    is_unfinished = any(not search.done for search in report.searches)
    if is_unfinished or champion.is_provisional or champion.training.is_shortened:
        advice.append("Training was cut short, so a larger --time-budget may help.")
    return advice


def _advise_on_fit(report: Report) -> list[str]:
    champion = report.models[0]
    if not champion.history:
        return []
    training_accuracy, held_out_accuracy = (
        champion.history[-1].accuracy,
        champion.validation.accuracy,
    )
    evidence = (
        f"Accuracy is {format_percent(training_accuracy, 1)} in training and "
        f"{format_percent(held_out_accuracy, 1)} on validation"
    )
    if training_accuracy - held_out_accuracy >= MIN_OVERFITTING_GAP:
        return [f"{evidence}: the model overfits, so more training images should help."]
    if max(training_accuracy, held_out_accuracy) < MIN_GOOD_ACCURACY:
        return [
            f"{evidence}: the model does not fit its training images, so try more --epochs or a "
            "larger model, and check the labels for consistency."
        ]
    return []


def _advise_on_class_size(report: Report, champion: ModelSummary) -> list[str]:
    class_sizes = report.data["splits"]["train"]
    name = find_weakest_class(champion["test"]["per_class"])["class"]
    if class_sizes[name] >= max(MIN_CLASS_SIZE, median(class_sizes.values()) / 2):
        return []
    return [
        f"Add images of {name}: the weakest class has only "
        f"{format_count(class_sizes[name], 'training image')}."
    ]


def _advise_on_confused_pair(report: Report, predictions: Predictions) -> list[str]:
    classes = report.data["classes"]
    label_pairs = zip(predictions.labels, compute_predicted_labels(predictions), strict=True)
    error_counts = Counter((min(pair), max(pair)) for pair in label_pairs if pair[0] != pair[1])
    if len(classes) == 2 or not error_counts:
        return []
    (((first, second), count),) = error_counts.most_common(1)
    # Of the three pairs of three classes, one always has a third of the errors.
    min_fraction = max(MIN_PAIR_ERROR_FRACTION, 2 / len(classes))
    if count < max(MIN_PAIR_ERROR_COUNT, min_fraction * error_counts.total()):
        return []
    return [
        f"{count:,} of the {error_counts.total():,} misclassifications are between "
        f"{classes[first]} and {classes[second]}: check their labels, or merge the two classes."
    ]
