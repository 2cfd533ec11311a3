from dataclasses import replace

import keras
import numpy as np
import pytest
from training_jobs import create_noise_job, create_source

from results.errors import CatdogError
from search_spaces.source import resolve_space
from tuner.training import trainer
from tuner.training.job import EpochPlan


@pytest.fixture(scope="module")
def job():
    return create_noise_job()


def train_second_epoch(job, first):
    plan = EpochPlan(2, 16, 420, (0.5, 1))
    return trainer.train(replace(job, plan=plan, checkpoint=first.checkpoint))


def test_epoch_is_independent_of_earlier_jobs_in_worker(job):
    first = trainer.train(job)
    uninterrupted = train_second_epoch(job, first)
    assert uninterrupted.validation.balanced_accuracy == 1

    other = trainer.train(replace(job, seed=6))
    assert other.loss != first.loss
    assert trainer.train(job).loss == first.loss
    trainer._trainers.clear()
    resumed = train_second_epoch(job, first)
    assert np.array_equal(resumed.validation_logits, uninterrupted.validation_logits)


def test_train_raises_on_nan_loss_without_affecting_next_job(job):
    expected_loss = trainer.train(job).loss
    with pytest.raises(CatdogError, match="NaN in epoch 1"):
        trainer.train(replace(job, config=job.config | {"learning_rate": 1e30}))
    assert trainer.train(job).loss == expected_loss


def test_custom_hyperparameter_is_not_interpreted_as_augmentation(job):
    def build(hp, classes):
        return keras.Sequential(
            [keras.Input((16, 16, 3)), keras.layers.Flatten(), keras.layers.Dense(classes)]
        )

    name, code = resolve_space(build)
    plain = replace(job, source=create_source(name, code=code), config={})
    with_augmentation_names = replace(plain, config={"crop": "centre", "shift": 4})
    assert trainer.train(with_augmentation_names).loss == trainer.train(plain).loss
