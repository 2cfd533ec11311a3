"""One search's directory: its journal, the state that the journal replays to, and its files."""

from pathlib import Path

from msgspec import Struct, field, structs

from results.records import (
    Bracket,
    Config,
    Epoch,
    Proposal,
    ScreeningScore,
    Search,
    SearchSettings,
    Trial,
)
from results.storage.journal import Journal
from results.storage.migration import upgrade_search_event


class _SearchEvent(Struct, tag_field="event"):
    pass


class BracketsPlanned(_SearchEvent, tag="planned"):
    """Starts or extends a search. Trial ids are consecutive, so this fixes each bracket's."""

    settings: SearchSettings
    brackets: list[Bracket]
    screening: list[ScreeningScore] = []


class BatchProposed(_SearchEvent, tag="proposed"):
    """The next trials by id. Their bracket is the first that has ids without a proposal."""

    proposals: list[Proposal] = field(name="trials")


class RungStarted(_SearchEvent, tag="started"):
    trial_id: str = field(name="trial")
    target_epochs: int = field(name="until")


class EpochCompleted(_SearchEvent, tag="epoch"):
    trial_id: str = field(name="trial")
    epoch: Epoch


class TrialFailed(_SearchEvent, tag="failed"):
    trial_id: str = field(name="trial")
    reason: str


class TrialsPruned(_SearchEvent, tag="eliminated"):
    trial_ids: list[str] = field(name="trials")


class SearchCompleted(_SearchEvent, tag="done"):
    pass


class TutorialPlanned(_SearchEvent, tag="tutorial"):
    """The only event of a preset that trains without a search."""

    config: Config
    seed: int


type SearchEvent = (
    BracketsPlanned
    | BatchProposed
    | RungStarted
    | EpochCompleted
    | TrialFailed
    | TrialsPruned
    | SearchCompleted
    | TutorialPlanned
)


class SearchLog:
    search: Search  # once `has_search`

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.has_search = False
        self.tutorial: TutorialPlanned | None = None
        self._journal = Journal[SearchEvent](
            directory / "journal.jsonl", SearchEvent, upgrade_search_event
        )
        for event in self._journal.read_events():
            self._apply_event(event)

    def record_event(self, event: SearchEvent) -> None:
        self._journal.append_event(event)
        self._apply_event(event)

    def get_checkpoint_path(self, trial: Trial, epoch: int | None = None) -> Path:
        return self.directory / "checkpoints" / f"{trial.id}-{epoch or trial.epochs}.npz"

    def get_logits_path(self, trial: Trial) -> Path:
        """A fully trained trial keeps its validation logits, which score its ensemble."""
        return self.directory / "validation" / f"{trial.id}.npz"

    def pause_running_trials(self) -> None:
        """Call when no driver is running the search."""
        for trial in self.search.trials.values():
            if trial.state == "running":
                trial.state = "paused"

    def _apply_event(self, event: SearchEvent) -> None:
        match event:
            case TutorialPlanned():
                self.tutorial = event
            case BracketsPlanned(settings, brackets, screening):
                if not self.has_search:
                    self.search, self.has_search = Search(self.directory.name, settings), True
                self.search.settings, self.search.done = settings, False
                self.search.brackets += brackets
                self.search.screening = screening
            case BatchProposed(proposals):
                bracket = self.search.find_bracket(len(self.search.trials))
                for proposal in proposals:
                    trial = Trial(
                        id=f"{len(self.search.trials):04}",
                        bracket=bracket,
                        target_epochs=self.search.brackets[bracket].rungs[0].epochs,
                        **structs.asdict(proposal),
                    )
                    self.search.trials[trial.id] = trial
            case RungStarted(trial_id, target_epochs):
                trial = self.search.trials[trial_id]
                trial.state, trial.target_epochs = "running", target_epochs
            case EpochCompleted(trial_id, epoch):
                trial = self.search.trials[trial_id]
                trial.history.append(epoch)
                self.search.seconds = epoch.search_seconds
                if self.search.is_fully_trained(trial):
                    trial.state = "completed"
                elif trial.epochs == trial.target_epochs:
                    trial.state = "paused"
            case TrialFailed(trial_id, reason):
                trial = self.search.trials[trial_id]
                trial.state, trial.failure = "failed", reason
            case TrialsPruned(trial_ids):
                for trial_id in trial_ids:
                    self.search.trials[trial_id].state = "completed"
            case SearchCompleted():
                self.search.done = True
