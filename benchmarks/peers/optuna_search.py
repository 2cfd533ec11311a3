"""Optuna's TPE and Hyperband pruner on catdog-tune's scratch space, workers and training loop.

Like our search, it starts with the initial configurations and skips those that are infeasible or
over the cost limit. SECONDS starts after the imports. Prints the best configuration as JSON.

    python benchmarks/peers/optuna_search.py DATA_DIRECTORY SEED SECONDS RUN_DIR
"""

import json
import sys
from dataclasses import dataclass

import optuna
from optuna.trial import TrialState

from results.records import Config
from search_spaces.candidates import CandidateRequest, generate_candidates
from search_spaces.sampling import HyperParameter, SampledHyperParameters
from search_spaces.source import SpaceSource
from search_spaces.space import Space
from tuner.api import create_run_config
from tuner.data.dataset import Dataset
from tuner.runtime.backend import claim_process
from tuner.training.costs import compute_epoch_size, get_size_at
from tuner.training.inputs import InputLoader
from tuner.training.job import EpochPlan, Examples, Outcome, derive_model_seed
from tuner.training.loop import train_epochs
from tuner.training.session import Session, open_session
from tuner.workers.scheduler import Coroutine, Scheduler


@dataclass(frozen=True)
class TrialSampler:
    """Gives each hyperparameter the value that an Optuna trial suggests."""

    trial: optuna.Trial

    def sample_value(self, hp: HyperParameter) -> object:
        if not hasattr(hp, "min_value"):
            return self.trial.suggest_categorical(hp.name, list(hp.values))
        is_integer = isinstance(hp.default, int)
        suggest = self.trial.suggest_int if is_integer else self.trial.suggest_float
        return suggest(hp.name, hp.min_value, hp.max_value, step=hp.step, log=hp.sampling == "log")


@dataclass
class PrunableSchedule:
    """One learning-rate schedule of `max_epochs`, which the pruner may end after any epoch."""

    trial: optuna.Trial
    config: Config
    space: Space
    dataset: Dataset
    inputs: InputLoader
    epoch_count: int = 0
    final_loss: float | None = None

    def read_checkpoint(self) -> None:
        return None

    def load_examples(self, input_size: int) -> Coroutine[tuple[Examples, Examples]]:
        return self.inputs.load_examples(
            self.space.get_input(self.config),
            input_size,
            self.dataset.train,
            self.dataset.validation,
        )

    def plan_epoch(self) -> EpochPlan | None:
        space, config, count = self.space, self.config, self.epoch_count
        if count == space.max_epochs or (count and self.trial.should_prune()):
            return None
        sizes = space.get_training_sizes(config, space.get_input_size(config))
        interval = count / space.max_epochs, (count + 1) / space.max_epochs
        image_count = compute_epoch_size(len(self.dataset.train), space.count_macs(config), space)
        return EpochPlan(count + 1, get_size_at(sizes, sum(interval) / 2), image_count, interval)

    def record_epoch(self, plan: EpochPlan, outcome: Outcome, wall_seconds: float) -> None:
        self.epoch_count = plan.number
        self.trial.report(outcome.validation.loss, plan.number)
        if plan.number == self.space.max_epochs:
            self.final_loss = outcome.validation.loss


def run_study(session: Session, seed: int) -> Config:
    source, scheduler = SpaceSource("scratch", session.task), Scheduler(session.pool)
    space, inputs = source.load_space(), InputLoader(session.dataset, scheduler)
    study = optuna.create_study(
        study_name="scratch",  # the pruner's brackets depend on it
        sampler=optuna.samplers.TPESampler(seed=seed, constant_liar=True),
        pruner=optuna.pruners.HyperbandPruner(1, space.max_epochs),
    )
    initial_count = len(space.get_initial_configs({}))
    for proposal in generate_candidates(CandidateRequest(source, seed, initial_count, {}, [])):
        study.enqueue_trial(proposal.config)

    def run_trials() -> Coroutine[None]:
        while True:
            trial = study.ask()
            hp = SampledHyperParameters(TrialSampler(trial))
            space.declare_hyperparameters(hp)
            config = dict(hp.values)
            schedule = PrunableSchedule(trial, config, space, session.dataset, inputs)
            if space.is_feasible(config) and space.is_within_cost_limit(config):
                model_seed = derive_model_seed(seed, trial.number)
                yield from train_epochs(source, config, model_seed, schedule)
            loss = schedule.final_loss
            study.tell(trial, loss, TrialState.PRUNED if loss is None else TrialState.COMPLETE)

    for _ in range(session.pool.size):
        scheduler.add(run_trials())
    scheduler.run(lambda: session.planner.is_expired)
    if not study.get_trials(states=[TrialState.COMPLETE]):
        sys.exit(f"No trial completed {space.max_epochs} epochs. Pass a larger SECONDS.")
    return study.best_params


if __name__ == "__main__":
    data_directory, seed, seconds, run_directory = sys.argv[1:]
    claim_process()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    run_config = create_run_config(
        {"data": data_directory, "run_dir": run_directory, "time_budget": float(seconds)}, int(seed)
    )
    with open_session(run_config) as session:
        print(json.dumps(run_study(session, int(seed))))
