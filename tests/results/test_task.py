import numpy as np
import pytest

from results.calibration import fit_temperature
from results.task import create_task


def test_majority_class_predictor_has_higher_loss():
    labels = np.array([0] * 200 + [1] * 10)
    task = create_task(2, "", (200 / 210, 10 / 210))
    constant = task.score_logits(np.tile([3.0, 0], (210, 1)), labels)
    noisy_logits = np.eye(2)[labels] + np.random.default_rng(0).normal(0, 0.7, (210, 2))
    informative = task.score_logits(noisy_logits, labels)
    assert constant.accuracy == pytest.approx(200 / 210)
    assert constant.balanced_accuracy == pytest.approx(0.5)
    assert informative.loss < constant.loss


def test_calibration_corrects_overconfidence():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (5000, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert fit_temperature(3 * logits, labels) == pytest.approx(3, rel=0.1)
    scaled, original = (create_task(3).score_logits(scale * logits, labels) for scale in (3, 1))
    assert scaled.loss == pytest.approx(original.loss, rel=0.01)
