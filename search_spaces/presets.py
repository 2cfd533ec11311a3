"""Named models: the hand-built networks of the well-known tutorials, as configurations."""

from results.records import Config

# Each of these is its space's first proposal, trained as a winner would be but with no search.
FIRST_CONFIGURATIONS = {"scratch-first": "scratch", "transfer-first": "transfer"}
FIRST_VALUES: dict[str, Config] = {"scratch": {}, "transfer": {"backbone": "mobilenetv2"}}

_PLAIN: Config = {
    "stem_stride": 0,
    "filters": 32,
    "depth": 2,
    "pooling": True,
    "pool_padding": "valid",
    "padding": "same",
    "batch_norm": False,
    "residual": False,
    "pixel_scaling": [1 / 255, 0],
    "head": "flatten",
    "dense_units": 64,
    "dropout": 0.0,
    "label_smoothing": 0.0,
    "optimizer": "adam",
    "learning_rate": 0.001,
    "batch_size": 32,
}
_GENERATOR = {"shear": 0.2, "zoom": 0.2, "flip": True}
_THREE_BLOCKS = {**_PLAIN, **_GENERATOR, "depth": 3, "padding": "valid"}
_VGG_STYLE = {
    **_PLAIN,
    "input_size": 32,
    "filters": 64,
    "depth": 3,
    "initializer": "he_uniform",
    "dense_units": 128,
    "optimizer": "sgd",
    "learning_rate": 0.01,
    "batch_size": 20,
    "epochs": 5,
}
_FROZEN: Config = {
    "tuned_blocks": 0,
    "head": "flatten",
    "dense_units": 0,
    "dropout": 0.5,
    "output_initializer": "glorot_uniform",
    "learning_rate": 0.001,
}

# What a configuration with its own `epochs`, and so trained as a tutorial is, may leave out.
TUTORIAL_DEFAULTS = {
    "scratch": {**_PLAIN, "input_size": 96},
    "transfer": {**_FROZEN, "input_size": 160},
}

# With `patience`, training stops after that many epochs without improvement and keeps the best one.
TUTORIALS: dict[str, Config] = {
    "two-block": {
        **_PLAIN,
        "input_size": 150,
        "padding": "valid",
        "dropout": 0.6,
        "epochs": 20,
        "patience": 3,
    },
    "no-pooling": {**_PLAIN, "input_size": 96, "pooling": False, "epochs": 8, "patience": 2},
    "pooling": {**_PLAIN, "input_size": 96, "epochs": 8, "patience": 2},
    "regularized": {
        **_PLAIN,
        "input_size": 96,
        "depth": 3,
        "dense_units": 128,
        "dropout": 0.5,
        "flip": True,
        "rotation": 72,
        "epochs": 15,
        "patience": 3,
    },
    "three-block": {**_THREE_BLOCKS, "input_size": 128, "dense_units": 128, "epochs": 40},
    "three-block-dropout": {**_THREE_BLOCKS, "input_size": 150, "dropout": 0.5, "epochs": 30},
    "one-block": {**_VGG_STYLE, "depth": 1},
    "vgg-style": _VGG_STYLE,
    "vgg-style-batchnorm": {
        **_VGG_STYLE,
        "batch_norm": True,
        "block_dropout": [0.2, 0.3, 0.5],
        "head_batch_norm": True,
        "dropout": 0.5,
        "epochs": 10,
    },
    "vgg16-frozen": {
        **_FROZEN,
        "backbone": "vgg16",
        "input_size": 150,
        "dense_units": 64,
        "epochs": 20,
        "patience": 3,
    },
    "vgg16-last-layer": {
        **_FROZEN,
        **_GENERATOR,
        "backbone": "vgg16",
        "input_size": 224,
        "backbone_dense_layers": True,
        "dropout": 0.0,
        "epochs": 5,
    },
    "mobilenetv2-frozen": {
        **_FROZEN,
        "backbone": "mobilenetv2",
        "input_size": 96,
        "head": "average",
        "epochs": 5,
        "patience": 2,
    },
}


def get_space_name(config: Config) -> str:
    return "transfer" if "backbone" in config else "scratch"
