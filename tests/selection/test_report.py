"""The steps of `report` on a finished search, with tasks run in the test's process."""

from dataclasses import replace

import numpy as np
import pytest

from results.errors import CatdogError
from results.storage.predictions import Predictions
from tuner import api
from tuner.data.dataset import LabeledImage
from tuner.inference.predict import predict
from tuner.selection.evaluation import evaluate_registered_models
from tuner.selection.report import register_selected_models
from tuner.training.session import open_session
from tuner.training.subsets import list_hashes

SPACE = """
import keras

def build(hp, classes):
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Flatten(), keras.layers.Dense(classes)]
    return keras.Sequential([keras.Input((8, 8, 3)), *layers])
"""


@pytest.fixture
def session(pets, tmp_path, inline_pool):
    (tmp_path / "space.py").write_text(SPACE)
    options = {"data": pets, "run_dir": tmp_path / "run"}
    api.search(f"{tmp_path / 'space.py'}:build", max_trials=1, max_epochs=1, **options)
    with open_session(api.create_run_config(options)) as session:
        yield session


def replace_test_split(session, images):
    dataset = replace(session.dataset, test=tuple(images))
    return replace(session, dataset=dataset, planner=replace(session.planner, dataset=dataset))


def test_registering_reads_no_test_image_and_enables_predict(session, pets):
    unreadable = [LabeledImage(f"missing-{n}.jpg", f"{n:032x}", n % 2) for n in range(12)]
    session, registry = replace_test_split(session, unreadable), session.run.registry

    assert register_selected_models(session) == []

    (directory,) = registry.list_models().values()
    assert registry.count_test_evaluations() == 0
    assert not directory.predictions_path.exists() and not session.run.report_path.exists()
    labels = [each.label for each in predict(pets / "validation", session.run.path)]
    assert len(labels) == 12 and set(labels) <= {"cat", "dog"}
    with pytest.raises((CatdogError, OSError), match="missing-"):  # reading them would have raised
        evaluate_registered_models(session)


def test_predictions_are_reused_only_for_same_image_hashes(session, inline_pool):
    register_selected_models(session)
    (directory,) = session.run.registry.list_models().values()
    for _ in range(2):
        evaluate_registered_models(session)
    assert len(inline_pool.list_arguments("predict_probabilities")) == 1
    stored = Predictions.load(directory.predictions_path)

    # The labels stay equal, so only the hashes distinguish the two splits.
    images = [
        replace(image, label=label)
        for image, label in zip(session.dataset.validation, stored.labels.tolist(), strict=True)
    ]
    evaluate_registered_models(replace_test_split(session, images))

    updated = Predictions.load(directory.predictions_path)
    assert updated.image_hashes.tolist() == list_hashes(images)
    assert not np.array_equal(updated.probabilities, stored.probabilities)
