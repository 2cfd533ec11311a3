import csv
import io
import json
import shutil
import zipfile

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from simulated_runs import OBJECTIVE

from results.errors import InputError
from results.storage.model_directory import ModelDirectory
from results.storage.run_directory import RunDirectory
from tuner.cli.commands import inference
from tuner.cli.output.prediction_writers import MAX_SHEET_IMAGES, PredictionSheet
from tuner.data.decoding import decode_image
from tuner.inference.predict import CHUNK_SIZE, Predictor, list_image_files, predict
from tuner.inference.saved_model import Classifier

CORRUPT_FILE = "broken.jpg"


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """More than one chunk of images, with a corrupt one among them."""
    directory, rng = tmp_path_factory.mktemp("images"), np.random.default_rng(2)
    for name in [f"{'az'[index % 2]}{index:03}.jpg" for index in range(CHUNK_SIZE + 5)]:
        image = Image.fromarray(rng.integers(0, 256, (5, 5, 3), np.uint8))
        image.resize((60, 45)).save(directory / name)
    (directory / CORRUPT_FILE).write_bytes(b"no image")
    return directory


@pytest.fixture
def run_predict(run_dir):
    def run_command(*arguments):
        arguments = [*map(str, arguments), "--run-dir", str(run_dir)]
        return CliRunner().invoke(inference.predict, arguments, catch_exceptions=False).stdout

    return run_command


def test_csv_round_trips_probabilities_and_matches_classifier(
    run_predict, run_dir, images, tmp_path
):
    assert run_predict(images, "--csv", tmp_path / "out.csv") == ""
    header, *rows = csv.reader(io.StringIO((tmp_path / "out.csv").read_text()))
    assert header == ["path", "label", "confidence", "p_cat", "p_dog"]
    assert [row[0] for row in rows] == sorted(map(str, images.iterdir()))
    (error_row,) = [row for row in rows if row[0].endswith(CORRUPT_FILE)]
    assert error_row[1].startswith("unreadable: ")
    assert error_row[2:] == ["", "", ""]
    rows.remove(error_row)
    pixels = np.stack([decode_image(images / row[0], 32) for row in rows])
    expected = Classifier(run_dir / "best/model.keras").predict_probabilities(pixels)
    actual = np.array([row[3:] for row in rows], np.float32)
    # The corrupt file shifts later images to other batch indices, which can change the rounding.
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6)
    answers = [result.answers["best"] for result in predict(images, run_dir) if not result.error]
    assert actual.tolist() == [list(answer.probabilities.values()) for answer in answers]
    np.testing.assert_array_equal(np.array([row[2] for row in rows], np.float32), actual.max(1))
    assert [row[1] for row in rows] == [("cat", "dog")[best] for best in expected.argmax(1)]


def test_json_has_predictions_of_each_model(run_predict, images):
    result = json.loads(run_predict(images, "--json", "--model", "odd", "--model", "best"))
    assert [(m["name"], m["input_size"]) for m in result["models"]] == [("odd", 24), ("best", 32)]
    assert len(result["predictions"]) == CHUNK_SIZE + 6
    for image in result["predictions"]:
        if image["path"].endswith(CORRUPT_FILE):
            assert (image["label"], image["answers"]) == (None, {})
            assert image["error"]
        else:
            assert list(image["answers"]) == ["odd", "best"]
            assert image["label"] == image["answers"]["odd"]["label"]
            assert sum(image["answers"]["best"]["probabilities"].values()) == pytest.approx(1)


def test_table_and_csv_escape_names(run_predict, images, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["=1+1.jpg", "[bold]\x1b[2J\n.jpg", "caf\udce9.jpg"]
    for name in names:
        shutil.copy(images / "a000.jpg", name)
    table = run_predict(*names, "--model", "odd")
    assert [line.split()[-1] for line in table.splitlines()] == [
        "image",
        "=1+1.jpg",
        r"[bold]\x1b[2J\n.jpg",
        r"caf\xe9.jpg",
    ]
    text = run_predict(*names, "--model", "odd", "--model", "best", "--csv", "-")
    header, *rows = csv.reader(io.StringIO(text))
    assert header[:4] == ["path", "odd_label", "odd_confidence", "odd_p_=1+1"]
    assert rows[0][0] == "'=1+1.jpg"
    assert not any(cell.startswith("=") for row in rows for cell in row)
    assert "\x1b" not in table + text


def test_predict_accepts_zip_and_model_file_without_run(run_dir, images, tmp_path):
    with zipfile.ZipFile(tmp_path / "images.zip", "w") as archive:
        for image in sorted(images.iterdir()):
            archive.write(image, image.name)
    model = shutil.copy(run_dir / "best/model.keras", tmp_path / "copy.keras")
    zipped = list(predict(tmp_path / "images.zip", tmp_path / "no-run", model))
    assert [prediction.answers for prediction in zipped] == [
        prediction.answers for prediction in predict(images, run_dir)
    ]


def test_models_with_same_name_are_named_by_path(run_dir, tmp_path):
    copy = shutil.copy(run_dir / "best/model.keras", tmp_path / "best.keras")
    names = list(Predictor(["best", copy, "odd", "odd"], run_dir).metadata_by_name)
    assert names == [str(run_dir / "best/model.keras"), str(copy), "odd"]


def test_prefetching_is_bounded(run_dir, images):
    files = iter(list(list_image_files(images / "a000.jpg")) * 10 * CHUNK_SIZE)
    next(Predictor([], run_dir).predict_files(files))
    assert len(list(files)) >= 8 * CHUNK_SIZE


def test_sheet_keeps_least_confident_images(run_dir, images):
    sheet, confidences = PredictionSheet(), []
    for prediction, pixels in Predictor([], run_dir).predict_files(list_image_files(images)):
        if pixels is not None:
            sheet.add_prediction(prediction, pixels)
            confidences.append(prediction.confidence)
    assert [prediction.confidence for prediction, _ in sheet.get_entries()] == sorted(confidences)[
        :MAX_SHEET_IMAGES
    ]


def test_sheet_replaces_only_earlier_sheet(run_predict, images, tmp_path):
    sheet = tmp_path / "sheet.png"
    run_predict(images / "a000.jpg", "--sheet", sheet)
    initial_size = Image.open(sheet).size
    run_predict(images, "--sheet", sheet)
    assert Image.open(sheet).size > initial_size
    Image.new("RGB", (4, 4)).save(sheet)
    for option in ("--sheet", "--csv"):
        with pytest.raises(InputError, match=r"already exists.*--force"):
            run_predict(option, sheet, images)
    assert Image.open(sheet).size == (4, 4)


def test_predict_rejects_dataset_labels_unless_forced(run_predict, images, tmp_path):
    image = shutil.copy(images / "a000.jpg", tmp_path)
    labels = tmp_path / "labels.csv"
    labels.write_text("path,label\na000.jpg,cat\n")
    with pytest.raises(InputError, match=r"labels\.csv.*--force"):
        run_predict(tmp_path, "--csv", labels)
    assert labels.read_text() == "path,label\na000.jpg,cat\n"
    run_predict(image, "--csv", labels, "--force")
    run_predict(image, "--csv", labels, "--model", "odd", "--model", "best")
    run_predict(image, "--csv", labels)
    assert {path.name for path in tmp_path.iterdir()} == {"a000.jpg", "labels.csv"}


def test_failed_predict_keeps_previous_outputs(run_predict, images, tmp_path):
    options = ["--csv", tmp_path / "out.csv", "--sheet", tmp_path / "out.png"]
    run_predict(images / "a000.jpg", *options)
    expected = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match="could be read"):
        run_predict(images / CORRUPT_FILE, *options)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == expected


def test_predict_raises_on_invalid_path_before_iteration(run_dir, images, tmp_path):
    with pytest.raises(InputError, match="typo does not exist"):
        predict([images, tmp_path / "typo"], run_dir)
    with pytest.raises(InputError, match="no images in"):
        predict(tmp_path, run_dir)
    with pytest.raises(InputError, match="no run in"):
        predict(images, tmp_path)


def test_non_image_file_gets_row_only_if_requested(run_dir, tmp_path):
    (tmp_path / "notes.txt").write_text("about the images")
    (tmp_path / "empty.png").touch()
    rows = [
        (prediction.path, prediction.error)
        for prediction in predict([tmp_path, tmp_path / "notes.txt"], run_dir)
    ]
    assert rows == [
        (str(tmp_path / "empty.png"), "empty file"),
        (str(tmp_path / "notes.txt"), "not an image"),
    ]


def test_command_raises_if_no_image_is_readable(run_predict, images):
    with pytest.raises(InputError, match="No image could be read"):
        run_predict(images / CORRUPT_FILE)


def test_model_name_comes_from_registry(run_dir, tmp_path):
    run = RunDirectory(shutil.copytree(run_dir, tmp_path / "run"))
    run.registry.register_models({"third": ModelDirectory(run.path / "best")}, OBJECTIVE)
    assert list(Predictor((), run.path).metadata_by_name) == ["third"]
