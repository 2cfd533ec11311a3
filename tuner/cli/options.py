"""Options and output that several commands share."""

import json
from pathlib import Path
from typing import Any

import click

run_dir_option = click.option(
    "--run-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default="runs/default",
    show_default=True,
    help="The directory that holds all of a run's files.",
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object on standard output."
)
force_option = click.option(
    "--force", is_flag=True, help="Replace an output file that this command did not write."
)


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))
