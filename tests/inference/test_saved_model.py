import subprocess
import sys
import zipfile

import numpy as np
import pytest

from results.errors import InputError
from tuner.inference.saved_model import (
    METADATA_FILE,
    Classifier,
    ModelMetadata,
    read_model_metadata,
)
from tuner.runtime.backend import load_keras


@pytest.fixture(scope="module")
def classifier(run_dir):
    return Classifier(run_dir / "best/model.keras")


def test_plain_keras_loads_file_and_matches_classifier(run_dir, classifier, pixels):
    plain = load_keras().saving.load_model(run_dir / "best/model.keras")
    probabilities = classifier.predict_probabilities(pixels)
    assert probabilities.dtype == np.float32
    assert probabilities.std(axis=0).min() > 0.05
    np.testing.assert_allclose(probabilities, plain.predict(pixels, verbose=0), atol=1e-5)


def test_probabilities_do_not_depend_on_other_images(classifier, pixels):
    expected = classifier.predict_probabilities(pixels)
    for index in range(len(pixels)):
        modified = 255 - pixels[: index + 1]
        modified[index] = pixels[index]
        actual = classifier.predict_probabilities(modified)[index]
        np.testing.assert_array_equal(actual, expected[index])


def test_batch_index_changes_probabilities_only_by_rounding(classifier, pixels):
    expected = classifier.predict_probabilities(pixels)
    individual = np.concatenate([classifier.predict_probabilities(image[None]) for image in pixels])
    np.testing.assert_allclose(individual, expected, rtol=0, atol=1e-6)
    reordered = classifier.predict_probabilities(pixels[::-1])[::-1]
    np.testing.assert_allclose(reordered, expected, rtol=0, atol=1e-6)


def test_classifier_accepts_memory_map_and_empty_input(classifier, pixels, tmp_path):
    np.save(tmp_path / "pixels.npy", pixels)
    mapped = np.load(tmp_path / "pixels.npy", mmap_mode="r")
    np.testing.assert_array_equal(*map(classifier.predict_probabilities, (mapped, pixels)))
    assert classifier.predict_probabilities(pixels[:0]).shape == (0, 2)


def test_model_is_traced_once(classifier, pixels):
    if load_keras().backend.backend() != "tensorflow":
        pytest.skip("counts TensorFlow's traces")
    for count in (1, 9, 37):
        classifier.predict_probabilities(pixels[:count])
    assert classifier.model.predict_function.experimental_get_tracing_count() == 1


def test_metadata_is_read_without_importing_keras(run_dir):
    assert read_model_metadata(run_dir / "best/model.keras") == ModelMetadata(
        "best", ("cat", "dog"), 32
    )
    script = (
        "import sys; from tuner.inference.saved_model import read_model_metadata; "
        "read_model_metadata(sys.argv[1]); sys.exit('keras' in sys.modules)"
    )
    assert (
        subprocess.run([sys.executable, "-c", script, run_dir / "best/model.keras"]).returncode == 0
    )


def test_classifier_raises_on_missing_or_damaged_file(run_dir, tmp_path):
    path = tmp_path / "model.keras"
    with pytest.raises(InputError, match="No such file"):
        Classifier(path)
    path.write_bytes((run_dir / "best/model.keras").read_bytes()[:5000])
    with pytest.raises(InputError, match="damaged"):
        Classifier(path)
    with (
        zipfile.ZipFile(run_dir / "best/model.keras") as original,
        zipfile.ZipFile(path, "w") as broken,
    ):
        broken.writestr(METADATA_FILE, original.read(METADATA_FILE))
    with pytest.raises(InputError, match="Keras cannot load"):
        Classifier(path)
