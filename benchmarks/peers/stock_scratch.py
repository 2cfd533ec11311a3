"""Stock KerasTuner Hyperband on a plain two-class CNN, as its guide teaches it.

python benchmarks/peers/stock_scratch.py DATA_DIRECTORY SEED
"""

import keras
import keras_tuner
from stock import search_and_score

INPUT_SIZE = 96


def build_cnn(hp: keras_tuner.HyperParameters) -> keras.Model:
    model_layers = [keras.Input((INPUT_SIZE, INPUT_SIZE, 3))]
    if hp.Boolean("augment"):
        model_layers += [keras.layers.RandomFlip("horizontal"), keras.layers.RandomRotation(0.1)]
    model_layers.append(keras.layers.Rescaling(1 / 255))
    first_width = hp.Choice("filters", [16, 32])
    has_batch_norm = hp.Boolean("batch_norm")
    for block_index in range(hp.Int("depth", 2, 5)):
        width = min(first_width << block_index, 256)
        model_layers.append(keras.layers.Conv2D(width, 3, padding="same", activation="relu"))
        if has_batch_norm:
            model_layers.append(keras.layers.BatchNormalization())
        model_layers.append(keras.layers.MaxPooling2D())
    model_layers += [
        keras.layers.Flatten(),
        keras.layers.Dense(hp.Choice("units", [64, 128]), activation="relu"),
        keras.layers.Dropout(hp.Float("dropout", 0, 0.5)),
        keras.layers.Dense(1, activation="sigmoid"),
    ]
    model = keras.Sequential(model_layers)
    optimizer = keras.optimizers.Adam(hp.Float("learning_rate", 1e-4, 3e-3, sampling="log"))
    model.compile(optimizer, loss="binary_crossentropy", metrics=["accuracy"])
    return model


if __name__ == "__main__":
    search_and_score(build_cnn, INPUT_SIZE)
