"""Validates a user's model before the first trial."""

import traceback
from typing import Any

import keras
from keras import ops

from results.errors import InputError
from search_spaces.custom.outputs import (
    create_loss_function,
    get_compiled_loss,
    get_loss_name,
    has_logits_output,
)


def format_user_error(error: BaseException, origin: str) -> str:
    line_numbers = [
        f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == origin
    ]
    first_line = next(iter(str(error).strip().splitlines()), "")
    return f"{type(error).__name__}: {first_line}" + (
        f" (line {line_numbers[-1]})" if line_numbers else ""
    )


def validate_model(model: Any, class_count: int) -> None:
    if not isinstance(model, keras.Model):
        raise InputError(f"The space must return a keras.Model, not {type(model).__name__}.")
    if not getattr(model, "inputs", None):
        raise InputError("The model must begin with keras.Input((size, size, 3)).")
    shape = model.input_shape
    if len(model.inputs) != 1 or len(shape) != 4 or not shape[1] or shape[2:] != (shape[1], 3):
        raise InputError(f"The model must take one input of shape (size, size, 3), not {shape}.")
    valid_shapes = [(None, class_count), (None, 1)] if class_count == 2 else [(None, class_count)]
    if model.output_shape not in valid_shapes:
        raise InputError(
            f"The data set has {class_count} classes, but the model's output is "
            f"{model.output_shape}. Take the count as an argument named `classes`, "
            "and end in Dense(classes)."
        )
    if type(model).train_step is not keras.Model.train_step:
        raise InputError("The model has its own `train_step`, which would never be called.")
    if not _has_only_stock_objects(keras.saving.serialize_keras_object(model)["config"]):
        raise InputError(
            "The model holds a custom layer, a Lambda or a custom function, so plain Keras could "
            "not load the winner. Use Keras's own layers, or keras.ops on the tensors."
        )


def _has_only_stock_objects(config: Any) -> bool:
    if isinstance(config, list | tuple):
        return all(map(_has_only_stock_objects, config))
    if not isinstance(config, dict):
        return True
    if "class_name" in config and "module" in config:
        module = str(config["module"]).split(".")[0]
        if module != "keras" or config["class_name"] == "Lambda":
            return False
    return all(
        _has_only_stock_objects(value) for name, value in config.items() if name != "compile_config"
    )


def validate_loss(model: keras.Model) -> None:
    has_logit_outputs, loss = has_logits_output(model), get_compiled_loss(model)
    if (
        loss
        and has_logit_outputs
        and "crossentropy" in get_loss_name(loss)
        and not _expects_logits(loss)
    ):
        raise InputError(
            "The model gives logits, but its loss expects probabilities. End it in a softmax, or "
            "give the loss from_logits=True."
        )
    try:
        outputs = ops.full((2, model.output_shape[1]), 0.5)
        create_loss_function(model)(ops.convert_to_tensor([0, 1]), outputs)
    except Exception as error:
        raise InputError(
            f"The model's loss does not accept its outputs: {format_user_error(error, '')}"
        ) from error
    if loss and model.output_shape[1] == 1 and "categorical" in get_loss_name(loss):
        raise InputError("A model with one output needs a binary loss, not a categorical one.")


def _expects_logits(loss: Any) -> bool:
    return isinstance(loss, keras.Loss) and bool(loss.get_config().get("from_logits"))
