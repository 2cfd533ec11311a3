"""Trains one named model without a search."""

from dataclasses import dataclass

from results.errors import CatdogError, InputError
from results.records import Config, TrainingRecord
from results.reporting.notices import format_notice
from results.storage.model_directory import ModelDirectory
from results.storage.search_log import SearchLog, TutorialPlanned
from search_spaces.backbones import fetch_weights_file
from search_spaces.inputs import ModelInput, list_backbones
from search_spaces.recipes import Recipe
from search_spaces.source import SpaceSource
from tuner.data.dataset import Dataset
from tuner.inference.saved_model import ModelMetadata
from tuner.runtime.events import track_progress
from tuner.search.driver import SearchDriver
from tuner.search.options import SearchOptions
from tuner.selection.assembly import AssemblyRequest
from tuner.selection.retraining_scheduler import RetrainingScheduler
from tuner.selection.saving import save_trained_model
from tuner.selection.selected_trials import SelectedTrial
from tuner.training.inputs import InputLoader
from tuner.training.job import EpochPlan, Examples, Outcome, derive_model_seed
from tuner.training.loop import train_epochs
from tuner.training.session import Session
from tuner.training.state import TrainingState
from tuner.workers.scheduler import Coroutine, Scheduler


def train_preset(
    session: Session, recipe: Recipe, seed: int | None, max_epochs: int | None
) -> None:
    log = SearchLog(session.run.get_preset_directory(recipe.name))
    if recipe.is_tutorial:
        _train_tutorial(session, log, recipe, seed, max_epochs)
        return
    if log.tutorial or (
        log.has_search and log.search.settings.allowed_values != recipe.allowed_values
    ):
        raise _create_name_error(recipe)
    # A search of one trial, so that it is scored and retrained exactly as a search's winner is.
    options = SearchOptions(recipe.space, None, 1, max_epochs, seed, recipe.allowed_values)
    SearchDriver(session, log, options).run_trials()
    (trial,), epochs = log.search.trials.values(), log.search.settings.retraining_epochs
    selected = SelectedTrial(recipe.name, log, trial, epochs, is_preset=True)
    if notices := RetrainingScheduler(session, [selected]).save_models():
        raise CatdogError(format_notice(notices[0]))


@dataclass(frozen=True)
class TutorialSchedule:
    """As the tutorials train: a constant learning rate, the training split, and early stopping."""

    dataset: Dataset
    inputs: InputLoader
    model_input: ModelInput
    config: Config
    state: TrainingState

    def read_checkpoint(self) -> bytes | None:
        return self.state.read_checkpoint()

    def load_examples(self, input_size: int) -> Coroutine[tuple[Examples, Examples]]:
        splits = self.dataset.train, self.dataset.validation
        return self.inputs.load_examples(self.model_input, input_size, *splits)

    def plan_epoch(self) -> EpochPlan | None:
        epoch_count, best_epoch = len(self.state.history), self.state.find_best_epoch()
        patience = self.config.get("patience")
        is_stalled = patience and best_epoch and epoch_count - best_epoch.number >= patience
        if is_stalled or epoch_count >= self.config["epochs"]:
            return None
        return EpochPlan(epoch_count + 1, self.config["input_size"], len(self.dataset.train), None)

    def record_epoch(self, plan: EpochPlan, outcome: Outcome, wall_seconds: float) -> None:
        self.state.add_epoch(outcome, plan.number / self.config["epochs"], keep_best=True)


def _train_tutorial(
    session: Session, log: SearchLog, recipe: Recipe, seed: int | None, max_epochs: int | None
) -> None:
    stored = log.tutorial or TutorialPlanned(recipe.config, session.run.settings.seed)
    config = {**recipe.config, "epochs": max_epochs or stored.config["epochs"]}
    planned = TutorialPlanned(config, stored.seed if seed is None else seed)
    source = SpaceSource(recipe.space, session.task, "gpu")  # for the higher memory limit
    space = source.load_space()
    if not space.is_feasible(config):
        raise InputError(f"{recipe.name} is too large to train, or too deep for its input size.")
    for backbone in list_backbones(space.get_input(config)):
        fetch_weights_file(backbone)
    if log.has_search or log.tutorial not in (None, planned):
        raise _create_name_error(recipe)
    if not log.tutorial:
        log.record_event(planned)
    directory = ModelDirectory(log.directory / "model")
    if directory.is_saved:
        return

    scheduler, state = Scheduler(session.pool), TrainingState(directory.path)
    inputs = InputLoader(session.dataset, scheduler)
    schedule = TutorialSchedule(session.dataset, inputs, space.get_input(config), config, state)
    scheduler.add(_train_and_save(session, recipe.name, source, planned.seed, schedule, directory))
    with track_progress(recipe.name, config["epochs"], len(state.history)) as progress:

        def poll_training() -> bool:
            extraction = inputs.features.get_progress()
            score = state.history[-1].validation if state.history else None
            progress.update(len(state.history), extraction or score, is_waiting=bool(extraction))
            return False

        scheduler.run(poll_training)


def _train_and_save(
    session: Session,
    name: str,
    source: SpaceSource,
    seed: int,
    schedule: TutorialSchedule,
    directory: ModelDirectory,
) -> Coroutine[None]:
    dataset, config, state = session.dataset, schedule.config, schedule.state
    if failure := (yield from train_epochs(source, config, derive_model_seed(seed, 0), schedule)):
        raise CatdogError(failure.message)
    saved_epoch = (config.get("patience") and state.find_best_epoch()) or state.history[-1]
    checkpoint, size = state.read_checkpoint(saved_epoch), config["input_size"]
    assert checkpoint
    calibration = yield from schedule.inputs.load_unaugmented(
        schedule.model_input, size, dataset.validation
    )
    metadata = ModelMetadata(name, dataset.classes, size)
    yield from save_trained_model(
        session,
        directory,
        AssemblyRequest(metadata, source, config, checkpoint, calibration),
        origin="preset",
        summary=source.load_space().describe_config(config),
        validation=saved_epoch.validation,
        training=TrainingRecord("preset", len(dataset.train), len(dataset.validation)),
        history=state.history,
        training_seconds=sum(epoch.seconds for epoch in state.history),
    )
    state.delete_checkpoints()


def _create_name_error(recipe: Recipe) -> InputError:
    return InputError(
        f"This run already has a {recipe.name} with other settings or another seed. Give this one "
        "its own --name, or add --restart to archive that one."
    )
