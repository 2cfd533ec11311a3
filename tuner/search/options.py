"""What a user requests of one search."""

from dataclasses import dataclass, field

from results.errors import InputError
from results.records import AllowedValues
from search_spaces.allowed_values import validate_built_in_value
from search_spaces.backbones import Backbone
from search_spaces.custom.code import UserCode

MAX_COUNTS = {
    "max_trials": 10_000,
    "max_epochs": 10_000,
    "epochs": 100_000,
    "top": 100,
    "workers": 1024,
}


def validate_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and not 1 <= count <= MAX_COUNTS[name]:
            option = name.replace("_", "-")
            raise InputError(f"--{option} is from 1 to {MAX_COUNTS[name]:,}, not {count}.")


@dataclass(frozen=True)
class SearchOptions:
    """None stands for the stored value, or for the default in a new search."""

    space: str
    code: UserCode | None = None
    max_trials: int | None = None
    max_epochs: int | None = None
    seed: int | None = None
    allowed_values: AllowedValues = field(default_factory=dict)
    backbones: tuple[Backbone, ...] = ()

    def __post_init__(self) -> None:
        validate_counts(max_trials=self.max_trials, max_epochs=self.max_epochs)
        if not self.code:
            for name, values in self.allowed_values.items():
                for value in values:
                    validate_built_in_value(name, value)
