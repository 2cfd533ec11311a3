"""Parses the argument of `train`: a preset's name, or a configuration as JSON."""

import json
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from results.errors import InputError
from results.records import AllowedValues, Config
from search_spaces.allowed_values import (
    BOOLEANS,
    CHOICES,
    FLOAT_RANGES,
    INTEGER_RANGES,
    LINEAR_HYPERPARAMETERS,
    normalize_allowed_values,
    validate_built_in_value,
    validate_names,
)
from search_spaces.presets import (
    FIRST_CONFIGURATIONS,
    FIRST_VALUES,
    TUTORIAL_DEFAULTS,
    TUTORIALS,
    get_space_name,
)

PRESETS = (*TUTORIALS, *FIRST_CONFIGURATIONS)


@dataclass(frozen=True)
class Recipe:
    name: str
    space: str
    config: Config  # for all but a tutorial, the space's defaults fill in the rest
    is_tutorial: bool
    arguments: list[str]  # of the `train` command that reproduces it

    @property
    def allowed_values(self) -> AllowedValues:
        """Restricts the space to this configuration."""
        return normalize_allowed_values(FIRST_VALUES[self.space] | self.config)

    @property
    def uses_backbone(self) -> bool:
        return self.space == "transfer"


def read_recipe(preset: str | Config, overrides: Config, name: str | None) -> Recipe:
    if isinstance(preset, str) and preset in PRESETS:
        base_name, config = preset, TUTORIALS.get(preset, {})
    else:
        base_name, config = "custom", preset if isinstance(preset, dict) else _read_config(preset)
        config = config.get("config", config)  # a whole trial or model, as the commands print it
        overrides = {**config, **overrides}
    is_tutorial = base_name in TUTORIALS or "epochs" in config
    config = {**config, **overrides}
    space = FIRST_CONFIGURATIONS.get(base_name, get_space_name(config))
    if is_tutorial:
        if (
            base_name in TUTORIALS
            and space == "transfer"
            and "backbone" not in TUTORIALS[base_name]
        ):
            raise InputError(f"{base_name} is trained from scratch, and has no backbone.")
        if config.get("solver", "adam") != "adam" or LINEAR_HYPERPARAMETERS & config.keys():
            raise InputError(
                f"{base_name} trains by epochs, so it takes no solver, second_backbone, features "
                "or l2_scale. Set those on transfer-first."
            )
        config = TUTORIAL_DEFAULTS[space] | config
        valid_names = [*CHOICES, *INTEGER_RANGES, *FLOAT_RANGES, *BOOLEANS]
        validate_names(
            overrides, [*valid_names, *(k for each in TUTORIALS.values() for k in each)], base_name
        )
    for key, value in overrides.items():
        validate_built_in_value(key, value)
    if not name:
        checksum = zlib.crc32(json.dumps(config, sort_keys=True).encode())
        name = f"{base_name}-{checksum:08x}" if overrides else base_name
    if not re.fullmatch(r"\w[\w.+-]{0,80}", name) or re.fullmatch(
        r"(scratch|transfer|.+\..+)-(\d+|ensemble)", name
    ):
        raise InputError(
            f"{name!r} cannot name a model. Use letters, digits, - and _, and not the name of a "
            "search's winner."
        )
    arguments = [json.dumps(config)]
    if base_name in PRESETS:
        arguments = [base_name, *(f"--set={key}={value}" for key, value in overrides.items())]
    return Recipe(
        name, space, config, is_tutorial, arguments + ["--name", name] * (name != base_name)
    )


def _read_config(preset: str) -> Config:
    is_text = preset.lstrip().startswith("{")
    if not is_text and not Path(preset).is_file():
        raise InputError(
            f"{preset} is neither a preset nor a JSON file. The presets are: {', '.join(PRESETS)}."
        )
    try:
        config: Any = json.loads(preset if is_text else Path(preset).read_bytes())
    except ValueError as error:
        raise InputError(f"The configuration is not valid JSON: {error}.") from error
    if not isinstance(config, dict):
        raise InputError('A configuration is a JSON object, such as {"depth": 3}.')
    return config
