"""A custom search space: catdog-tune search docs/examples/own_space.py:build --data IMAGES"""

import keras
from keras import layers


def build(hp, classes):
    x = pixels = keras.Input((48, 48, 3))
    x = layers.Rescaling(1 / 255)(x)
    for block in range(hp.Int("blocks", 2, 3)):
        x = layers.Conv2D(16 * 2**block, 3, activation="relu")(x)
        x = layers.MaxPooling2D()(x)
    x = layers.GlobalMaxPooling2D()(x)
    model = keras.Model(pixels, layers.Dense(classes, activation="softmax")(x))
    learning_rate = hp.Float("learning_rate", 1e-3, 1e-2, sampling="log")
    model.compile(keras.optimizers.Adam(learning_rate), "sparse_categorical_crossentropy")
    return model
