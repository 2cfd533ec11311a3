"""Search, report, predict and export from a plain script: python from_python.py IMAGES"""

import sys

import keras

import catdog_tune


def build_tiny(hp, classes):
    return keras.Sequential(
        [
            keras.Input((32, 32, 3)),
            keras.layers.Rescaling(1 / 255),
            keras.layers.Conv2D(hp.Choice("filters", [8, 16]), 3, activation="relu"),
            keras.layers.GlobalMaxPooling2D(),
            keras.layers.Dense(classes),
        ]
    )


data_directory = sys.argv[1]
print(catdog_tune.inspect(data_directory)["splits"])

search_status = catdog_tune.search(
    build_tiny, data=data_directory, run_dir="runs/tiny", max_trials=2, max_epochs=2
)
print("best trial:", search_status["best"])

print(catdog_tune.report(run_dir="runs/tiny")["verdict"])

prediction = next(catdog_tune.predict(data_directory, run_dir="runs/tiny"))
print(prediction.path, prediction.label, prediction.confidence)

catdog_tune.export("keras", "tiny.keras", run_dir="runs/tiny")
