"""Values that a user sets by name, to restrict a space or to change a configuration."""

import difflib
import json
import math
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from results.errors import InputError
from results.records import AllowedValues
from search_spaces.backbones import BACKBONES

# What the built-in builders accept, which is more than the searches sample.
CHOICES: dict[str, Collection[str]] = {
    "backbone": BACKBONES.keys(),
    "padding": ("same", "valid"),
    "pool_padding": ("same", "valid"),
    "head": ("average", "max", "flatten"),
    "solver": ("ridge", "logistic", "adam"),
    "features": ("all", "multilayer", "final"),
    "second_backbone": ("none", *BACKBONES),
    "optimizer": ("muon", "adamw", "adam", "sgd"),
}
INTEGER_RANGES = {
    "input_size": (16, 1024),
    "stem_stride": (0, 8),
    "depth": (1, 8),
    "filters": (2, 1024),
    "dense_units": (0, 8192),
    "tuned_blocks": (0, 64),
    "batch_size": (1, 4096),
    "epochs": (1, 10_000),
    "patience": (1, 10_000),
}
FLOAT_RANGES = {
    "dropout": (0, 0.95),
    "label_smoothing": (0, 0.95),
    "crop": (0, 0.9),
    "zoom": (0, 0.9),
    "shift": (0, 0.5),
    "rotation": (0, 180),
    "shear": (0, 60),
    "colour": (0, 1),
    "learning_rate": (1e-9, math.inf),
    "backbone_rate_share": (1e-9, 1),
    "weight_decay": (0, 10),
    "l2_scale": (1e-4, 1e4),
}
BOOLEANS = ("pooling", "batch_norm", "residual", "augment", "flip", "square_root")
LINEAR_HYPERPARAMETERS = {"features", "second_backbone", "l2_scale"}  # of the linear solvers only
BOOLEAN_LITERALS = {
    "true": True,
    "on": True,
    "yes": True,
    "false": False,
    "off": False,
    "no": False,
}


def parse_assignments(assignments: Iterable[str]) -> AllowedValues:
    """Parse `NAME=VALUE` and `NAME=VALUE,VALUE` as typed on a command line."""
    allowed_values: AllowedValues = {}
    for assignment in assignments:
        name, _, values = (part.strip() for part in assignment.partition("="))
        if not name or not values:
            raise InputError(f"--set takes NAME=VALUE or NAME=VALUE,VALUE, not {assignment!r}.")
        allowed_values.setdefault(name, []).extend(
            _parse_value(text.strip()) for text in values.split(",")
        )
    return allowed_values


def _parse_value(text: str) -> Any:
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(text)
    return BOOLEAN_LITERALS.get(text.lower(), text)


def normalize_allowed_values(values: Mapping[str, Any]) -> AllowedValues:
    """Return a canonical form, so that a resumed search can compare it with the stored one."""
    as_lists = {n: v if isinstance(v, list | tuple) else [v] for n, v in sorted(values.items())}
    return {name: sorted(dict.fromkeys(each), key=json.dumps) for name, each in as_lists.items()}


def validate_names(names: Iterable[str], valid_names: Iterable[str], owner: str) -> None:
    valid_names = sorted(set(valid_names))
    for name in names:
        if name not in valid_names:
            close_matches = difflib.get_close_matches(name, valid_names, 1)
            hint = (
                f"Did you mean {close_matches[0]}?"
                if close_matches
                else f"It has: {', '.join(valid_names)}."
            )
            raise InputError(f"{owner} has no hyperparameter {name!r}. {hint}")


def validate_built_in_value(name: str, value: Any) -> None:
    if name in CHOICES and value not in list(CHOICES[name]):
        raise InputError(f"{name} is one of {', '.join(CHOICES[name])}, not {value!r}.")
    if name in BOOLEANS and value not in (True, False):
        raise InputError(f"{name} is true or false, not {value!r}.")
    if limits := INTEGER_RANGES.get(name) or FLOAT_RANGES.get(name):
        (low, high), is_integer = limits, name in INTEGER_RANGES
        if type(value) not in ([int] if is_integer else [int, float]) or not low <= value <= high:
            noun = "whole number" if is_integer else "number"
            raise InputError(f"{name} is a {noun} from {low:g} to {high:g}, not {value!r}.")
