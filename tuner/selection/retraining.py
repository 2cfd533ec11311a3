"""Retrains one selected trial on a longer schedule and more images, and saves it."""

from results.errors import CatdogError
from results.records import TrainingRecord
from search_spaces.inputs import FeatureInput
from tuner.inference.saved_model import ModelMetadata
from tuner.runtime.deadline import Deadline
from tuner.search.planning import read_space_source
from tuner.selection.assembly import AssemblyRequest
from tuner.selection.saving import save_trained_model
from tuner.selection.selected_trials import SelectedTrial
from tuner.training.costs import compute_epoch_size, compute_relative_cost, get_size_at
from tuner.training.feature_extraction import HORIZONTAL_FLIP
from tuner.training.inputs import InputLoader
from tuner.training.job import EpochPlan, Examples, Outcome, derive_model_seed
from tuner.training.loop import train_epochs
from tuner.training.planner import EpochPlanner, RetrainingCost
from tuner.training.session import Session
from tuner.training.state import TrainingState
from tuner.training.subsets import SplitSubsets
from tuner.workers.scheduler import Coroutine
from tuner.workers.tasks import TaskFailure

VALIDATION_COUNT = 20  # per retraining, for its learning curve
# Before this progress the learning rate is high, and the trial's own weights are better.
MIN_USABLE_PROGRESS = 0.8


class Retraining:
    """A `Schedule`. The ranking is fixed, so most validation images join the training ones."""

    def __init__(
        self, session: Session, inputs: InputLoader, selected: SelectedTrial, is_in_ensemble: bool
    ) -> None:
        self._session, self._inputs, self.selected = session, inputs, selected
        self._trial, self._settings = selected.trial, selected.log.search.settings
        self._source = read_space_source(selected.log)
        self._space = self._source.load_space()
        self._input = self._space.get_input(self._trial.config)
        self._subsets = SplitSubsets.sample_dataset(session.dataset, self._settings.max_image_count)
        self._sizes = self._space.get_training_sizes(self._trial.config, self._trial.input_size)
        self._flipped_calibration: Examples | None = None
        self.state = TrainingState(selected.directory.path)
        self.cost = RetrainingCost(
            self._input,
            session.planner.estimate_seconds_per_image(
                selected.log.search, self._trial, self._space
            ),
            selected.retraining_epochs,
            # From new weights, it must first reach the validation score that will rank it.
            minimum_seconds=0 if selected.has_checkpoint else selected.trial_seconds,
            saved_model_count=1 + is_in_ensemble,
        )

    @property
    def completed_fraction(self) -> float:
        """Of its time, most of which goes to the late epochs with their larger images."""
        total_cost = compute_relative_cost(self._sizes, 1)
        return compute_relative_cost(self._sizes, self.state.progress) / total_cost

    def prepare_inputs(self) -> Coroutine[None]:
        planner = self._session.planner
        self._subsets = planner.limit_subsets(self._subsets, self._input)
        flip = self._space.get_test_time_flip(self._trial.config)
        if (
            flip == "if_invariant"
            and isinstance(self._input, FeatureInput)
            and planner.reserve_test_time_flip(self._input)
        ):
            _, images = self._subsets.split_for_retraining()
            self._flipped_calibration = yield from self._inputs.load_features(
                self._input, images, HORIZONTAL_FLIP
            )
        yield from self.load_examples(get_size_at(self._sizes, self.state.progress))

    def retrain_and_save(self, deadline: Deadline) -> Coroutine[None]:
        selected, trial = self.selected, self._trial
        train_images, calibration_images = self._subsets.split_for_retraining()
        # A costly trial's epoch saw a fraction of its images, and a retraining's sees the same.
        searched_count = len(self._subsets.train)
        image_ratio = len(train_images) / searched_count
        epoch_size = round(
            compute_epoch_size(searched_count, trial.macs, self._space) * image_ratio
        )
        self._planner = EpochPlanner(
            deadline, self.cost.epochs, epoch_size, self._sizes, self.cost.seconds_per_image
        )
        speedup, failure = self._planner.compute_speedup(self.state.progress), None
        if (
            self.state.history
            or not selected.has_checkpoint
            or self._planner.has_time_to_improve(selected.trial_seconds)
        ):
            step_ratio = self.cost.epochs / self._settings.max_epochs * image_ratio / speedup
            config = self._space.adapt_to_schedule(trial.config, step_ratio)
            seed = derive_model_seed(self._settings.seed, int(trial.id)) + selected.is_repeat
            failure = yield from train_epochs(self._source, config, seed, self)
        if failure:
            self._handle_failure(failure)

        if self.state.progress >= MIN_USABLE_PROGRESS or not selected.has_checkpoint:
            is_shortened = speedup > 1 or len(self.state.history) < self.cost.epochs
            counts = len(train_images), len(calibration_images)
            yield from self._save_model(TrainingRecord("retrained", *counts, is_shortened))
            self.state.delete_checkpoints()
        elif not selected.directory.is_saved:
            reason = failure.message if failure else None
            yield from self._save_model(TrainingRecord("trial", retraining_failure=reason))

    def read_checkpoint(self) -> bytes | None:
        """Continuing from the trial's weights is worth more than the epochs that they took."""
        return self.state.read_checkpoint() or self._read_trial_checkpoint()

    def load_examples(self, input_size: int) -> Coroutine[tuple[Examples, Examples]]:
        images = self._subsets.split_for_retraining()
        return self._inputs.load_examples(self._input, input_size, *images)

    def plan_epoch(self) -> EpochPlan | None:
        progress, has_weights = (
            self.state.progress,
            self.state.history or self.selected.has_checkpoint,
        )
        if not (segment := self._planner.plan_segment(progress, is_required=not has_weights)):
            return None
        return EpochPlan(
            self._trial.epochs + len(self.state.history) + 1,
            segment.input_size,
            segment.image_count,
            (progress, segment.end),
            is_validated=int(segment.end * VALIDATION_COUNT) > int(progress * VALIDATION_COUNT),
        )

    def record_epoch(self, plan: EpochPlan, outcome: Outcome, wall_seconds: float) -> None:
        assert plan.schedule_interval
        self.state.add_epoch(outcome, plan.schedule_interval[1])
        self._planner.record_seconds(plan.input_size, plan.image_count, wall_seconds)

    def _read_trial_checkpoint(self) -> bytes | None:
        path = self.selected.log.get_checkpoint_path(self._trial)
        return path.read_bytes() if self.selected.has_checkpoint else None

    def _handle_failure(self, failure: TaskFailure) -> None:
        """The trial's checkpoint, if there is one, is saved in place of the retrained model."""
        if not self.selected.has_checkpoint:
            error = CatdogError(failure.message)
            error.add_note(failure.details)
            raise error
        self._session.run.log_failure(f"retraining {self.selected.name}", failure.details)

    def _save_model(self, training: TrainingRecord) -> Coroutine[None]:
        selected, trial, is_retrained = self.selected, self._trial, training.method == "retrained"
        progress = self.state.progress if is_retrained else trial.epochs / self._settings.max_epochs
        training_size = get_size_at(self._sizes, progress - 1e-6)
        input_size = trial.input_size * training_size // self._sizes[-1]
        _, images = self._subsets.split_for_retraining()
        checkpoint = self.state.read_checkpoint() if is_retrained else self._read_trial_checkpoint()
        assert checkpoint
        request = AssemblyRequest(
            ModelMetadata(selected.name, self._session.dataset.classes, input_size),
            self._source,
            trial.config,
            checkpoint,
            (yield from self._inputs.load_unaugmented(self._input, input_size, images)),
            second_view_size=training_size,
            flips_second_view=self._space.get_test_time_flip(trial.config) == "always",
            flipped_calibration=self._flipped_calibration,
        )
        yield from save_trained_model(
            self._session,
            selected.directory,
            request,
            origin="preset" if selected.is_preset else "search",
            summary=trial.summary + (", second run" if selected.is_repeat else ""),
            validation=selected.score if is_retrained else trial.score,
            training=training,
            history=self.state.history if is_retrained else trial.history,
            training_seconds=sum(epoch.seconds for epoch in trial.history + self.state.history),
            is_provisional=not is_retrained,
        )
