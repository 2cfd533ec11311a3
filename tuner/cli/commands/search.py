"""The commands that run a search, or show a search's status or a search space."""

import shlex
from pathlib import Path
from typing import Any

import click

from tuner.cli.commands.training_options import (
    backbone_option,
    budget_options,
    combine_options,
    common_options,
    offer_download,
    path_options,
    restart_option,
    set_option,
)
from tuner.cli.options import json_option, print_json, run_dir_option

search_options = combine_options(path_options, budget_options, set_option, restart_option)


def _run_search(space: str, assignments: tuple[str, ...], as_json: bool, **options: Any) -> None:
    from search_spaces.allowed_values import parse_assignments
    from tuner import api
    from tuner.cli.display import log_message

    allowed_values = parse_assignments(assignments)
    offer_download(options)
    api.search(space, narrow=allowed_values, **options)
    log_message(f"Next: catdog-tune report --run-dir {shlex.quote(str(options['run_dir']))}")
    if as_json:
        print_json(api.status(options["run_dir"]))


@click.command()
@search_options
@common_options
def scratch(**options: Any) -> None:
    """Search convolutional networks trained from scratch.

    Running it again resumes it. Omitted options keep their stored values.
    """
    _run_search("scratch", **options)


@click.command()
@search_options
@backbone_option
@common_options
def transfer(**options: Any) -> None:
    """Search models on pretrained backbones.

    Running it again resumes it. Omitted options keep their stored values.
    """
    _run_search("transfer", **options)


@click.command()
@click.argument("space", metavar="FILE.py:NAME")
@search_options
@common_options
def search(**options: Any) -> None:
    """Search a custom space.

    NAME is a keras_tuner.HyperModel or a function build(hp, classes) in FILE.py.
    """
    _run_search(**options)


@click.command()
@run_dir_option
@json_option
def status(run_dir: Path, as_json: bool) -> None:
    """Show each search's progress, also while it runs."""
    from results.reporting.status import summarize_status
    from results.storage.run_directory import RunDirectory

    run = RunDirectory(run_dir)
    run.validate_exists()
    if as_json:
        print_json(summarize_status(run.read_searches()))
    else:
        from rich.console import Console

        from tuner.cli.output.status import print_status

        print_status(run.read_searches(), Console())


@click.command()
@click.option("--gpu", is_flag=True, help="Show the larger spaces that a GPU searches.")
@json_option
def spaces(gpu: bool, as_json: bool) -> None:
    """List the built-in search spaces and presets."""
    from tuner.runtime.backend import load_keras

    load_keras()
    from tuner.cli.output.catalog import build_catalog, print_catalog

    (print_json if as_json else print_catalog)(build_catalog("gpu" if gpu else "cpu"))
