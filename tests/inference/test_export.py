import json
import shutil
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from click.testing import CliRunner

from results.errors import CatdogError, InputError
from tuner.cli.commands import inference
from tuner.inference.export import export
from tuner.inference.formats import EXPORT_FORMATS
from tuner.inference.saved_model import Classifier, ModelMetadata, read_model_metadata, save_model
from tuner.runtime.backend import load_keras


def require_extra(name):
    if not all(map(find_spec, EXPORT_FORMATS[name].required_modules)):
        pytest.skip(f"the {name} extra is not installed")


@pytest.fixture(scope="module")
def get_export(run_dir, tmp_path_factory):
    """Return a function that runs the command once for each format, in a new directory."""
    paths = {}

    def get_path(name):
        require_extra(name)
        if name not in paths:
            out = tmp_path_factory.mktemp(name) / f"pets{EXPORT_FORMATS[name].suffix}"
            options = ["--format", name, "--out", out, "--run-dir", run_dir, "--json"]
            result = CliRunner().invoke(inference.export, options, catch_exceptions=False)
            assert json.loads(result.stdout)["images_checked"] == 10
            paths[name] = out
        return paths[name]

    return get_path


@pytest.mark.parametrize("name", EXPORT_FORMATS)
def test_export_matches_original(get_export, name, run_dir, pixels, capfd):
    out = get_export(name)
    assert capfd.readouterr() == ("", "")
    assert sorted(path.name for path in out.parent.iterdir()) == [out.name, f"{out.name}.json"]
    metadata = json.loads(out.with_name(f"{out.name}.json").read_text())
    assert (metadata["classes"], metadata["input_size"]) == (["cat", "dog"], 32)
    expected = Classifier(run_dir / "best/model.keras").predict_probabilities(pixels)
    actual = EXPORT_FORMATS[name].load_model(out)(pixels.astype(np.float32))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_export_renames_edited_export_and_replaces_unedited_export(get_export, run_dir, tmp_path):
    shutil.copytree(get_export("savedmodel").parent, tmp_path, dirs_exist_ok=True)
    result = export("savedmodel", tmp_path / "pets", run_dir, "odd")
    assert json.loads(result.description.read_text())["input_size"] == 24
    # The copied description has no recorded hash; the model's hash is in the description.
    expected_names = {"pets", "pets.json", "pets.backup-1.json"}
    assert {path.name for path in tmp_path.iterdir()} == expected_names
    (tmp_path / "pets" / "notes.txt").write_text("notes")
    export("savedmodel", tmp_path / "pets", run_dir, "odd")
    assert {path.name for path in tmp_path.iterdir()} == {*expected_names, "pets.backup-1"}
    assert (tmp_path / "pets.backup-1" / "notes.txt").read_text() == "notes"


def test_export_replaces_foreign_file_with_force(run_dir, tmp_path):
    (tmp_path / "a.keras").write_text("notes")
    assert (
        read_model_metadata(export("keras", tmp_path / "a.keras", run_dir, force=True).path).name
        == "best"
    )
    assert {path.name for path in tmp_path.iterdir()} == {"a.keras", "a.keras.json"}


@pytest.mark.parametrize(
    ("name", "out", "foreign_path"),
    [
        ("keras", "a.keras", "a.keras"),
        ("keras", "a.keras", "a.keras.json"),
        ("savedmodel", "images", "images/cat.jpg"),
        ("savedmodel", "package", "package.json"),
        ("savedmodel", "notes", "notes"),
    ],
)
def test_export_rejects_foreign_file(run_dir, tmp_path, name, out, foreign_path):
    (tmp_path / foreign_path).parent.mkdir(exist_ok=True)
    (tmp_path / foreign_path).write_text("{}")
    with pytest.raises(InputError, match=r"already exists.*--force"):
        export(name, tmp_path / out, run_dir)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / foreign_path]
    assert (tmp_path / foreign_path).read_text() == "{}"


def test_export_of_model_file_into_directory_uses_model_name(get_export, tmp_path):
    result = export("keras", tmp_path, tmp_path / "no-run", get_export("keras"))
    assert result.path == tmp_path / "best.keras"
    assert read_model_metadata(result.path).classes == ("cat", "dog")


def save_model_with_layer(layer, path):
    keras = load_keras()
    stack = [layer, keras.layers.GlobalAveragePooling2D(), keras.layers.Softmax()]
    save_model(
        keras.Sequential([keras.Input((8, 8, 3)), *stack]),
        ModelMetadata("m", tuple("rgb"), 8),
        path,
    )
    return path


def test_export_raises_on_mismatch_and_writes_nothing(tmp_path):
    source = save_model_with_layer(
        load_keras().layers.Rescaling(float("inf")), tmp_path / "nan.keras"
    )
    with pytest.raises(CatdogError, match="differ from the original"):
        export("keras", tmp_path / "out.keras", model=source)
    assert list(tmp_path.iterdir()) == [source]


def test_export_reports_converter_error_and_writes_nothing(tmp_path):
    require_extra("tflite")
    layer = load_keras().layers.Resizing(4, 4, interpolation="lanczos5")
    source = save_model_with_layer(layer, tmp_path / "lanczos.keras")
    with pytest.raises(CatdogError, match=r"(?s)wrote nothing.*ScaleAndTranslate"):
        export("tflite", tmp_path / "out.tflite", model=source)
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize(
    ("name", "out", "model", "message"),
    [
        ("keras", "model", None, "end it with .keras"),
        ("savedmodel", "model.onnx", None, "a new directory"),
        ("pickle", "model", None, "Choose from keras"),
        ("keras", "model.keras", "bets", "no model named bets. Choose from best, odd"),
        ("onnx", "model.onnx", None, r'pip install ".\[onnx\]"'),
    ],
)
def test_export_raises_on_invalid_argument(
    run_dir, tmp_path, monkeypatch, name, out, model, message
):
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    with pytest.raises(InputError, match=message):
        export(name, tmp_path / out, run_dir, model)
