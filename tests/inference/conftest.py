import numpy as np
import pytest
from simulated_runs import OBJECTIVE, create_model_record

from results.storage.model_directory import ModelDirectory
from results.storage.predictions import SAMPLES_FILE, SampleImages
from results.storage.run_directory import RunDirectory
from tuner.inference.saved_model import ModelMetadata, save_model
from tuner.runtime.backend import load_keras

SPECIAL_CHARACTER_CLASSES = ("=1+1", "[bold]", "<script>\x1b[2J")


def build_member(size, class_count, is_augmented):
    keras = load_keras()
    layers = keras.layers
    x = pixels = keras.Input((size, size, 3))
    if is_augmented:  # as in a custom search space's model
        for layer in (layers.RandomFlip(), layers.RandomRotation(0.2), layers.RandomZoom(0.2)):
            x = layer(x)
    x = layers.Conv2D(8, 3, strides=2)(layers.Rescaling(1 / 64, -2)(x))
    x = layers.ReLU()(layers.BatchNormalization()(layers.MaxPooling2D()(x)))
    x = layers.Dropout(0.5)(layers.Flatten()(x))
    return keras.Model(pixels, layers.Dense(class_count)(x))


def build_ensemble(size, class_count):
    """Build a model like a saved ensemble: flipped views, a resized member, a temperature."""
    keras = load_keras()
    layers = keras.layers
    keras.utils.set_random_seed(size)
    pixels = keras.Input((size, size, 3))
    first, second = (
        build_member(size, class_count, True),
        build_member(size - 7, class_count, False),
    )
    views = [
        first(pixels),
        first(keras.ops.flip(pixels, axis=2)),
        second(layers.Resizing(size - 7, size - 7)(pixels)),
    ]
    return keras.Model(pixels, layers.Softmax()(layers.Rescaling(1.3)(layers.Average()(views))))


@pytest.fixture(scope="session")
def run_dir(tmp_path_factory):
    """A run with two saved models and no training data."""
    run = RunDirectory(tmp_path_factory.mktemp("run"))
    run.update_settings(data_path="missing")
    models = [
        ModelMetadata("best", ("cat", "dog"), 32),
        ModelMetadata("odd", SPECIAL_CHARACTER_CLASSES, 24),
    ]
    directories = {each.name: ModelDirectory(run.path / each.name) for each in models}
    for metadata, directory in zip(models, directories.values(), strict=True):
        model = build_ensemble(metadata.input_size, len(metadata.classes))
        directory.path.mkdir()
        save_model(model, metadata, directory.model_path)
        directory.write_record(create_model_record())
    run.registry.register_models(directories, OBJECTIVE)
    pixels = np.random.default_rng(0).integers(0, 256, (6, 40, 40, 3), np.uint8)
    SampleImages(np.arange(6) % 2, pixels).save(run.path / SAMPLES_FILE)
    return run.path


@pytest.fixture(scope="session")
def pixels():
    return np.random.default_rng(1).integers(0, 256, (37, 32, 32, 3), np.uint8)
