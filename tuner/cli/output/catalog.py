"""Lists the built-in search spaces and presets, from their declarations."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from results.formatting import format_file_size
from results.records import DeviceKind
from results.task import create_task
from search_spaces.backbones import BACKBONES
from search_spaces.candidates import list_hyperparameters
from search_spaces.presets import FIRST_CONFIGURATIONS, TUTORIALS, get_space_name
from search_spaces.sampling import HyperParameter
from search_spaces.source import BUILT_IN_SPACES, SpaceSource


def build_catalog(device_kind: DeviceKind) -> dict[str, Any]:
    spaces = {
        name: SpaceSource(name, create_task(2), device_kind).load_space()
        for name in BUILT_IN_SPACES
    }
    tutorials = {
        name: spaces[get_space_name(config)].describe_config(config)
        for name, config in TUTORIALS.items()
    }
    initial_presets = {
        name: f"the {space_name} space's first values"
        for name, space_name in FIRST_CONFIGURATIONS.items()
    }
    return {
        "spaces": {
            name: list(map(_describe_hyperparameter, list_hyperparameters(space)))
            for name, space in spaces.items()
        },
        "backbones": {
            name: {
                "weights": backbone.weights.repo,
                "license": backbone.weights.license,
                "file_bytes": backbone.weights.file_bytes,
            }
            for name, backbone in BACKBONES.items()
        },
        "presets": tutorials | initial_presets,
    }


def _describe_hyperparameter(hp: HyperParameter) -> dict[str, Any]:
    config = hp.get_config()
    if "min_value" in config:
        values = {name: config[name] for name in ("min_value", "max_value", "step", "sampling")}
    else:
        values = {"values": list(hp.values)}
    conditions = {condition.name: condition.values for condition in hp.conditions}
    return {"name": hp.name, **values, "first": hp.default, "only_if": conditions}


def print_catalog(catalog: dict[str, Any]) -> None:
    console = Console(highlight=False)
    for name, entries in catalog["spaces"].items():
        table = Table(name, "values", "first", "only if", box=box.SIMPLE_HEAD)
        for entry in entries:
            conditions = (
                f"{parent} is {_format_values(values)}"
                for parent, values in entry["only_if"].items()
            )
            table.add_row(
                entry["name"], _format_domain(entry), _format_values([entry["first"]]), *conditions
            )
        console.print(table)
    table = Table("backbone", "weights", "licence", "download", box=box.SIMPLE_HEAD)
    for name, entry in catalog["backbones"].items():
        table.add_row(
            name, entry["weights"], entry["license"], format_file_size(entry["file_bytes"])
        )
    console.print(table)
    table = Table("preset", "model", box=box.SIMPLE_HEAD)
    for row in catalog["presets"].items():
        table.add_row(*row)
    console.print(table)
    console.print("Narrow a space with --set NAME=VALUE or --set NAME=VALUE,VALUE.")


def _format_domain(entry: dict[str, Any]) -> str:
    if "values" in entry:
        return _format_values(entry["values"])
    spacing = "on a log scale" if entry["sampling"] == "log" else f"by {entry['step']:g}"
    return f"{entry['min_value']:g} to {entry['max_value']:g} {spacing}"


def _format_values(values: list[Any]) -> str:
    return ", ".join(str(value).lower() for value in values)
