"""The baseline, the weakest class and the advice, on simulated test predictions."""

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.special import softmax
from simulated_runs import create_hard_predictions, create_predictions, create_report

from results.baseline import compare_with_priors
from results.calibration import reweight_probabilities
from results.reporting.publish import summarize_report

PRIORS = np.array([0.95, 0.05])
LABELS = np.repeat([0, 1], (380, 20))


def simulate_probabilities(separation, seed=0):
    noise = np.random.default_rng(seed).normal(size=(len(LABELS), 2))
    return softmax(separation * (separation * np.eye(2)[LABELS] + noise) + np.log(PRIORS), axis=1)


def summarize_imbalanced_run(run_dir, *model_probabilities, **overrides):
    predictions = [create_predictions(LABELS, each) for each in model_probabilities]
    report = create_report(run_dir, predictions, ("sound", "defective"), **overrides)
    report.data["splits"]["train"] = {"sound": 380, "defective": 20}
    report.data["splits"]["validation"] = {"sound": 95, "defective": 5}
    return summarize_report(report, predictions)


def test_random_predictions_are_not_recommended(tmp_path):
    probabilities = np.random.default_rng(0).permutation(simulate_probabilities(0.3))
    summary = summarize_imbalanced_run(tmp_path, probabilities, probabilities)
    assert summary["beats_baseline"] is False and summary["champion"] == "model-1"
    assert summary["verdict"].startswith("No model is recommended")
    assert "majority class, sound, scores 95.00%" in summary["verdict"]
    assert "If cost matters" not in " ".join(summary["findings"])
    assert summary["advice"][0].startswith("Check that the labels")


def test_missed_rare_class_gives_balanced_alternative(tmp_path):
    probabilities = simulate_probabilities(1.2)
    summary = summarize_imbalanced_run(tmp_path, probabilities)
    balanced = summarize_imbalanced_run(
        tmp_path, reweight_probabilities(probabilities, 1 / PRIORS), is_balanced=True
    )

    assert summary["beats_baseline"] is True and summary["verdict"].startswith("Take model-1")
    findings = " ".join(summary["findings"])
    assert "weakest class is defective, with a recall of 35.0% (7 of 20 test images)" in findings
    found_count = round(20 * balanced["models"][0]["test"]["per_class"][1]["recall"])
    assert found_count > 7 and f"would find {found_count} of its 20 test images" in findings
    assert "Add images of defective" in " ".join(summary["advice"])
    assert "--balanced" not in " ".join(balanced["findings"])
    comparison = summary["models"][0]["versus_baseline"]
    assert balanced["models"][0]["versus_baseline"] == pytest.approx(comparison, rel=1e-4)


def test_accurate_model_gets_no_advice(tmp_path):
    summary = summarize_imbalanced_run(tmp_path, simulate_probabilities(6))
    assert summary["beats_baseline"] and summary["advice"] == []
    assert "weakest" not in " ".join(summary["findings"])


def test_advice_gives_overfitting_and_confused_pair(tmp_path):
    labels = np.arange(200) % 4
    predictions = [create_hard_predictions(labels, np.minimum(labels, 2), 4)]
    report = create_report(tmp_path, predictions, "abcd")
    report.models[0] = replace(
        report.models[0], validation=replace(report.models[0].validation, accuracy=0.75)
    )
    advice = " ".join(summarize_report(report, predictions)["advice"])
    assert "75.0% on validation: the model overfits" in advice
    assert "50 of the 50 misclassifications are between c and d" in advice


@pytest.mark.parametrize("constant", [PRIORS, [0.5, 0.5], [0.9, 0.1]])
@pytest.mark.parametrize("class_sizes", [(380, 20), (200, 200), (0, 400)])
def test_constant_prediction_never_beats_priors(constant, class_sizes):
    labels = np.repeat([0, 1], class_sizes)
    assert not compare_with_priors(np.tile(constant, (400, 1)), labels, PRIORS)["beats_baseline"]


@pytest.mark.parametrize(("image_count", "expected"), [(2, False), (10, True)])
def test_perfect_model_needs_enough_images(image_count, expected):
    labels = np.arange(image_count) % 2
    comparison = compare_with_priors(np.eye(2)[labels], labels, np.array([0.5, 0.5]))
    assert comparison["beats_baseline"] is expected
