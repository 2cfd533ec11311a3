"""Compare every block and the final pooling of each backbone with timm's, on real images.

torch is not a dependency of catdog-tune, so timm runs in a separate environment:

    python -m venv /tmp/timm && /tmp/timm/bin/pip install timm
    python benchmarks/compare_with_timm.py IMAGES --timm-python /tmp/timm/bin/python

--backbone takes a built-in name or a hub name. --architecture takes a timm architecture, whose
randomly initialized weights are saved and then resolved as a directory, so nothing is downloaded.
The exit status is 1 if any difference, relative to that output's largest value, exceeds 1e-3.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

TOLERANCE = 1e-3
# Even, odd and the smallest: strided padding and position embeddings differ in each.
DEFAULT_INPUT_SIZES = (224, 161, 32)
PIXELS_FILE_NAME, FEATURES_FILE_NAME = "pixels.npz", "features.npz"


def save_random_weights(architecture: str, directory: str) -> None:
    """Runs in timm's environment."""
    import timm
    import torch
    from timm.models._hub import save_for_hf

    torch.manual_seed(0)
    model = timm.create_model(architecture)
    with torch.no_grad():
        # Biases, layer scales and tokens start at or near a constant, which would hide errors.
        for key, tensor in model.state_dict().items():
            if tensor.is_floating_point() and (tensor.ndim == 1 or key.endswith("_token")):
                tensor += 0.1 * torch.rand_like(tensor)
    save_for_hf(model, directory, safe_serialization=True)


def split_timm_model(model: Any) -> list[Any]:
    """Return a callable for each of our blocks."""
    from torch.nn import Sequential

    if hasattr(model, "patch_embed"):

        def apply_first_block(x: Any) -> Any:
            return model.blocks[0](model.norm_pre(model._pos_embed(model.patch_embed(x))))

        return [apply_first_block, *model.blocks[1:]]
    if hasattr(model, "stages"):
        return [Sequential(model.stem, model.stages[0]), *model.stages[1:]]
    if hasattr(model, "conv_stem"):
        head = [Sequential(model.conv_head, model.bn2)] if hasattr(model, "bn2") else []
        return [Sequential(model.conv_stem, model.bn1, model.blocks[0]), *model.blocks[1:], *head]
    stops = [
        index + 1 for index, layer in enumerate(model.features) if "Pool" in type(layer).__name__
    ]
    stages = [model.features[start:stop] for start, stop in zip([0, *stops], stops, strict=False)]
    return [*stages, model.pre_logits]


def save_timm_features(model_name: str, directory: str) -> None:
    """Runs in timm's environment, with timm's own loading and preprocessing."""
    import timm
    import torch

    features = {}
    for size, pixels in np.load(Path(directory, PIXELS_FILE_NAME)).items():
        model = timm.create_model(model_name, pretrained=True).eval()
        is_transformer = hasattr(model, "patch_embed")
        if is_transformer:
            model.set_input_size((int(size), int(size)))
        mean, std = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
        x = inputs = ((torch.tensor(pixels) / 255 - mean) / std).permute(0, 3, 1, 2)
        with torch.no_grad():
            for index, block in enumerate(split_timm_model(model)):
                x = block(x)
                features[f"{size}/{index}"] = x if is_transformer else x.permute(0, 2, 3, 1)
            x = model.forward_features(inputs)
            if is_transformer:
                final = torch.cat([x[:, 0], x[:, model.num_prefix_tokens :].mean(1)], 1)
            elif hasattr(model, "pre_logits"):  # VGG's dense layers are compared as a block
                final = x.mean((2, 3))
            else:
                final = model.forward_head(x, pre_logits=True)
        features[f"{size}/final"] = final
    np.savez(Path(directory, FEATURES_FILE_NAME), **features)


def compute_differences(backbone: Any, pixels: np.ndarray, expected: Any) -> dict[str, float]:
    """Return the largest relative difference of each block and of the final pooling."""
    from tuner.runtime.backend import load_keras

    keras = load_keras()
    size = pixels.shape[1]
    x = inputs = keras.Input((size, size, 3))
    outputs = {}
    for index in range(backbone.block_count):
        outputs[str(index)] = x = backbone.apply_blocks(x, index, index + 1)
    stop = backbone.block_count
    outputs["final"] = backbone.pool_features(x, stop, "final")
    if backbone.architecture.dense_block_count and size == 224:
        outputs[str(stop)] = backbone.apply_blocks(x, stop, stop + 1)
    actual = keras.Model(inputs, outputs)(pixels.astype(np.float32))
    differences = {}
    for key in outputs:
        reference = expected[f"{size}/{key}"].reshape(actual[key].shape)
        error = np.abs(np.asarray(actual[key]) - reference).max()
        differences[key] = float(error / np.abs(reference).max())
    return differences


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("images", type=Path, help="a directory with JPEG files at any depth")
    parser.add_argument("--timm-python", required=True, help="an interpreter that has timm")
    parser.add_argument("--backbone", nargs="+", default=[], help="default: every built-in one")
    parser.add_argument("--architecture", nargs="+", default=[])
    parser.add_argument("--input-size", nargs="+", type=int, default=DEFAULT_INPUT_SIZES)
    parser.add_argument("--image-count", type=int, default=2)
    return parser.parse_args()


def run_benchmark(options: argparse.Namespace, directory: Path) -> int:
    from search_spaces.backbones import BACKBONES, resolve_backbone

    def run_in_timm(function: Any, *arguments: object) -> None:
        command = [options.timm_python, __file__, function.__name__, *map(str, arguments)]
        subprocess.run(command, check=True)

    paths = sorted(options.images.rglob("*.jpg"))
    paths = paths[:: max(1, len(paths) // options.image_count)][: options.image_count]
    images = [Image.open(path).convert("RGB") for path in paths]
    batches = {
        str(size): np.stack([image.resize((size, size)) for image in images])
        for size in options.input_size
    }
    np.savez(directory / PIXELS_FILE_NAME, **batches)
    references = list(options.backbone)
    for architecture in options.architecture:
        references.append(directory / architecture)
        run_in_timm(save_random_weights, architecture, references[-1])

    all_differences = []
    for reference in references or BACKBONES:
        backbone = resolve_backbone(reference)
        repo = backbone.weights.repo
        model_name = f"hf-hub:{repo}" if repo else f"local-dir:{reference}"
        run_in_timm(save_timm_features, model_name, directory)
        with np.load(directory / FEATURES_FILE_NAME) as expected:
            for size, pixels in batches.items():
                differences = compute_differences(backbone, pixels, expected)
                all_differences += differences.values()
                key = max(differences, key=differences.__getitem__)
                print(f"{backbone.name} at {size} px: {differences[key]:.1e}, at output {key}")
    max_difference = np.max(all_differences)
    print(f"Largest relative difference on {len(images)} images: {max_difference:.1e}")
    return 0 if max_difference <= TOLERANCE else 1


if __name__ == "__main__":
    timm_functions = {each.__name__: each for each in (save_random_weights, save_timm_features)}
    if sys.argv[1:] and sys.argv[1] in timm_functions:
        timm_functions[sys.argv[1]](*sys.argv[2:])
    else:
        with tempfile.TemporaryDirectory() as temporary_directory:
            sys.exit(run_benchmark(parse_arguments(), Path(temporary_directory)))
