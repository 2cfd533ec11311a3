"""Typed records of a run's searches and models. A field's `name=` is its stored key."""

import math
from bisect import bisect_right
from datetime import date
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, field

type Config = dict[str, Any]
type AllowedValues = dict[str, list[Any]]  # the values that each named hyperparameter may take
type DeviceKind = Literal["cpu", "gpu"]
type TrialState = Literal["running", "paused", "completed", "failed"]

DEFAULT_OBJECTIVE = "cross_entropy"  # at the class priors of the training and validation images
BALANCED_OBJECTIVE = "balanced_cross_entropy"  # every class counts equally; format-1 runs keep it


class Score(Struct, frozen=True):
    """A model's metrics on images that it did not train on."""

    loss: float  # ranks trials and models
    accuracy: float
    balanced_accuracy: float
    image_count: int = field(name="photos")
    objective: str  # which loss `loss` is


def get_comparable_loss(score: Score, objective: str) -> float:
    """Return the loss to rank by. Losses of different objectives have no common order."""
    if score.objective != objective:
        raise ValueError(f"cannot rank a {score.objective} score by objective {objective}")
    return score.loss


class Epoch(Struct, frozen=True):
    number: int  # from 1
    loss: float  # on the training batches, with augmentation and label smoothing
    accuracy: float
    validation: Score | None  # always present in a trial; a retraining validates some epochs
    seconds: float
    search_seconds: float = field(name="clock", default=0.0)  # its search's wall time at its end


class Rung(Struct, frozen=True):
    """A resource level of a bracket, and the number of trials that receive it."""

    epochs: int  # cumulative
    trial_count: int = field(name="trials")
    image_count: int | None = None  # training images; None for all of the search's


class Bracket(Struct, frozen=True):
    rungs: list[Rung]
    allowed_values: AllowedValues = {}
    partition: str | None = None  # the part of the space that it searches, if the space has parts

    @property
    def trial_count(self) -> int:
        return self.rungs[0].trial_count


class Proposal(Struct, frozen=True):
    """A configuration, with the properties that the driver needs without building its model."""

    config: Config
    summary: str
    macs: int = field(name="operations")  # per image, in the layers that train; 0 if unknown
    input_size: int


class ScreeningScore(Struct, frozen=True):
    """A ridge head's leave-one-out metrics on a backbone's features of a few training images."""

    backbone: str
    input_size: int
    image_count: int
    loss: float  # the mean squared error; it compares only at equal `image_count`
    accuracy: float
    is_selected: bool = False  # as the best backbone, or as its second backbone


class Trial(Struct):
    """One configuration. A promotion trains the same trial further."""

    id: str
    config: Config
    summary: str
    bracket: int
    target_epochs: int  # the end of its current rung
    macs: int
    input_size: int = 0
    state: TrialState = "paused"
    history: list[Epoch] = []
    failure: str | None = None

    @property
    def epochs(self) -> int:
        return len(self.history)

    @property
    def score(self) -> Score | None:
        return self.history[-1].validation if self.history else None

    @property
    def selection_score(self) -> Score:
        """A trial that stopped within a rung, at a high learning rate, counts at its best epoch."""
        scores = [epoch.validation for epoch in self.history if epoch.validation]
        is_interrupted = self.epochs < self.target_epochs
        return min(scores, key=lambda score: score.loss) if is_interrupted else scores[-1]


class CodeReference(Struct, frozen=True):
    """Identifies a custom search space's code."""

    attribute: str | None  # its name in the file; None for a pickled object
    origin: str  # the file's path, so that it can import sibling modules; or the object's name
    code_hash: str = field(name="mark")  # ignores comments and formatting


class SearchSettings(Struct, frozen=True, kw_only=True):
    space: str
    class_count: int = field(name="classes")
    device_kind: DeviceKind = field(name="scale")
    seed: int
    max_epochs: int
    retraining_epochs: int = field(name="retrain_epochs")
    winner_count: int = field(name="winners")
    max_image_count: int = field(name="photos")  # training images; half as many validate
    allowed_values: AllowedValues = field(name="narrowing")
    backbone: str | None  # the names that --backbone resolved to, separated by commas
    code: CodeReference | None
    max_trials: int
    custom_backbones: dict[str, dict[str, Any]] = {}  # the records of those that are not built in
    objective: str
    class_priors: tuple[float, ...] = ()  # empty in format 1


class Search(Struct):
    name: str
    settings: SearchSettings
    brackets: list[Bracket] = []
    trials: dict[str, Trial] = {}  # those proposed so far, in id order
    screening: list[ScreeningScore] = []  # best first
    done: bool = False
    seconds: float = 0.0

    @property
    def planned_trial_count(self) -> int:
        return sum(bracket.trial_count for bracket in self.brackets)

    @property
    def started_trials(self) -> list[Trial]:
        return [each for each in self.trials.values() if each.history or each.state != "paused"]

    @property
    def best_trial(self) -> Trial | None:
        return next(iter(self.rank_trials()), None)

    def rank_trials(self) -> list[Trial]:
        """Return the scored trials, best first. Unfinished ones compare only at equal epochs."""
        rank_keys = [
            (
                -math.inf if self.is_fully_trained(trial) else -trial.epochs,
                get_comparable_loss(trial.score, self.settings.objective),
                trial.id,
            )
            for trial in self.trials.values()
            if trial.score and trial.state != "failed"
        ]
        return [self.trials[trial_id] for *_, trial_id in sorted(rank_keys)]

    def is_fully_trained(self, trial: Trial) -> bool:
        return trial.epochs == self.brackets[trial.bracket].rungs[-1].epochs

    def find_bracket(self, trial_index: int) -> int:
        ends = accumulate(bracket.trial_count for bracket in self.brackets)
        return bisect_right(list(ends), trial_index)

    def get_partition(self, trial: Trial) -> str | None:
        return self.brackets[trial.bracket].partition


class RunSettings(Struct, frozen=True):
    format: int
    seed: int = 0
    data_path: str | None = field(name="data", default=None)
    relative_data_path: str = field(name="data_from_run", default="")
    data_options: dict[str, Any] = {}
    data_signature: str = ""
    objective: str = ""  # of every search and model in the run
    preset_arguments: dict[str, list[str]] = field(name="presets", default_factory=dict)
    top: int | None = None
    epochs: int | None = None
    balanced: bool = False  # whether the registered models are calibrated at equal priors


class TrainingRecord(Struct, frozen=True):
    """How a saved model was trained. "trial" is a trial's checkpoint, without retraining."""

    method: Literal["preset", "retrained", "cross_validated", "trial"]
    image_count: int = 0
    calibration_image_count: int = 0
    is_shortened: bool = False  # by a time budget
    retraining_failure: str | None = None


class ModelRecord(Struct, frozen=True, kw_only=True):
    """A saved model: a retrained trial, an ensemble of those, or a preset."""

    name: str
    space: str
    origin: Literal["search", "ensemble", "preset"]
    config: Config
    summary: str
    parameters: int
    input_size: int
    validation: Score  # never from weights that trained on those images
    training: TrainingRecord
    dataset_version: str
    history: list[Epoch]  # empty for an ensemble
    training_seconds: float
    file_bytes: int
    weights_licenses: dict[str, str] = {}  # by pretrained backbone
    path: str = ""  # of the .keras file in the run directory; the registry fills it in
    seconds_per_image: float = field(name="seconds_per_photo", default=0.0)  # once evaluated
    is_provisional: bool = False  # a later report retrains it

    @property
    def predictions_path(self) -> str:
        return str(Path(self.path).with_name("scores.npz"))


class Notice(Struct, frozen=True):
    """A limitation of a report. `results.reporting.notices` has the text of each kind."""

    kind: Literal[
        "retraining_pending",
        "retraining_failed",
        "retraining_deferred",
        "search_images_limited",
        "search_unfinished",
        "partition_untrained",
        "winners_unregistered",
        "preset_unfinished",
    ]
    name: str  # of the model, search or partition
    values: dict[str, Any] = {}


class Report(Struct, frozen=True):
    """The input of the leaderboard and of the HTML report."""

    run_dir: Path
    data: dict[str, Any]  # as `inspect --json` prints it
    searches: list[Search]
    models: list[ModelRecord]  # ranked on validation, so the champion is first
    test_evaluation_count: int
    seed: int
    objective: str
    versions: dict[str, str]
    commands: list[str]  # reproduce the run
    notices: list[Notice]
    is_balanced: bool = False  # whether the models' probabilities are at equal class priors
    created_on: date = field(default_factory=date.today)
