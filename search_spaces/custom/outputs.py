"""Interprets a user's model as it was written: softmax, sigmoid or logits, with its own loss."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

type Tensor = Any
EPSILON = 1e-7


def has_logits_output(model: keras.Model) -> bool:
    """Inspect the last layer that changes the values, as the values alone are ambiguous."""
    operation = model.outputs[0]._keras_history.operation
    while isinstance(
        operation, keras.layers.Flatten | keras.layers.Reshape | keras.layers.Identity
    ) or (
        getattr(operation, "activation", None) is keras.activations.linear and not operation.weights
    ):
        operation = operation.input._keras_history.operation
    if isinstance(operation, keras.Model):
        return has_logits_output(operation)
    activation = getattr(operation, "activation", type(operation))
    return getattr(activation, "__name__", "").lower() not in ("softmax", "sigmoid")


def convert_to_logits(outputs: Tensor, from_logits: bool) -> Tensor:
    """Return one logit for each class, from logits or probabilities of width 1 or more."""
    if outputs.shape[-1] == 1:
        negative = outputs * -0.5 if from_logits else 1.0 - outputs
        outputs = ops.concatenate([negative, outputs * 0.5 if from_logits else outputs], axis=-1)
    return outputs if from_logits else ops.log(outputs + EPSILON)


def get_compiled_loss(model: keras.Model) -> Any:
    loss = getattr(model, "loss", None)
    if isinstance(loss, dict | list | tuple):
        loss = keras.tree.flatten(loss)[0]
    return keras.losses.get(loss)


def get_loss_name(loss: Any) -> str:
    return str(getattr(loss, "__name__", type(loss).__name__)).lower()


def create_loss_function(model: keras.Model) -> Callable[[Tensor, Tensor], Tensor]:
    """Return the model's loss for each example, as a function of class indices and outputs."""
    from_logits = has_logits_output(model)
    loss, output_count = get_compiled_loss(model), model.output_shape[1]

    def compute_loss(labels: Tensor, outputs: Tensor) -> Tensor:
        if loss is None:
            logits = convert_to_logits(outputs, from_logits)
            return keras.losses.sparse_categorical_crossentropy(labels, logits, from_logits=True)
        if output_count == 1:
            labels = ops.cast(labels[:, None], "float32")
        elif "sparse" not in get_loss_name(loss):
            labels = ops.one_hot(labels, output_count)
        return (loss.call if isinstance(loss, keras.Loss) else loss)(labels, outputs)

    return compute_loss
