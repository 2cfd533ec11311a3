"""Adapts a user's HyperModel or build function to the `Space` interface."""

import inspect
import pickle
import sys
import types
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import keras
import keras_tuner
from keras import ops

from results.errors import CatdogError, InputError
from results.records import Config, DeviceKind
from results.task import Task
from search_spaces.custom.code import UserCode
from search_spaces.custom.outputs import convert_to_logits, create_loss_function, has_logits_output
from search_spaces.custom.validation import format_user_error, validate_loss, validate_model
from search_spaces.inputs import PixelInput
from search_spaces.sampling import SampledHyperParameters, Sampler
from search_spaces.space import Space, TrainableModel

CLASS_COUNT_PARAMETERS = ("classes", "num_classes", "n_classes")


class CustomSpace(Space):
    mutates_initial_configs = False
    non_static_hyperparameters = ()

    def __init__(self, task: Task, device_kind: DeviceKind, name: str, code: UserCode) -> None:
        super().__init__(task, device_kind, name)
        self._code = code
        self._input_sizes: dict[str, int] = {}  # of each configuration that this process declared

    def declare_hyperparameters(self, hp: keras_tuner.HyperParameters) -> None:
        """Only building a user's model reveals its hyperparameters."""
        build_model, is_default_config = self._model_builder, not self._input_sizes
        try:
            model = build_model(hp)
        except Exception as error:
            if is_default_config:
                reason = format_user_error(error, self._code.reference.origin)
                raise InputError(f"The space cannot build its default model: {reason}") from error
            return  # only this configuration's trial fails, with the same error
        validate_model(model, self.task.class_count)
        if is_default_config:
            validate_loss(model)
        self._input_sizes[repr(hp.values)] = model.input_shape[1]

    def get_input(self, config: Config) -> PixelInput:
        """The model does its own augmentation, whatever its hyperparameters are named."""
        return PixelInput()

    def get_input_size(self, config: Config) -> int:
        """Any size serves for a configuration that cannot be built."""
        return self._input_sizes.get(repr(config), min(self._input_sizes.values()))

    def get_peak_learning_rate(self, config: Config, trainable: TrainableModel) -> float | None:
        return trainable.compiled_learning_rate

    def build_network(
        self, config: Config, size: int | None = None, training: bool = False
    ) -> keras.Model:
        try:
            return self._model_builder(SampledHyperParameters(Sampler(config)))
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
            # A wrong path is the trial's fault, where another OSError is the machine's.
            raise CatdogError(format_user_error(error, self._code.reference.origin)) from error

    def build_trainable_model(self, config: Config, size: int) -> TrainableModel:
        model = self.build_network(config)
        from_logits = has_logits_output(model)
        optimizer = getattr(model, "optimizer", None) or keras.optimizers.Adam()
        learning_rate = optimizer.get_config().get("learning_rate")  # a dict for a schedule
        return TrainableModel(
            model,
            optimizer,
            create_loss_function(model),
            lambda outputs: convert_to_logits(ops.cast(outputs, "float32"), from_logits),
            supports_jit=all(layer.supports_jit for layer in model._flatten_layers()),
            compiled_learning_rate=learning_rate if isinstance(learning_rate, float) else None,
        )

    def build_inference_model(self, config: Config, network: keras.Model) -> keras.Model:
        pixels = keras.Input(network.input_shape[1:])
        outputs = ops.cast(network(pixels), "float32")
        return keras.Model(pixels, convert_to_logits(outputs, has_logits_output(network)))

    @cached_property
    def _model_builder(self) -> Callable[[Any], Any]:
        return _create_model_builder(_load_object(self._code), self.task.class_count)


def _load_object(code: UserCode) -> Any:
    attribute, source_path = code.reference.attribute, code.reference.origin
    if attribute is None:
        return pickle.loads(code.content)
    module = types.ModuleType("custom_space")
    module.__file__ = source_path
    sys.modules[module.__name__] = module
    sys.path.append(str(Path(source_path).parent))
    try:
        exec(compile(code.content, source_path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{source_path} does not run: {format_user_error(error, source_path)}"
        ) from error
    if not hasattr(module, attribute):
        raise InputError(f"{source_path} defines nothing named {attribute}.")
    return getattr(module, attribute)


def _get_class_count_arguments(function: Callable[..., Any], class_count: int) -> dict[str, int]:
    parameters = inspect.signature(function).parameters
    return {name: class_count for name in CLASS_COUNT_PARAMETERS if name in parameters}


def _create_model_builder(hypermodel: Any, class_count: int) -> Callable[[Any], Any]:
    if isinstance(hypermodel, type) and issubclass(hypermodel, keras_tuner.HyperModel):
        try:
            hypermodel = hypermodel(**_get_class_count_arguments(hypermodel, class_count))
        except TypeError as error:
            raise InputError(
                f"{hypermodel.__name__} needs arguments other than `classes` ({error}). "
                "Give them defaults, or name an instance of it."
            ) from error
    if isinstance(hypermodel, keras_tuner.HyperModel):
        if type(hypermodel).fit is not keras_tuner.HyperModel.fit:
            raise InputError(
                f"{type(hypermodel).__name__} has its own `fit`, which would never be called: "
                "trials train an epoch at a time, so that they resume. Remove it. A hyperparameter "
                "named batch_size can be declared in `build`."
            )
        hypermodel = hypermodel.build
    if not callable(hypermodel) or isinstance(hypermodel, keras.Model):
        raise InputError("A space is a keras_tuner.HyperModel, or a function `build(hp, classes)`.")
    return lambda hp: hypermodel(hp, **_get_class_count_arguments(hypermodel, class_count))
