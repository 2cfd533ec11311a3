"""Checkpoints as .npz archives that name each variable by its layer."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from results.errors import CatdogError
from results.storage.migration import name_checkpoint_arrays

type Variables = dict[str, Any]


def name_variables(model: keras.Model, optimizer: keras.Optimizer | None = None) -> Variables:
    """Return `model.weights`, then `optimizer.variables`, under names that every build shares."""
    names_by_id: dict[int, str] = {}
    name_counts = Counter[str]()

    def make_unique(name: str) -> str:
        name_counts[name] += 1
        return name if name_counts[name] == 1 else f"{name}:{name_counts[name]}"

    for layer_path, layer in _walk_layers(model, "model"):
        for weight in layer.weights:
            if id(weight) not in names_by_id:
                names_by_id[id(weight)] = make_unique(f"{layer_path}/{weight.name}")
    variables = {names_by_id[id(weight)]: weight for weight in model.weights}
    # Keras names a slot variable after its weight's path, as in conv2d_7_kernel_momentum.
    weight_names = {each.path.replace("/", "_"): name for name, each in variables.items()}
    for variable in optimizer.variables if optimizer else ():
        prefix = variable.name
        while prefix and prefix not in weight_names:
            prefix = prefix.rpartition("_")[0]
        name = weight_names.get(prefix, "") + variable.name.removeprefix(prefix)
        variables[make_unique(f"optimizer/{name}")] = variable
    return variables


def serialize_checkpoint(variables: Variables) -> bytes:
    return _serialize_arrays({name: variable.numpy() for name, variable in variables.items()})


def serialize_layer_weights(layer_name: str, **weights: Any) -> bytes:
    """Return the checkpoint of a model whose only weights are those of one named layer."""
    return _serialize_arrays({f"model/{layer_name}/{name}": each for name, each in weights.items()})


def restore_checkpoint(checkpoint: bytes, variables: Variables) -> None:
    """`variables` may omit the optimizer's."""
    with np.load(io.BytesIO(checkpoint)) as stored_arrays:
        arrays = name_checkpoint_arrays(stored_arrays, list(variables))
        for name, variable in variables.items():
            if name not in arrays:
                raise CatdogError(
                    f"The checkpoint has no variable {name}, so the space's code now builds "
                    "another model. Restore that code, or add --restart."
                )
            variable.assign(arrays[name])


def _serialize_arrays(arrays: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def _walk_layers(layer: keras.Layer, path: str) -> Iterator[tuple[str, keras.Layer]]:
    """Yield inner layers first. Keras numbers unnamed layers per process; this, per model."""
    class_counts = Counter[str]()
    for inner_layer in layer.layers if isinstance(layer, keras.Model) else ():
        name, class_name = inner_layer.name, type(inner_layer).__name__
        if re.fullmatch(rf"{class_name.lower()}\d*", name.replace("_", "")):
            class_counts[class_name] += 1
            name = f"{class_name}#{class_counts[class_name]}"
        yield from _walk_layers(inner_layer, f"{path}/{name}")
    yield path, layer
