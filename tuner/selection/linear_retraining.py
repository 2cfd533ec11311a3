"""Refits a selected linear head on all training and validation images, and saves it."""

from results.records import TrainingRecord
from search_spaces.head import LOGITS_LAYER_NAME
from tuner.inference.saved_model import ModelMetadata
from tuner.runtime.deadline import Deadline
from tuner.selection.assembly import AssemblyRequest
from tuner.selection.retraining import Retraining
from tuner.selection.saving import save_trained_model
from tuner.training.checkpoints import serialize_layer_weights
from tuner.training.job import EpochPlan, Job
from tuner.training.linear_head import LinearFit, LinearFitRequest
from tuner.workers.scheduler import Coroutine, run_task
from tuner.workers.tasks import WorkerTask

MAX_NEAR_DUPLICATE_FRACTION = 0.02


class LinearRetraining(Retraining):
    """Out-of-fold logits calibrate it, so no image has to be held out."""

    def prepare_inputs(self) -> Coroutine[None]:
        subsets = self._session.planner.limit_subsets(self._subsets, self._input)
        images = subsets.train + subsets.train_rest + subsets.validation + subsets.validation_rest
        self._validation_count = len(subsets.validation + subsets.validation_rest)
        self._has_all_images = subsets == self._subsets
        size = self._trial.input_size
        self._examples = yield from self._inputs.load_unaugmented(self._input, size, images)

    def retrain_and_save(self, deadline: Deadline) -> Coroutine[None]:
        selected, trial, examples = self.selected, self._trial, self._examples
        solver = self._space.get_linear_solver(trial.config)
        assert solver
        fit_request = LinearFitRequest(self._session.task, solver, examples)
        function = "tuner.training.linear_head:fit_with_cross_validation"
        fit: LinearFit = yield from run_task(WorkerTask(function, fit_request, examples.entries))
        calibration, logits = examples, fit.out_of_fold_logits
        if self._has_many_near_duplicates():
            # A fold would train on the held-out images' duplicates. The splits share none.
            boundary = len(examples) - self._validation_count
            calibration, plan = examples[boundary:], EpochPlan(1, trial.input_size, boundary, None)
            job = Job(self._source, trial.config, 0, plan, examples[:boundary], calibration, None)
            logits = (yield from run_task(job.create_worker_task())).validation_logits
        request = AssemblyRequest(
            ModelMetadata(selected.name, self._session.dataset.classes, trial.input_size),
            self._source,
            trial.config,
            serialize_layer_weights(
                LOGITS_LAYER_NAME, kernel=fit.model.kernel, bias=fit.model.bias
            ),
            calibration,
            calibration_logits=logits,
        )
        yield from save_trained_model(
            self._session,
            selected.directory,
            request,
            origin="preset" if selected.is_preset else "search",
            summary=trial.summary,
            validation=selected.score,
            training=TrainingRecord("cross_validated", len(examples), len(calibration)),
            history=[],
            is_provisional=not self._has_all_images,
            training_seconds=selected.trial_seconds + fit.seconds,
        )

    def _has_many_near_duplicates(self) -> bool:
        duplicates = self._session.dataset.get_summary()["duplicates"]
        kept_count = sum(not duplicate["dropped"] for duplicate in duplicates)
        return kept_count > MAX_NEAR_DUPLICATE_FRACTION * len(self._examples)
