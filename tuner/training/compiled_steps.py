"""Gradients and compilation, which Keras leaves to its backend."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
from keras import ops

from search_spaces.space import TrainableModel

type Tensor = Any
type StepInputs = dict[str, Tensor]
type LossFunction = Callable[[Tensor, StepInputs], tuple[Tensor, Tensor]]  # loss and accuracy


@dataclass(frozen=True)
class CompiledSteps:
    # Takes the examples, each step's inputs and a step count; returns summed loss and accuracy.
    train_steps: Callable[[Tensor, StepInputs, int], Tensor]
    predict_logits: Callable[[Tensor], Tensor]


def compile_steps(
    trainable: TrainableModel, compute_loss: LossFunction, is_gpu: bool
) -> CompiledSteps:
    if keras.backend.backend() == "jax":
        return _compile_with_jax(trainable, compute_loss)
    return _compile_with_tensorflow(trainable, compute_loss, is_gpu)


def _select_step(steps: StepInputs, index: Tensor) -> StepInputs:
    return {name: values[index] for name, values in steps.items()}


def _apply_gradients(optimizer: keras.Optimizer, gradients: list[Tensor], step: StepInputs) -> None:
    if "learning_rate" in step:
        optimizer.learning_rate = step["learning_rate"]
    if optimizer.loss_scale_factor:  # float16 gradients sometimes overflow
        gradients = [g if g is None else ops.where(ops.isfinite(g), g, 0) for g in gradients]
    optimizer.apply(gradients)


def _compute_logits(trainable: TrainableModel, inputs: Tensor) -> Tensor:
    outputs = trainable.model(ops.cast(inputs, "float32"), training=False)
    return trainable.convert_to_logits(outputs)


def _compile_with_tensorflow(
    trainable: TrainableModel, compute_loss: LossFunction, is_gpu: bool
) -> CompiledSteps:
    import tensorflow as tf

    model, optimizer = trainable.model, trainable.optimizer
    # On a CPU, XLA is several times slower than TensorFlow's own kernels.
    compile_function = tf.function(autograph=False, jit_compile=is_gpu and trainable.supports_jit)

    def train_steps(examples: Tensor, steps: StepInputs, step_count: Tensor) -> Tensor:
        def train_step(index: Tensor, totals: Tensor) -> Tensor:
            step = _select_step(steps, index)
            with tf.GradientTape() as tape:
                loss, accuracy = compute_loss(examples, step)
                scaled_loss = optimizer.scale_loss(loss)
            _apply_gradients(optimizer, tape.gradient(scaled_loss, model.trainable_variables), step)
            return totals + ops.stack([loss, accuracy])

        return ops.fori_loop(0, step_count, train_step, ops.zeros(2))

    compiled_train_steps = compile_function(train_steps)
    return CompiledSteps(
        lambda examples, steps, count: compiled_train_steps(examples, steps, tf.constant(count)),
        compile_function(lambda inputs: _compute_logits(trainable, inputs)),
    )


def _compile_with_jax(trainable: TrainableModel, compute_loss: LossFunction) -> CompiledSteps:
    import jax

    optimizer, weight_variables = trainable.optimizer, trainable.model.trainable_variables
    state_variables = trainable.model.non_trainable_variables + optimizer.variables
    variables = weight_variables + state_variables

    def create_scope(values: list[Tensor]) -> keras.StatelessScope:
        return keras.StatelessScope(list(zip(variables, values, strict=True)), collect_losses=True)

    def compute_scaled_loss(
        weights: list[Tensor], state: list[Tensor], examples: Tensor, step: StepInputs
    ) -> Any:
        with create_scope(weights + state) as scope:
            loss, accuracy = compute_loss(examples, step)
        state = [scope.get_current_value(variable) for variable in state_variables]
        return optimizer.scale_loss(loss), (state, ops.stack([loss, accuracy]))

    @jax.jit
    def run_steps(values: list[Tensor], examples: Tensor, steps: StepInputs, count: Tensor) -> Any:
        def train_step(index: Tensor, carry: Any) -> Any:
            (values, totals), step = carry, _select_step(steps, index)
            weights, state = values[: len(weight_variables)], values[len(weight_variables) :]
            compute_gradients = jax.grad(compute_scaled_loss, has_aux=True)
            gradients, (state, metrics) = compute_gradients(weights, state, examples, step)
            with create_scope(weights + state) as scope:
                _apply_gradients(optimizer, gradients, step)
            return [scope.get_current_value(variable) for variable in variables], totals + metrics

        return ops.fori_loop(0, count, train_step, (values, ops.zeros(2)))

    @jax.jit
    def run_inference(values: list[Tensor], inputs: Tensor) -> Tensor:
        with create_scope(values):
            return _compute_logits(trainable, inputs)

    def get_values() -> list[Tensor]:
        return [variable.value for variable in variables]

    def train_steps(examples: Tensor, steps: StepInputs, step_count: int) -> Tensor:
        values, totals = run_steps(get_values(), examples, steps, step_count)
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        return totals

    return CompiledSteps(train_steps, lambda inputs: run_inference(get_values(), inputs))
