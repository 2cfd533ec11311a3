"""Runs a search: asks the oracle for trials, trains them on the pool, and reports back."""

import time
from collections import Counter
from dataclasses import replace

import numpy as np
from keras_tuner.engine.trial import TrialStatus

from results.errors import CatdogError
from results.files import write_bytes
from results.formatting import format_count
from results.storage.predictions import ValidationLogits
from results.storage.search_log import SearchCompleted, SearchLog
from search_spaces.backbones import fetch_weights_file
from search_spaces.inputs import list_backbones
from tuner.runtime.events import (
    Progress,
    SearchDetail,
    SearchEnded,
    TrialUpdated,
    emit_event,
    track_progress,
)
from tuner.search.brackets import compute_bracket_cost, count_affordable_trials
from tuner.search.options import SearchOptions
from tuner.search.oracle import HyperbandOracle, KerasTrial
from tuner.search.planning import plan_search, read_space_source
from tuner.training.costs import compute_epoch_size, compute_relative_cost, get_size_at
from tuner.training.inputs import InputLoader
from tuner.training.job import EpochPlan, Examples, Outcome, derive_model_seed
from tuner.training.loop import train_epochs
from tuner.training.session import Session
from tuner.training.subsets import SplitSubsets, list_hashes, sample_images
from tuner.workers.scheduler import Coroutine, Scheduler

MAX_INITIAL_FAILURES = 5  # in one call, while no trial has completed an epoch


def run_search(session: Session, options: SearchOptions) -> None:
    """With a time budget and no `max_trials`, a new search extends itself until time runs out."""
    log = SearchLog(session.run.get_search_directory(options.space))
    is_open_ended = session.planner.has_budget and not options.max_trials and not log.has_search
    driver = SearchDriver(session, log, options)
    driver.run_trials()
    search = log.search
    while is_open_ended and search.done and len(search.trials) == search.settings.max_trials:
        extra_count = count_affordable_trials(
            session.planner.estimate_affordable_work(driver.sum_completed_cost(), search.seconds),
            search.settings.max_epochs,
            min(len(search.trials), driver.space.max_open_ended_trials - len(search.trials)),
            driver.compute_trial_cost,
        )
        if not extra_count:
            break
        options = replace(options, max_trials=len(search.trials) + extra_count)
        SearchDriver(session, log, options).run_trials()
    emit_event(SearchEnded(search))


class SearchDriver:
    def __init__(self, session: Session, log: SearchLog, options: SearchOptions) -> None:
        planning_start_time = time.monotonic()  # screening counts as search time
        proposer = plan_search(session, log, options)
        self._session, self._search, self.log = session, log.search, log
        self._source = read_space_source(log)
        self.space = self._source.load_space()
        self.subsets = SplitSubsets.sample_dataset(
            session.dataset, log.search.settings.max_image_count
        )
        self._scheduler = Scheduler(session.pool)
        self.inputs = InputLoader(session.dataset, self._scheduler)
        self.start_time = planning_start_time - log.search.seconds
        log.pause_running_trials()
        depth_first = session.planner.has_budget or self.space.is_depth_first
        self.oracle = HyperbandOracle(log, proposer, depth_first)
        trials = list(log.search.trials.values())
        configs = [*(trial.config for trial in trials), *proposer.list_pending_configs()]
        self.planned_inputs = list(map(self.space.get_input, configs))
        self._typical_sizes = self.space.get_training_sizes(trials[0].config, trials[0].input_size)
        self._tuner_count = self._failure_count = 0

    def run_trials(self) -> None:
        search = self._search
        if not self.oracle.is_done():
            for backbone in {b for each in self.planned_inputs for b in list_backbones(each)}:
                fetch_weights_file(backbone)
            costs = [
                compute_bracket_cost(b.rungs, self.compute_trial_cost) for b in search.brackets
            ]
            with track_progress(search.name, sum(costs), self.sum_completed_cost()) as progress:
                self._scheduler.run(lambda: self._poll_search(progress))
            self.log.pause_running_trials()
        if not search.best_trial:
            failures = [trial.failure for trial in search.trials.values() if trial.failure]
            raise CatdogError(
                f"The {search.name} search stopped: all {format_count(len(failures), 'trial')} so "
                f"far failed, the last with: {failures[-1]} Details are in "
                f"{self._session.run.failure_log_path}. Fix the cause and add --restart."
            )
        if self.oracle.is_done() and not search.done:
            self.log.record_event(SearchCompleted())

    def compute_trial_cost(self, epochs: int) -> float:
        """Return a typical trial's cost, in a unit that is proportional to time."""
        return compute_relative_cost(self._typical_sizes, epochs / self._search.settings.max_epochs)

    def sum_completed_cost(self) -> float:
        trial_counts = Counter(trial.epochs for trial in self._search.trials.values())
        return sum(
            count * self.compute_trial_cost(epochs) for epochs, count in trial_counts.items()
        )

    def _poll_search(self, progress: Progress) -> bool:
        """Keep one tuner for each worker, update `progress`, and return whether to stop."""
        while self._tuner_count < self._session.pool.size:
            self._tuner_count += 1
            self._scheduler.add(self._run_tuner(f"tuner{self._tuner_count}"))
        extraction = self.inputs.features.get_progress()
        detail = SearchDetail(self._search, extraction)
        progress.update(self.sum_completed_cost(), detail, is_waiting=bool(extraction))
        if self._search.best_trial:  # without a result, the search overruns its budget
            return self._session.planner.is_expired
        return self._failure_count >= MAX_INITIAL_FAILURES

    def _run_tuner(self, tuner_id: str) -> Coroutine[None]:
        while (keras_trial := self.oracle.create_trial(tuner_id)).status != TrialStatus.STOPPED:
            if keras_trial.status == TrialStatus.IDLE:
                yield None
            else:
                yield from self._train_rung(keras_trial)

    def _train_rung(self, keras_trial: KerasTrial) -> Coroutine[None]:
        search, trial = self._search, self.oracle.get_search_trial(keras_trial)
        seed = derive_model_seed(search.settings.seed, int(trial.id))
        schedule = RungSchedule(self, keras_trial)
        failure = yield from train_epochs(self._source, trial.config, seed, schedule)
        keras_trial.status = TrialStatus.FAILED if failure else TrialStatus.COMPLETED
        if failure:
            keras_trial.message = failure.message
            self._failure_count += 1
            self._session.run.log_failure(f"{search.name} trial {trial.id}", failure.details)
        self.oracle.end_trial(keras_trial)
        if failure or trial is search.best_trial:
            emit_event(TrialUpdated(search.name, trial, "failed" if failure else "best"))


class RungSchedule:
    """Each rung is a whole learning-rate schedule, so a trial is ranked at its best."""

    def __init__(self, driver: SearchDriver, keras_trial: KerasTrial) -> None:
        self._driver, self._keras_trial = driver, keras_trial
        self._trial = driver.oracle.get_search_trial(keras_trial)
        self._max_epochs = driver.log.search.settings.max_epochs
        values = keras_trial.hyperparameters.values
        self._initial_epoch, self._last_epoch = (
            values["tuner/initial_epoch"],
            values["tuner/epochs"],
        )
        images = driver.subsets.train
        self._images, _ = sample_images(images, values["tuner/image_count"] or len(images))

    def read_checkpoint(self) -> bytes | None:
        path = self._driver.log.get_checkpoint_path(self._trial)
        return path.read_bytes() if self._trial.epochs else None

    def load_examples(self, input_size: int) -> Coroutine[tuple[Examples, Examples]]:
        driver = self._driver
        model_input = driver.space.get_input(self._trial.config)
        return driver.inputs.load_examples(
            model_input, input_size, self._images, driver.subsets.validation, driver.planned_inputs
        )

    def plan_epoch(self) -> EpochPlan | None:
        trial, space = self._trial, self._driver.space
        if trial.epochs >= self._last_epoch:
            return None
        sizes = space.get_training_sizes(trial.config, trial.input_size)
        index, length = trial.epochs - self._initial_epoch, self._last_epoch - self._initial_epoch
        return EpochPlan(
            trial.epochs + 1,
            get_size_at(sizes, (trial.epochs + 0.5) / self._max_epochs),
            compute_epoch_size(len(self._images), trial.macs, space),
            (index / length, (index + 1) / length),
        )

    def record_epoch(self, plan: EpochPlan, outcome: Outcome, wall_seconds: float) -> None:
        driver, trial = self._driver, self._trial
        write_bytes(driver.log.get_checkpoint_path(trial, plan.number), outcome.checkpoint)
        if plan.number == self._max_epochs:
            image_hashes = np.array(list_hashes(driver.subsets.validation))
            logits = ValidationLogits(image_hashes, np.asarray(outcome.validation_logits))
            logits.save(driver.log.get_logits_path(trial))
        epoch = outcome.create_epoch(plan.number, time.monotonic() - driver.start_time)
        driver.oracle.update_trial(self._keras_trial.trial_id, {"epoch": epoch}, plan.number)
        emit_event(TrialUpdated(driver.log.search.name, trial, "epoch"))
