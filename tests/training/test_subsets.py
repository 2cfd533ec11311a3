import numpy as np
import pytest

from tuner.data.dataset import LabeledImage
from tuner.training.subsets import SplitSubsets, get_labels, sample_images


def create_images(labels):
    return tuple(LabeledImage(str(n), str(n), int(label)) for n, label in enumerate(labels))


def test_sample_keeps_every_image_of_rare_class():
    images = create_images(np.arange(2000) % 100 == 0)
    sampled, rest = sample_images(images, 200)
    assert np.bincount(get_labels(sampled)).tolist() == [180, 20]
    assert sorted(sampled + rest, key=images.index) == list(images)


@pytest.mark.parametrize(("image_count", "expected_count"), [(30, 30), (300, 100), (1000, 200)])
def test_retraining_holds_out_calibration_images(image_count, expected_count):
    images = create_images(np.arange(image_count) % 2)
    train, calibration = SplitSubsets((), (), images, ()).split_for_retraining()
    assert len(calibration) == expected_count
    assert set(train) == set(images) - set(calibration)
