"""Hyperband as a KerasTuner oracle whose only state is a search's journal."""

from dataclasses import dataclass
from typing import Any

import keras_tuner
from keras_tuner.engine.trial import TrialStatus

from results.records import Bracket, Epoch, Rung, Search, Trial
from results.storage.search_log import (
    BatchProposed,
    EpochCompleted,
    RungStarted,
    SearchLog,
    TrialFailed,
    TrialsPruned,
)
from tuner.search.brackets import BracketState, compute_bracket_state, get_rung_loss
from tuner.search.proposer import Observation, Proposer

type KerasTrial = Any

# Two batches can train at once, which is more trials than a machine has workers by default.
PROPOSAL_BATCH_SIZE = 10


@dataclass(frozen=True)
class ProposalBatch:
    bracket: Bracket
    trial_indices: range


def list_batches(search: Search) -> list[ProposalBatch]:
    batches, start = [], 0
    for bracket in search.brackets:
        indices = range(start, start + bracket.trial_count)
        batches += [
            ProposalBatch(bracket, indices[offset : offset + PROPOSAL_BATCH_SIZE])
            for offset in range(0, len(indices), PROPOSAL_BATCH_SIZE)
        ]
        start = indices.stop
    return batches


class HyperbandOracle(keras_tuner.Oracle):
    """Each KerasTuner trial is one rung of one of ours, which its `tuner/trial_id` names.

    With `depth_first`, a bracket finishes before the next starts, so that a good model exists
    whenever time runs out. Otherwise low rungs go first, so that the long last rungs run in
    parallel. The order changes neither the proposals nor the promotions.
    """

    ongoing_trials: dict[str, KerasTrial]

    def __init__(self, log: SearchLog, proposer: Proposer, depth_first: bool = False) -> None:
        super().__init__(keras_tuner.Objective("val_loss", "min"))
        self.verbose = 0
        self._log, self._search = log, log.search
        self._proposer, self._depth_first = proposer, depth_first
        self._batches = list_batches(log.search)
        self._advance_search()

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        running_ids = {self.get_search_trial(each).id for each in self.ongoing_trials.values()}
        runnable = [
            (trial, rung)
            for state in self._compute_bracket_states()
            for trial, rung in state.runnable
            if trial.id not in running_ids
        ]
        if not runnable:
            return {"status": TrialStatus.IDLE if running_ids else TrialStatus.STOPPED}
        trial, rung = min(runnable, key=self._get_priority)
        self._log.record_event(RungStarted(trial.id, rung.epochs))
        rungs = self._search.brackets[trial.bracket].rungs
        resource = {
            "tuner/trial_id": trial.id,
            "tuner/initial_epoch": max([0, *(r.epochs for r in rungs if r.epochs < rung.epochs)]),
            "tuner/epochs": rung.epochs,
            "tuner/image_count": rung.image_count,
        }
        return {"status": TrialStatus.RUNNING, "values": {**trial.config, **resource}}

    def update_trial(self, trial_id: str, metrics: dict[str, Epoch], step: int = 0) -> KerasTrial:
        """Record `metrics["epoch"]`, whose checkpoint is on disk, and delete the previous one."""
        trial, epoch = self.get_search_trial(self.trials[trial_id]), metrics["epoch"]
        self._log.record_event(EpochCompleted(trial.id, epoch))
        if epoch.number > 1:
            self._log.get_checkpoint_path(trial, epoch.number - 1).unlink(missing_ok=True)
        return self.trials[trial_id]

    def end_trial(self, trial: KerasTrial) -> None:
        if trial.status == TrialStatus.FAILED:
            self._log.record_event(TrialFailed(self.get_search_trial(trial).id, trial.message))
        self.ongoing_trials = {k: v for k, v in self.ongoing_trials.items() if v is not trial}
        self._advance_search()

    def save(self) -> None:
        """Every change is already in the journal."""

    def _save_trial(self, trial: KerasTrial) -> None:
        """Every change is already in the journal."""

    def get_search_trial(self, keras_trial: KerasTrial) -> Trial:
        return self._search.trials[keras_trial.hyperparameters.values["tuner/trial_id"]]

    def is_done(self) -> bool:
        return not any(state.runnable for state in self._compute_bracket_states())

    def _advance_search(self) -> None:
        for index, batch in enumerate(self._batches):
            if batch.trial_indices.start == len(self._search.trials):
                observations = self._collect_observations(index)
                if observations is None:
                    break
                proposals = self._proposer.propose_batch(
                    self._search, batch.bracket, len(batch.trial_indices), observations
                )
                self._log.record_event(BatchProposed(proposals))
        self._prune_trials()

    def _collect_observations(self, batch_index: int) -> list[Observation] | None:
        """Return what a batch is proposed from, or None while some of that is pending.

        It is a fixed set, whatever else has finished: the first rung of each earlier batch with
        the same resource, except the latest such batch, which keeps the workers busy meanwhile.
        """

        def get_resource(batch: ProposalBatch) -> tuple[int, int | None, int]:
            first, last = batch.bracket.rungs[0], batch.bracket.rungs[-1]
            return first.epochs, first.image_count, last.epochs

        resource = get_resource(self._batches[batch_index])
        comparable = [
            each for each in self._batches[:batch_index] if get_resource(each) == resource
        ]
        trials, observations = list(self._search.trials.values()), []
        for batch in comparable[:-1]:
            rung = batch.bracket.rungs[0]
            for trial in (trials[index] for index in batch.trial_indices):
                if trial.epochs >= rung.epochs:
                    loss = get_rung_loss(trial, rung, self._search.settings.objective)
                    observations.append(Observation(trial.config, loss))
                elif trial.state != "failed":
                    return None
        return observations

    def _compute_bracket_states(self) -> list[BracketState]:
        members: list[list[Trial]] = [[] for _ in self._search.brackets]
        for trial in self._search.trials.values():
            members[trial.bracket].append(trial)
        return [
            compute_bracket_state(bracket.rungs, trials, self._search.settings.objective)
            for bracket, trials in zip(self._search.brackets, members, strict=True)
        ]

    def _get_priority(self, runnable: tuple[Trial, Rung]) -> tuple[int, ...]:
        trial, rung = runnable
        if self._depth_first:
            return trial.bracket, -rung.epochs, int(trial.id)
        return rung.epochs, -rung.trial_count, int(trial.id)

    def _prune_trials(self) -> None:
        pruned = [trial for state in self._compute_bracket_states() for trial in state.pruned]
        if pruned_ids := [trial.id for trial in pruned if trial.state == "paused"]:
            self._log.record_event(TrialsPruned(pruned_ids))
        required_paths = {
            self._log.get_checkpoint_path(trial)
            for trial in self._search.trials.values()
            if trial.state in ("running", "paused")
            or trial.epochs == self._search.settings.max_epochs
        }
        for path in set(self._log.directory.glob("checkpoints/*.npz")) - required_paths:
            path.unlink()
