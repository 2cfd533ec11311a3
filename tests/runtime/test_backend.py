import importlib.util
import json
import os
import subprocess
import sys

import pytest

from results.errors import InputError
from tuner.runtime.backend import get_backend_name

TRAIN_AND_SAVE_SCRIPT = """
import json, os, sys
from tuner.runtime.backend import claim_process, load_keras

if sys.argv[1] == "claimed":
    claim_process()
keras = load_keras()
assert load_keras() is keras
import keras_tuner

imported = list(sys.modules)
keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.train_on_batch(keras.ops.ones((1, 2)), keras.ops.ones((1, 1)))
model.save("model.keras")
keras.saving.load_model("model.keras")
import sklearn

print(json.dumps([imported, list(sys.modules), dict(os.environ)]))
"""


@pytest.fixture
def keras_not_imported(monkeypatch, tmp_path):
    monkeypatch.delitem(sys.modules, "keras", raising=False)
    monkeypatch.delenv("KERAS_BACKEND", raising=False)
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))


def test_environment_variable_overrides_keras_json(keras_not_imported, monkeypatch, tmp_path):
    assert get_backend_name() == "tensorflow"
    (tmp_path / "keras.json").write_text('{"backend": "tor')
    assert get_backend_name() == "tensorflow"
    (tmp_path / "keras.json").write_text('{"backend": "torch"}')
    with pytest.raises(InputError, match=r"keras\.json selects the backend 'torch'"):
        get_backend_name()
    monkeypatch.setenv("KERAS_BACKEND", "tensorflow")
    assert get_backend_name() == "tensorflow"


def test_missing_backend_raises_with_the_install_command(keras_not_imported, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    monkeypatch.delitem(sys.modules, "jax", raising=False)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="pip install jax"):
        get_backend_name()


def run_script(directory, backend, mode):
    environment = {
        k: v for k, v in os.environ.items() if not k.startswith(("TF_", "XLA_", "CUDA_"))
    }
    process = subprocess.run(
        [sys.executable, "-c", TRAIN_AND_SAVE_SCRIPT, mode],
        env=environment | {"KERAS_BACKEND": backend},
        cwd=directory,
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stderr) == (0, "")
    return json.loads(process.stdout)


def test_claimed_process_loads_tensorflow_without_output_or_optional_imports(tmp_path):
    imported, _, variables = run_script(tmp_path, "tensorflow", "claimed")
    assert not {"jax", "matplotlib", "scipy", "sklearn"} & set(imported)
    assert variables["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"


@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="the jax extra is not installed")
def test_jax_never_imports_tensorflow(tmp_path):
    _, imported, variables = run_script(tmp_path, "jax", "unclaimed")
    assert "jax" in imported and "tensorflow" not in imported
    assert variables["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
