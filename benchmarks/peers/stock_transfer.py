"""Stock KerasTuner Hyperband on a frozen MobileNetV2, which it runs in every epoch.

The backbone is catdog-tune's own, so both have the same weights. It is faster than that of
keras.applications, which favours this peer.

    python benchmarks/peers/stock_transfer.py DATA_DIRECTORY SEED
"""

import keras
import keras_tuner
from stock import search_and_score

from search_spaces.backbones import BACKBONES

INPUT_SIZE = 160
BACKBONE = BACKBONES["mobilenetv2"]


def build_frozen_mobilenet(hp: keras_tuner.HyperParameters) -> keras.Model:
    x = pixels = keras.Input((INPUT_SIZE, INPUT_SIZE, 3))
    if hp.Boolean("augment"):
        x = keras.layers.RandomRotation(0.1)(keras.layers.RandomFlip("horizontal")(x))
    x = keras.layers.GlobalAveragePooling2D()(BACKBONE.apply_blocks(x, 0, BACKBONE.block_count))
    if units := hp.Choice("units", [0, 64, 128]):
        x = keras.layers.Dense(units, activation="relu")(x)
    x = keras.layers.Dropout(hp.Float("dropout", 0, 0.5))(x)
    model = keras.Model(pixels, keras.layers.Dense(1, activation="sigmoid")(x))
    optimizer = keras.optimizers.Adam(hp.Float("learning_rate", 1e-4, 3e-3, sampling="log"))
    model.compile(optimizer, loss="binary_crossentropy", metrics=["accuracy"])
    return model


if __name__ == "__main__":
    search_and_score(build_frozen_mobilenet, INPUT_SIZE)
