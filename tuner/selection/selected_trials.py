"""Chooses which trials of a search become models, and which of those form an ensemble."""

from dataclasses import dataclass, replace

from results.records import Score, Trial
from results.storage.model_directory import ModelDirectory
from results.storage.search_log import SearchLog
from tuner.search.planning import read_space_source

MAX_ENSEMBLE_MEMBERS = 5
MAX_RUNNER_UP_LOSS_RATIO = 1.25


@dataclass(frozen=True)
class SelectedTrial:
    name: str
    log: SearchLog
    trial: Trial
    retraining_epochs: int
    is_preset: bool = False
    is_repeat: bool = False  # a second retraining of a selected trial, with another seed

    @property
    def score(self) -> Score:
        return self.trial.selection_score

    @property
    def has_checkpoint(self) -> bool:
        """A pruned trial has none."""
        return self.log.get_checkpoint_path(self.trial).exists()

    @property
    def trial_seconds(self) -> float:
        return sum(epoch.seconds for epoch in self.trial.history)

    @property
    def directory(self) -> ModelDirectory:
        """Named by its inputs, so that other settings never reuse it."""
        if self.is_preset:
            return ModelDirectory(self.log.directory / "model")
        suffix = "-again" if self.is_repeat else ""
        name = f"{_format_checkpoint_id(self.trial)}-{self.retraining_epochs}{suffix}"
        return ModelDirectory(self.log.directory / "models" / name)


@dataclass(frozen=True)
class Ensemble:
    name: str
    members: list[SelectedTrial]

    @property
    def directory(self) -> ModelDirectory:
        first = self.members[0]
        checkpoint_ids = "+".join(_format_checkpoint_id(member.trial) for member in self.members)
        name = f"{checkpoint_ids}-{first.retraining_epochs}"
        return ModelDirectory(first.log.directory / "models" / name)


def select_trials(log: SearchLog, top: int | None, epochs: int | None) -> list[SelectedTrial]:
    """Return the `top` best trials, and the best of each partition."""
    search = log.search
    ranking = search.rank_trials()
    trials = ranking[: top or search.settings.winner_count]
    for trial in ranking:
        if search.get_partition(trial) not in map(search.get_partition, trials):
            trials.append(trial)
    selected = [
        SelectedTrial(
            f"{search.name}-{rank}", log, trial, epochs or search.settings.retraining_epochs
        )
        for rank, trial in enumerate(trials, 1)
    ]
    if not top and _has_weak_runner_up(selected):
        selected[1] = replace(selected[0], name=selected[1].name, is_repeat=True)
    return selected


def select_ensemble(selected: list[SelectedTrial]) -> Ensemble | None:
    """Only fully trained trials are members, as only they store the logits that score it."""
    members = [
        each for each in selected if each.trial.epochs == each.log.search.settings.max_epochs
    ]
    if len(members) < 2 or not read_space_source(members[0].log).load_space().supports_ensembles:
        return None
    return Ensemble(f"{members[0].log.search.name}-ensemble", members[:MAX_ENSEMBLE_MEMBERS])


def _has_weak_runner_up(selected: list[SelectedTrial]) -> bool:
    """Return whether a repeat of the best trial would add more to the ensemble.

    Early rungs favor fast learners, so a bracket's winner is sometimes poor at the end.
    """
    if not select_ensemble(selected):
        return False
    best, runner_up = selected[:2]
    has_started = runner_up.directory.path.exists()
    return not has_started and runner_up.score.loss > MAX_RUNNER_UP_LOSS_RATIO * best.score.loss


def _format_checkpoint_id(trial: Trial) -> str:
    return f"{trial.id}.{trial.epochs}"
