import shutil

import numpy as np
import pytest
from inline_pool import InlinePool
from toy_backbone import create_toy_backbone

from search_spaces.inputs import FeatureSpec
from tuner.data.dataset import DataOptions, load_dataset
from tuner.demo.synthetic_pets import draw_pet
from tuner.training.feature_cache import FeatureCache
from tuner.workers.scheduler import Scheduler


@pytest.fixture
def spec(tmp_path, monkeypatch):
    monkeypatch.setenv("CATDOG_CACHE_DIR", str(tmp_path / "cache"))
    return FeatureSpec(create_toy_backbone(tmp_path), 32, 2, "average")


def load_features(directory, spec, half_precision=None):
    """Return the training images' features by path, and how many images the backbone ran on."""
    dataset, pool = load_dataset(directory, DataOptions(), 0), InlinePool(half_precision)
    scheduler, features = Scheduler(pool), {}

    def read_features():
        cache = FeatureCache(dataset, scheduler)
        rows = yield from cache.wait_for_features(spec, dataset.train, {})
        features.update(zip([each.path for each in dataset.train], rows.read_array(), strict=True))

    scheduler.add(read_features())
    scheduler.run()
    return features, sum(len(each.pixels) for each in pool.list_arguments("extract_features"))


def test_adding_one_image_extracts_features_of_one_image(pets, tmp_path, spec):
    expected, extracted_count = load_features(pets, spec)
    assert extracted_count == len(expected) == 24
    directory = shutil.copytree(pets, tmp_path / "pets")
    assert load_features(directory, spec)[1] == 0

    draw_pet("cat", "added", 48).save(directory / "train/cat/added.jpg")
    features, extracted_count = load_features(directory, spec)

    assert extracted_count == 1
    assert len({row.tobytes() for row in features.values()}) == 25
    del features["train/cat/added.jpg"]
    np.testing.assert_equal(features, expected)


def test_each_precision_is_cached_separately(pets, spec):
    counts = [load_features(pets, spec, each)[1] for each in (None, "bfloat16", None)]
    assert counts == [24, 24, 0]
