"""Calibration at the class priors, on simulated logits."""

import numpy as np
import pytest
from scipy.special import softmax

from results.calibration import compute_class_priors
from results.metrics import compute_accuracy_interval
from results.records import BALANCED_OBJECTIVE
from results.task import create_task

PRIORS = np.array([0.95, 0.05])
# From log-likelihoods to the outputs of each type of head.
HEADS = {
    "equal_class_weights": lambda values: 2 * values,
    "unweighted": lambda values: values + np.log(PRIORS),
    "ridge": lambda values: PRIORS + 0.04 * (values - values.mean(axis=1, keepdims=True)),
}


def simulate_log_likelihoods(rng, class_sizes, separation):
    labels = np.repeat(np.arange(len(class_sizes)), class_sizes)
    noise = rng.normal(size=(len(labels), len(class_sizes)))
    return separation * (separation * np.eye(len(class_sizes))[labels] + noise), labels


def is_calibrated_by_class(probabilities, labels):
    predicted_labels = probabilities.argmax(axis=1)
    for label in np.unique(predicted_labels):
        rows = predicted_labels == label
        confidence, precision = probabilities[rows, label].mean(), np.mean(labels[rows] == label)
        low, high = compute_accuracy_interval(precision, int(rows.sum()))
        if abs(confidence - precision) > 0.1 and not low <= confidence <= high:
            return False
    return True


def count_calibrated_seeds(task, head, class_sizes, separation):
    count = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        values, labels = simulate_log_likelihoods(rng, class_sizes, separation)
        calibration = task.fit_calibration(HEADS[head](values), labels)
        values, labels = simulate_log_likelihoods(rng, (380, 20), separation)
        probabilities = softmax(calibration.calibrate_logits(HEADS[head](values)), axis=1)
        count += is_calibrated_by_class(probabilities, labels)
    return count


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("separation", [1.2, 2, 4])
@pytest.mark.parametrize("class_sizes", [(285, 15), (100, 100)], ids=["natural", "quota"])
def test_confidence_matches_precision_of_each_class(head, separation, class_sizes):
    # Even exact probabilities sometimes fall outside a 95% interval.
    assert count_calibrated_seeds(create_task(2, "", PRIORS), head, class_sizes, separation) >= 17


def test_balanced_objective_overstates_rare_class():
    task = create_task(2, BALANCED_OBJECTIVE, PRIORS)
    assert count_calibrated_seeds(task, "equal_class_weights", (285, 15), 1.2) <= 10


def test_score_depends_on_neither_head_nor_class_quota():
    task, rng = create_task(2, "", PRIORS), np.random.default_rng(0)
    scores = []
    for class_sizes in [(19_000, 1_000), (10_000, 10_000)]:
        values, labels = simulate_log_likelihoods(rng, class_sizes, 1.5)
        scores += [task.score_logits(transform(values), labels) for transform in HEADS.values()]
    assert np.ptp([score.loss for score in scores]) < 0.01
    assert np.ptp([score.accuracy for score in scores]) < 0.005


@pytest.mark.parametrize("scale", [0, 1e-9, 1, 1e6])
def test_uninformative_logits_score_entropy_of_priors(scale):
    labels = np.repeat([0, 1], (950, 50))
    logits = scale * np.random.default_rng(0).normal(size=(1000, 2)).astype("float32")
    loss = create_task(2, "", PRIORS).score_logits(logits, labels).loss
    assert np.isfinite(loss)
    if scale <= 1:
        assert loss == pytest.approx(-PRIORS @ np.log(PRIORS), abs=0.005)


def test_absent_classes_keep_their_recall():
    rng = np.random.default_rng(0)
    task = create_task(81, "", rng.dirichlet(np.full(81, 8)))
    values, labels = simulate_log_likelihoods(rng, [5] * 59 + [0] * 22, 3.5)
    calibration = task.fit_calibration(0.01 * values, labels)
    values, labels = simulate_log_likelihoods(rng, [50] * 81, 3.5)
    is_correct = calibration.calibrate_logits(0.01 * values).argmax(axis=1) == labels
    assert calibration.temperature == pytest.approx(0.01, rel=0.15)
    assert is_correct[labels >= 59].mean() == pytest.approx(
        is_correct[labels < 59].mean(), abs=0.04
    )


def test_single_class_leaves_logits_unchanged():
    logits = np.array([[2.0, 0], [0, 1]])
    calibration = create_task(2).fit_calibration(logits, np.array([0, 0]))
    np.testing.assert_array_equal(calibration.calibrate_logits(logits), logits)


def test_priors_exclude_test_split_and_are_positive():
    sizes = {"train": (6, 1, 0), "validation": (2, 0, 0), "test": (0, 50, 50)}
    splits = {name: dict(zip("abc", each, strict=True)) for name, each in sizes.items()}
    assert compute_class_priors({"classes": list("abc"), "splits": splits}) == (0.8, 0.1, 0.1)
