"""The optimizers that the spaces choose from."""

from typing import Any

import keras
from keras import ops

from results.records import Config

type Tensor = Any
MUON_LEARNING_RATE_RATIO = 6.0  # of the kernels' learning rate to that of the other weights
MUON_MOMENTUM = 0.9
NEWTON_SCHULZ_STEPS = 3


def orthogonalize_matrix(matrix: Tensor, dtype: str = "float32") -> Tensor:
    """Push every singular value of a tall matrix towards 1, by Newton-Schulz steps."""
    matrix = ops.cast(matrix * ops.rsqrt(ops.sum(ops.square(matrix)) + 1e-12), dtype)
    identity = ops.eye(matrix.shape[1], dtype=dtype)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = ops.matmul(ops.transpose(matrix), matrix)
        step = 3.4445 * identity - 4.775 * gram + 2.0315 * ops.matmul(gram, gram)
        matrix = ops.matmul(matrix, step)
    return ops.cast(matrix, "float32")


@keras.saving.register_keras_serializable("catdog_tune")
class ConvolutionMuon(keras.optimizers.AdamW):
    """Muon on convolution kernels, AdamW on the rest. Keras's own Muon skips 4-D kernels."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._product_dtype = keras.config.dtype_policy().compute_dtype

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        if len(variable.shape) != 4:
            super().update_step(gradient, variable, learning_rate)
            return
        momentum = self._momentums[self._get_variable_index(variable)]
        updated = MUON_MOMENTUM * momentum + gradient
        self.assign(momentum, updated)
        nesterov = ops.reshape(gradient + MUON_MOMENTUM * updated, (-1, variable.shape[-1]))
        direction = ops.reshape(orthogonalize_matrix(nesterov, self._product_dtype), variable.shape)
        # The base class has decayed the kernel at the lower learning rate; this adds the remainder.
        decay = (MUON_LEARNING_RATE_RATIO - 1) * self.weight_decay * variable
        self.assign_sub(variable, learning_rate * (MUON_LEARNING_RATE_RATIO * direction + decay))


@keras.saving.register_keras_serializable("catdog_tune")
class FineTuningAdam(keras.optimizers.Adam):
    """Adam with the pretrained layers' learning rate scaled by `backbone_factor`."""

    def __init__(self, backbone_factor: float, **options: Any) -> None:
        super().__init__(**options)
        self.backbone_factor = backbone_factor

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        path = self._trainable_variables[self._get_variable_index(variable)].path
        factor = 1.0 if "classifier_" in path else self.backbone_factor
        super().update_step(gradient, variable, learning_rate * factor)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "backbone_factor": self.backbone_factor}


def create_optimizer(config: Config) -> keras.optimizers.Optimizer:
    name, learning_rate = config.get("optimizer", "adam"), float(config["learning_rate"])
    if name == "sgd":
        return keras.optimizers.SGD(learning_rate, momentum=0.9)
    if name == "adam":
        if config.get("tuned_blocks"):
            return FineTuningAdam(
                config.get("backbone_rate_share", 0.02), learning_rate=learning_rate
            )
        return keras.optimizers.Adam(learning_rate)
    optimizer_class = ConvolutionMuon if name == "muon" else keras.optimizers.AdamW
    optimizer = optimizer_class(learning_rate, weight_decay=config.get("weight_decay", 0.0))
    optimizer.exclude_from_weight_decay(var_names=["bias", "beta", "gamma"])
    return optimizer
