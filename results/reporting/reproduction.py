"""The commands that would repeat a run, with every stored setting spelled out."""

import shlex
from pathlib import Path
from typing import Any

from results.records import CodeReference, RunSettings, Search, SearchSettings


def build_reproduction_commands(run: RunSettings, searches: list[Search]) -> list[str]:
    data_arguments = _format_options({"data": run.data_path, **run.data_options})
    # The first command's seed generates the splits.
    ordered = sorted(searches, key=lambda search: search.settings.seed != run.seed)
    balanced_flags = ["--balanced"] if run.balanced else []
    commands = [
        *([*_get_search_arguments(search.settings), *data_arguments] for search in ordered),
        *(["train", *arguments, *data_arguments] for arguments in run.preset_arguments.values()),
        ["report", *_format_options({"top": run.top, "epochs": run.epochs}), *balanced_flags],
    ]
    return [shlex.join(["catdog-tune", *arguments]) for arguments in commands]


def _get_search_arguments(settings: SearchSettings) -> list[str]:
    arguments = ["search", _format_code(settings.code)] if settings.code else [settings.space]
    names = ("seed", "max_trials", "max_epochs")
    arguments += _format_options({name: getattr(settings, name) for name in names})
    if settings.backbone:
        references = (_get_reference(settings, name) for name in settings.backbone.split(","))
        arguments += ["--backbone", ",".join(references)]
    for name, values in settings.allowed_values.items():
        arguments += ["--set", f"{name}={','.join(map(str, values))}"]
    return arguments


def _get_reference(settings: SearchSettings, backbone_name: str) -> str:
    if backbone_name not in settings.custom_backbones:
        return backbone_name
    weights = settings.custom_backbones[backbone_name]["weights"]
    return str(weights["repo"] or Path(weights["path"]).parent)


def _format_code(code: CodeReference) -> str:
    if code.attribute is None:  # a Python object, whose file the run does not know
        return f"YOUR_FILE.py:{code.origin}"
    return f"{Path(code.origin).name}:{code.attribute}"


def _format_options(options: dict[str, Any]) -> list[str]:
    arguments = []
    for name, value in options.items():
        if value is not None:
            text = ",".join(value) if isinstance(value, list | tuple) else str(value)
            arguments += [f"--{name.replace('_', '-')}", text]
    return arguments
