import os
from contextlib import nullcontext
from pathlib import Path

import pytest
from inline_pool import InlinePool

from results.telemetry import disable_telemetry
from search_spaces.backbones import WeightsUnavailableError, fetch_weights_file, resolve_backbone
from tuner.demo.synthetic_pets import draw_pets


def pytest_configure(config):
    """Commands and workers treat warnings as the tests' own process does."""
    disable_telemetry()  # some tests import ONNX Runtime themselves
    os.environ["PYTHONWARNINGS"] = ",".join(config.getini("filterwarnings"))


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    """Tests never read or fill the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CATDOG_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("HF_ASSETS_CACHE", str(tmp_path_factory.mktemp("converted-backbones")))
        yield


@pytest.fixture(scope="session")
def real_images():
    if not os.environ.get("CATDOG_TEST_PHOTOS"):
        pytest.skip("CATDOG_TEST_PHOTOS does not name a directory of real images")
    return Path(os.environ["CATDOG_TEST_PHOTOS"])


@pytest.fixture(scope="session")
def real_weights():
    """Return a function that fetches a backbone's weights, or outside CI skips the test."""

    def fetch_weights(backbone):
        try:
            return fetch_weights_file(resolve_backbone(backbone))
        except WeightsUnavailableError as error:
            if os.environ.get("CI"):
                raise
            pytest.skip(str(error))

    return fetch_weights


@pytest.fixture(scope="session")
def pets(tmp_path_factory):
    """A few small synthetic cats and dogs. Copy the directory before modifying it."""
    directory = tmp_path_factory.mktemp("pets")
    draw_pets(directory, 24, size=48)
    return directory


@pytest.fixture
def inline_pool(monkeypatch):
    """Sessions run their tasks in the test's process."""
    pool = InlinePool()
    monkeypatch.setattr("tuner.workers.pool.open_pool", lambda *_: nullcontext(pool))
    return pool
