import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from tuner.runtime.row_cache import RowCache
from tuner.training import linear_solvers
from tuner.training.linear_solvers import (
    compute_components,
    cross_validate_logistic,
    fit_logistic,
    fit_ridge,
    select_ridge_penalty,
)

CLASS_COUNT = 3


def create_problem(image_count, feature_count, separation=0.3):
    """Return features of very different scales and offsets, and one-hot targets."""
    rng = np.random.default_rng(0)
    labels = np.arange(image_count) % CLASS_COUNT
    centers = separation * rng.normal(size=(CLASS_COUNT, feature_count))
    features = centers[labels] + rng.normal(size=(image_count, feature_count))
    features = (features + 3) * rng.uniform(0.5, 20, feature_count)
    return features.astype(np.float32), np.eye(CLASS_COUNT, dtype=np.float32)[labels]


@pytest.fixture
def decompose_features(request):
    def decompose(features):
        cache, keys = (
            RowCache(f"test-{hash(request.node.name)}"),
            list(map(str, range(len(features)))),
        )
        cache.write_rows(zip(keys, features, strict=True), features.shape, np.float32)
        return compute_components([cache.locate_rows(keys)])

    return decompose


@pytest.mark.parametrize("shape", [(30, 80), (80, 12)], ids=["wide", "tall"])
def test_ridge_and_its_leave_one_out_outputs_match_scikit_learn(decompose_features, shape):
    features, targets = create_problem(*shape)
    standardized = features / features.std(axis=0) / np.sqrt(shape[1])
    components = decompose_features(features)

    model, leave_one_out = fit_ridge(components, targets, 0.2)

    expected = Ridge(alpha=0.2).fit(standardized, targets).predict(standardized)
    actual = model.convert_to_feature_space(components).compute_logits(features)
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    for row in range(5):
        others = np.arange(len(features)) != row
        refitted = Ridge(alpha=0.2).fit(standardized[others], targets[others])
        np.testing.assert_allclose(
            leave_one_out[row], refitted.predict(standardized)[row], atol=1e-3
        )


def test_logistic_regression_matches_scikit_learn():
    features, targets = create_problem(120, 10)
    inputs = (features - features.mean(axis=0)) / features.std(axis=0)
    logits = fit_logistic(inputs, targets, 2.0).compute_logits(inputs)
    reference = LogisticRegression(alpha=2.0, tol=1e-8).fit(inputs, targets.argmax(axis=1))
    probabilities = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(probabilities, reference.predict_proba(inputs), atol=0.01)


def test_out_of_fold_outputs_score_chance_on_noise_that_the_model_memorizes(decompose_features):
    features, targets = create_problem(150, 600, separation=0)
    components, labels = decompose_features(features), targets.argmax(axis=1)
    model, leave_one_out = fit_ridge(components, targets, 1e-2)
    cross_validated = cross_validate_logistic(components.coordinates, targets, 1e-3)

    assert np.array_equal(model.compute_logits(components.coordinates).argmax(axis=1), labels)
    for outputs in (leave_one_out, cross_validated):
        assert np.mean(outputs.argmax(axis=1) == labels) < 0.45
    assert select_ridge_penalty(components, targets) > 1


def test_components_are_capped_and_still_classify_unseen_images(decompose_features, monkeypatch):
    monkeypatch.setattr(linear_solvers, "MAX_COMPONENTS", 40)
    monkeypatch.setattr(linear_solvers, "CHUNK_SIZE", 64)
    features, targets = create_problem(300, 200, separation=0.6)
    components = decompose_features(features[:200])
    model = fit_ridge(components, targets[:200], 0.1)[0].convert_to_feature_space(components)

    assert components.coordinates.shape == (200, 40)
    predicted = model.compute_logits(features[200:]).argmax(axis=1)
    assert np.mean(predicted == targets[200:].argmax(axis=1)) > 0.97


def test_constant_features_give_the_class_frequencies(decompose_features):
    features, targets = np.ones((6, 20), np.float32), create_problem(6, 20)[1]
    components = decompose_features(features)
    model = fit_ridge(components, targets, 1)[0].convert_to_feature_space(components)
    np.testing.assert_allclose(model.compute_logits(features), 1 / CLASS_COUNT, atol=1e-6)
