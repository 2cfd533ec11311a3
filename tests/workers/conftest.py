import logging

import pytest

# Scheduling does not depend on Keras, and a worker that imports these stubs starts in a tenth of a
# second. The tests of the backend and of the commands use the real Keras.
KERAS_STUB_FILES = {
    "keras/__init__.py": (
        "from unittest.mock import MagicMock\n"
        "import tensorflow\n"
        "backend, ops = MagicMock(**{'backend.return_value': 'tensorflow'}), MagicMock()\n"
    ),
    "keras/src/utils/module_utils.py": "class tensorflow:\n    available = True\n",
    "keras_tuner.py": "",
    "tensorflow.py": (
        "import os\n"
        "class config:\n"
        "    def list_physical_devices(kind):\n"
        "        return [] if 'broken' in os.environ['CUDA_VISIBLE_DEVICES'] else [kind]\n"
    ),
}


@pytest.fixture(autouse=True)
def hidden_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(scope="session")
def keras_stub_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("keras-stub")
    for name, source in KERAS_STUB_FILES.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(source)
    return directory


@pytest.fixture
def keras_stub(keras_stub_directory, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "tensorflow")
    monkeypatch.syspath_prepend(keras_stub_directory)


@pytest.fixture
def worker_log(caplog, monkeypatch):
    """`caplog`, attached directly, because a command run by an earlier test stops propagation."""
    logger = logging.getLogger("tuner.workers")
    caplog.set_level(logging.INFO, logger.name)  # a failed conversion raises the root level
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    return caplog
