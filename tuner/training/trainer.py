"""`train(Job) -> Outcome` in a worker, on compiled models that outlive their trials."""

import time
from collections import OrderedDict
from typing import Any

import cv2
import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray

from results.errors import CatdogError
from results.records import Config
from search_spaces import augmentation
from search_spaces.head import LOGITS_LAYER_NAME
from search_spaces.inputs import PixelInput
from search_spaces.space import TrainableModel
from tuner.runtime.hardware import Device, get_worker_device
from tuner.training.batching import predict_in_batches, use_compute_dtype
from tuner.training.checkpoints import name_variables, restore_checkpoint, serialize_checkpoint
from tuner.training.compiled_steps import StepInputs, Tensor, compile_steps
from tuner.training.job import Examples, Job, Outcome
from tuner.training.linear_solvers import fit_logistic

MAX_CACHED_TRAINERS = 4
STEPS_PER_CALL = {"cpu": 4, "gpu": 64}
MAX_STREAMED_BYTES_PER_CALL = 256e6
MAX_RESIDENT_MEMORY_FRACTION = 0.3  # of a worker's GPU memory, for its training examples
FLOAT16_LOSS_SCALE = 128.0
WARMUP_FRACTION = 0.05
MAX_HEAD_FIT_EXAMPLES = 2000
HEAD_FIT_PENALTY = 0.03  # times the features' total variance

cv2.setNumThreads(0)  # the cores are already divided among the workers
_trainers: OrderedDict[str, Trainer] = OrderedDict()
_resident_examples: dict[object, Tensor] = {}


def train(job: Job) -> Outcome:
    start_time = time.perf_counter()
    # Out of the cache while it runs, so that an exception discards it.
    trainer = _trainers.pop(job.compilation_key, None)
    while len(_trainers) >= MAX_CACHED_TRAINERS:
        _trainers.popitem(last=False)
    trainer = trainer or Trainer(job, get_worker_device())
    trainer.restore_state(job)
    loss, accuracy = trainer.train_epoch(job)
    logits = trainer.predict_logits(job.validation) if job.validation else None
    _trainers[job.compilation_key] = trainer

    if not np.isfinite(loss) or (logits is not None and not np.isfinite(logits).all()):
        raise CatdogError(f"The loss became NaN in epoch {job.plan.number}.")
    score = None
    if job.validation and logits is not None:
        score = job.source.task.score_logits(logits, job.validation.labels)
    seconds = time.perf_counter() - start_time
    return Outcome(serialize_checkpoint(trainer.variables), loss, accuracy, score, logits, seconds)


def compute_schedule_factors(interval: tuple[float, float], step_count: int) -> NDArray[Any]:
    """Return each step's multiple of the peak learning rate: a linear warm-up, then decay to 0."""
    start, end = interval
    progress = start + (np.arange(step_count) + 0.5) * (end - start) / step_count
    warmup, decay = progress / WARMUP_FRACTION, (1 - progress) / (1 - WARMUP_FRACTION)
    return np.asarray(np.minimum(warmup, decay))


class Trainer:
    """A compiled model that can run any epoch of any job with the same compilation key."""

    def __init__(self, job: Job, device: Device) -> None:
        self._space, self._device = job.source.load_space(), device
        self._input_size, self._batch_size = job.plan.input_size, job.batch_size
        self._dtype = (
            device.half_precision if self._space.uses_mixed_precision(job.config) else None
        )
        self._trainable = self._build_model(job.config)
        model, optimizer = self._trainable.model, self._trainable.optimizer
        if self._dtype == "float16":
            optimizer.loss_scale_factor = FLOAT16_LOSS_SCALE
        optimizer.build(model.trainable_variables)
        self.variables = name_variables(model, optimizer)
        self._initial_optimizer_state = [variable.numpy() for variable in optimizer.variables]
        weight_ids = {id(weight) for weight in model.weights}
        self._seed_states = [each for each in model.variables if id(each) not in weight_ids]
        self._steps = compile_steps(self._trainable, self._compute_loss, device.kind == "gpu")

    def restore_state(self, job: Job) -> None:
        if job.checkpoint:
            restore_checkpoint(job.checkpoint, self.variables)
            return
        keras.utils.set_random_seed(job.seed)
        self._trainable.model.set_weights(self._build_model(job.config).model.get_weights())
        self._trainable.optimizer.set_weights(self._initial_optimizer_state)
        if self._space.starts_from_fitted_head(job.config):
            self._fit_head(job)

    def train_epoch(self, job: Job) -> tuple[float, float]:
        """Return the mean loss and accuracy."""
        rng = np.random.default_rng([job.seed, job.plan.number])
        for state in self._seed_states:  # dropout's, which are not weights
            state.assign(np.array([rng.integers(2**31), 0]))
        rows = job.train.rows.map_rows()
        steps = self._sample_step_inputs(job, len(rows[0]), rng)
        step_count, steps_per_call = len(steps["indices"]), STEPS_PER_CALL[self._device.kind]
        max_resident_bytes = MAX_RESIDENT_MEMORY_FRACTION * self._device.memory_bytes
        resident_examples = None
        if self._device.kind == "gpu" and len(rows) * rows[0].nbytes <= max_resident_bytes:
            resident_examples = _copy_to_device(job.train)
        else:
            max_steps = MAX_STREAMED_BYTES_PER_CALL / (rows[0].nbytes * self._batch_size)
            steps_per_call = int(np.clip(max_steps, 1, steps_per_call))
        totals = []
        for start in range(0, step_count, steps_per_call):
            # The last call is padded to the same shapes, so that it compiles nothing.
            step_indices = np.arange(start, start + steps_per_call) % step_count
            call = {name: values[step_indices] for name, values in steps.items()}
            examples = (
                self._read_call(rows, call) if resident_examples is None else resident_examples
            )
            call_step_count = min(steps_per_call, step_count - start)
            totals.append(self._steps.train_steps(examples, call, call_step_count))
        loss, accuracy = np.sum(list(map(ops.convert_to_numpy, totals)), axis=0) / step_count
        return float(loss), float(accuracy)

    def predict_logits(self, examples: Examples) -> NDArray[np.float32]:
        batch_size = self._batch_size * (8 if self._device.kind == "gpu" else 1)
        rows = examples.rows.map_rows()
        return np.asarray(predict_in_batches(self._steps.predict_logits, rows, batch_size))

    def _fit_head(self, job: Job) -> None:
        """Fine-tuning from a zero head would spend its few steps on the head alone."""
        model, rows = self._trainable.model, job.train.rows.map_rows()
        layer = model.get_layer(LOGITS_LAYER_NAME)
        indices = np.random.default_rng(job.seed).permutation(len(rows))[:MAX_HEAD_FIT_EXAMPLES]
        body = keras.Model(model.input, ops.cast(layer.input, "float32"))
        features = predict_in_batches(
            lambda batch: body.predict_on_batch(batch.astype(np.float32)),
            [rows[index] for index in indices],
            self._batch_size,
        )
        # Not standardized per feature: that gives large weights, which dropout turns into noise.
        mean, targets = (
            features.mean(axis=0),
            self._space.task.encode_labels(job.train.labels[indices]),
        )
        penalty = HEAD_FIT_PENALTY * float(features.var(axis=0).sum()) + 1e-9
        fitted = fit_logistic(features - mean, targets, penalty)
        layer.set_weights([fitted.kernel, fitted.bias - mean @ fitted.kernel])

    def _build_model(self, config: Config) -> TrainableModel:
        with use_compute_dtype(self._dtype):
            return self._space.build_trainable_model(config, self._input_size)

    def _sample_step_inputs(
        self, job: Job, source_size: int, rng: np.random.Generator
    ) -> StepInputs:
        """Return all that each step of the epoch takes, except the examples themselves."""
        shape = (-(-job.plan.image_count // self._batch_size), self._batch_size)
        indices = np.resize(rng.permutation(len(job.train)), shape)
        sample_weights = self._space.task.compute_sample_weights(job.train.labels)
        steps = {
            "indices": indices,
            "labels": job.train.labels[indices].astype(np.int32),
            "sample_weights": sample_weights[indices].astype(np.float32),
        }
        peak = self._space.get_peak_learning_rate(job.config, self._trainable)
        if peak is not None:
            interval = job.plan.schedule_interval
            factors = (
                compute_schedule_factors(interval, shape[0]) if interval else np.ones(shape[0])
            )
            steps["learning_rate"] = (peak * factors).astype(np.float32)
        if isinstance(model_input := self._space.get_input(job.config), PixelInput):
            transforms = augmentation.sample_transforms(
                model_input.augmentation, indices.size, source_size, self._input_size, rng
            )
            steps["transforms"] = transforms.reshape(*shape, 6, 3)
        return steps

    def _read_call(self, rows: list[NDArray[Any]], call: StepInputs) -> NDArray[Any]:
        """Read one call's examples and reindex `call` to them. A CPU also augments them here."""
        selected = [rows[index] for index in call["indices"].ravel()]
        call["indices"] = np.arange(len(selected)).reshape(call["indices"].shape)
        if "transforms" in call and self._device.kind == "cpu":
            transforms = call.pop("transforms").reshape(-1, 6, 3)
            return augmentation.apply_on_host(selected, transforms, self._input_size)
        return np.stack(selected)

    def _compute_loss(self, examples: Tensor, step: StepInputs) -> tuple[Tensor, Tensor]:
        inputs = ops.take(examples, step["indices"], axis=0)
        if "transforms" in step:
            inputs = augmentation.apply_on_device(inputs, step["transforms"], self._input_size)
        model = self._trainable.model
        outputs = model(ops.cast(inputs, model.input_dtype), training=True)
        losses = ops.cast(self._trainable.compute_loss(step["labels"], outputs), "float32")
        loss = ops.mean(losses * step["sample_weights"])
        for penalty in model.losses:
            loss += ops.sum(ops.cast(penalty, "float32"))
        logits = self._trainable.convert_to_logits(outputs)
        return loss, self._space.task_layers.compute_accuracy(step["labels"], logits)


def _copy_to_device(examples: Examples) -> Tensor:
    """Only the most recent examples stay on the device."""
    if examples.key not in _resident_examples:
        _resident_examples.clear()
        _resident_examples[examples.key] = ops.convert_to_tensor(examples.rows.read_array())
    return _resident_examples[examples.key]
