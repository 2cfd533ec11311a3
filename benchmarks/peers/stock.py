"""Shared by the stock KerasTuner peers: load the images, run one bracket, retrain the winner."""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import keras
import keras_tuner
import numpy as np

MAX_TRIALS = 40  # Stock Hyperband's first bracket: 27 + 9 + 3 + 1.

LabeledImages = tuple[np.ndarray, np.ndarray]


def read_split(directory: Path, size: int) -> LabeledImages:
    if keras.backend.backend() == "tensorflow":
        dataset = keras.utils.image_dataset_from_directory(
            directory, image_size=(size, size), shuffle=False, verbose=False
        )
        pixels, labels = zip(*dataset.as_numpy_iterator(), strict=True)
        return np.concatenate(pixels), np.concatenate(labels)
    # image_dataset_from_directory needs TensorFlow, which a JAX environment may lack.
    classes = sorted(path.name for path in directory.iterdir())
    paths = sorted(directory.glob("*/*"))
    images = [
        keras.utils.load_img(path, target_size=(size, size), interpolation="bilinear")
        for path in paths
    ]
    return np.array(images, "float32"), np.array([classes.index(p.parent.name) for p in paths])


def search_and_score(
    build: Callable[[keras_tuner.HyperParameters], keras.Model], size: int
) -> None:
    """Search the space on the command line's data directory and SEED, and print JSON."""
    data_directory, seed = Path(sys.argv[1]), int(sys.argv[2])
    keras.utils.set_random_seed(seed)
    splits = {
        name: read_split(data_directory / name, size) for name in ("train", "validation", "test")
    }
    with tempfile.TemporaryDirectory() as project_directory:
        tuner = keras_tuner.Hyperband(
            build, objective="val_accuracy", max_epochs=27, seed=seed, directory=project_directory
        )
        tuner.oracle.max_trials = MAX_TRIALS
        tuner.search(*splits["train"], validation_data=splits["validation"], verbose=0)
        [best_trial] = tuner.oracle.get_best_trials(1)

    model = build(best_trial.hyperparameters)
    early_stopping = keras.callbacks.EarlyStopping(
        "val_accuracy", patience=8, restore_best_weights=True
    )
    start_time = time.perf_counter()
    history = model.fit(
        *splits["train"],
        validation_data=splits["validation"],
        epochs=50,
        callbacks=[early_stopping],
        verbose=0,
    )
    trained_image_count = len(history.epoch) * len(splits["train"][0])
    result = {
        "train_images_per_second": trained_image_count / (time.perf_counter() - start_time),
        "val_accuracy": best_trial.score,
        "test_accuracy": model.evaluate(*splits["test"], verbose=0)[1],
        "config": best_trial.hyperparameters.values,
    }
    print(json.dumps(result))
