"""A built-in space in one of KerasTuner's own tuners: python stock_tuner.py IMAGES"""

import sys

import keras
import keras_tuner

import catdog_tune

train, validation = (
    keras.utils.image_dataset_from_directory(f"{sys.argv[1]}/{split}", image_size=(64, 64))
    for split in ("train", "validation")
)
fixed_values = keras_tuner.HyperParameters()
fixed_values.Fixed("input_size", 32)
fixed_values.Fixed("filters", 16)

tuner = keras_tuner.RandomSearch(
    catdog_tune.space("scratch", classes=len(train.class_names)),
    objective="val_accuracy",
    max_trials=1,
    hyperparameters=fixed_values,
    seed=1,
    directory="runs/stock",
)
tuner.search(train, validation_data=validation, epochs=1, verbose=0)
print("best score:", tuner.oracle.get_best_trials()[0].score)
