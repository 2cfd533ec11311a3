import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated_runs import create_hard_predictions, create_predictions, simulate_predictions
from sklearn import metrics as sk

from results import metrics


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(class_count=st.integers(2, 6), image_count=st.integers(1, 60), seed=st.integers(0, 1000))
def test_metrics_match_scikit_learn_defaults(class_count, image_count, seed):
    labels = np.random.default_rng(seed).integers(class_count, size=image_count)
    predictions = simulate_predictions(labels, class_count, 1, seed)
    predicted_labels = predictions.probabilities.argmax(axis=1)
    with warnings.catch_warnings(action="error"):
        actual = metrics.compute_test_metrics(predictions, list(map(str, range(class_count))))
    with warnings.catch_warnings(action="ignore"):
        assert actual["accuracy"] == sk.accuracy_score(labels, predicted_labels)
        assert actual["balanced_accuracy"] == sk.balanced_accuracy_score(labels, predicted_labels)
        assert actual["precision"] == sk.precision_score(labels, predicted_labels, average="macro")
        assert actual["recall"] == sk.recall_score(labels, predicted_labels, average="macro")
        assert actual["f1"] == sk.f1_score(labels, predicted_labels, average="macro")
    if len(set(labels)) == class_count:
        probabilities = (
            predictions.probabilities[:, 1] if class_count == 2 else predictions.probabilities
        )
        expected = sk.roc_auc_score(labels, probabilities, multi_class="ovr")
        assert actual["roc_auc"] == pytest.approx(expected, abs=1e-12)


def test_accuracy_interval_is_wilson_interval():
    assert metrics.compute_accuracy_interval(0.99, 2000) == pytest.approx(
        [0.98460, 0.99352], abs=1e-5
    )
    assert metrics.compute_accuracy_interval(1, 5) == pytest.approx([0.56552, 1], abs=1e-5)


def test_roc_auc_excludes_class_without_images():
    predictions = create_predictions([0, 0, 1], [[0.8, 0.1, 0.1], [0.3, 0.2, 0.5], [0.1, 0.8, 0.1]])
    assert metrics.compute_test_metrics(predictions, list("abc"))["roc_auc"] == 1
    single_class = create_hard_predictions([0, 0], [0, 1])
    assert metrics.compute_test_metrics(single_class, list("ab"))["roc_auc"] is None


def test_class_metric_with_zero_denominator_is_none():
    predictions = create_hard_predictions([0, 1], [0, 0], 3)
    _, unpredicted, untested = metrics.compute_test_metrics(predictions, list("abc"))["per_class"]
    undefined = dict.fromkeys(["precision", "mean_confidence", "precision_interval"])
    undefined["predicted_count"] = 0
    assert unpredicted == {"class": "b", "photos": 1, "recall": 0, "f1": 0, **undefined}
    assert untested == {"class": "c", "photos": 0, "recall": None, "f1": None, **undefined}


def misclassify_rows(labels, rows):
    predicted_labels = labels.copy()
    predicted_labels[rows] = 1 - predicted_labels[rows]
    return create_hard_predictions(labels, predicted_labels)


@pytest.mark.parametrize(
    ("win_count", "loss_count", "p_value", "outcome"),
    [
        (0, 0, 1, "tie"),
        (0, 5, 2 / 32, "tie"),
        (0, 6, 2 / 64, "worse"),
        (9, 1, 22 / 1024, "better"),
    ],
)
def test_comparison_is_exact_mcnemar_test(win_count, loss_count, p_value, outcome):
    labels, common_errors = np.arange(200) % 2, list(range(100, 140))
    champion = misclassify_rows(labels, [*range(win_count), *common_errors])
    other = misclassify_rows(labels, [*range(50, 50 + loss_count), *common_errors])
    actual = metrics.compare_predictions(other, champion)
    assert actual["p_value"] == pytest.approx(p_value)
    assert (actual["outcome"], actual["tie"]) == (outcome, outcome == "tie")
    assert actual["difference"] == (win_count - loss_count) / 200


@pytest.mark.parametrize(("champion_error_count", "outcome"), [(20, "worse"), (60, "mixed")])
def test_majority_class_predictor_neither_ties_nor_wins(champion_error_count, outcome):
    labels = np.repeat([0, 1], [400, 20])
    champion = misclassify_rows(labels, range(champion_error_count))
    actual = metrics.compare_predictions(create_hard_predictions(labels, 0 * labels), champion)
    assert actual["difference"] >= 0
    assert actual["outcome"] == outcome


def test_equally_accurate_models_tie_on_imbalanced_classes():
    labels = np.repeat([0, 1, 2], [400, 100, 20])
    ties = [
        metrics.compare_predictions(
            *(simulate_predictions(labels, 3, 2, 2 * pair + n) for n in (0, 1))
        )["tie"]
        for pair in range(60)
    ]
    assert np.mean(ties) >= 0.85


def test_top_5_accuracy_and_class_confidence():
    probabilities = np.tile(np.arange(10, 0, -1) / 55, (4, 1))
    predictions = create_predictions([0, 4, 5, 9], probabilities)
    actual = metrics.compute_test_metrics(predictions, list("abcdefghij"))
    assert actual["top_5_accuracy"] == 0.5
    first = actual["per_class"][0]
    assert (first["predicted_count"], first["mean_confidence"]) == (4, pytest.approx(10 / 55))
