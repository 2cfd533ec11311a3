import json

import numpy as np
import pytest
from safetensors.numpy import save_file

WIDTH = 64


def get_module_shapes(weight_shapes):
    """Return the shapes of a weight and a bias for each module."""
    biases = {f"{module}.bias": shape[:1] for module, shape in weight_shapes.items()}
    return biases | {f"{module}.weight": shape for module, shape in weight_shapes.items()}


def get_mlp_shapes(module):
    return {f"{module}.mlp.fc1": (4 * WIDTH, WIDTH), f"{module}.mlp.fc2": (WIDTH, 4 * WIDTH)}


def get_vit_shapes():
    modules = {"patch_embed.proj": (WIDTH, 3, 14, 14), "norm": (WIDTH,)} | get_mlp_shapes(
        "blocks.0"
    )
    modules |= {"blocks.0.attn.qkv": (3 * WIDTH, WIDTH), "blocks.0.attn.proj": (WIDTH, WIDTH)}
    modules |= {"blocks.0.norm1": (WIDTH,), "blocks.0.norm2": (WIDTH,)}
    tokens = {"cls_token": (1, 1, WIDTH), "reg_token": (1, 4, WIDTH), "pos_embed": (1, 9, WIDTH)}
    return get_module_shapes(modules) | tokens


def get_convnext_shapes():
    modules = {"stem.0": (WIDTH, 3, 4, 4), "stem.1": (WIDTH,), "head.norm": (WIDTH,)}
    scales = {}
    for index in range(4):
        stage, unit = f"stages.{index}", f"stages.{index}.blocks.0"
        modules |= {
            f"{stage}.downsample.0": (WIDTH,),
            f"{stage}.downsample.1": (WIDTH, WIDTH, 2, 2),
        }
        modules |= {f"{unit}.conv_dw": (WIDTH, 1, 7, 7), f"{unit}.norm": (WIDTH,)}
        modules |= get_mlp_shapes(unit)
        scales[f"{unit}.gamma"] = (WIDTH,)
    return get_module_shapes(modules) | scales


@pytest.fixture
def write_timm_directory(tmp_path):
    """Return a function that writes a small ViT or ConvNeXt with random weights."""

    def write_directory(architecture, **config):
        shapes = get_convnext_shapes() if "convnext" in architecture else get_vit_shapes()
        rng = np.random.default_rng(0)
        tensors = {
            key: rng.normal(0, 0.2, shape).astype(np.float16) for key, shape in shapes.items()
        }
        directory = tmp_path / architecture
        directory.mkdir()
        save_file(tensors, directory / "model.safetensors")
        pretrained_config = {"mean": [0.5] * 3, "std": [0.25] * 3, "license": "mit"}
        config = {"architecture": architecture, "pretrained_cfg": pretrained_config} | config
        (directory / "config.json").write_text(json.dumps(config))
        return directory

    return write_directory
