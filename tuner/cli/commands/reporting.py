"""The commands that train final models and print the leaderboard."""

import shlex
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from results.errors import InputError
from tuner.cli.commands.training_options import (
    Decorator,
    backbone_option,
    budget_options,
    common_options,
    create_integer_option,
    max_epochs_option,
    offer_download,
    path_options,
    restart_option,
    retraining_options,
    seed_option,
    time_budget_option,
    worker_options,
)
from tuner.cli.options import force_option, json_option, print_json


def _print_summary(summary: dict[str, Any], run_dir: Path, as_json: bool) -> None:
    if as_json:
        print_json(summary)
        return
    from rich.console import Console

    from results.formatting import escape_control_characters
    from tuner.cli.output.leaderboard import print_leaderboard

    console = Console(markup=False, highlight=False, emoji=False)
    print_leaderboard(summary, console)
    for line in (
        "",
        f"Full report: {run_dir / 'report.html'}",
        f"Use it:      catdog-tune predict IMAGES --run-dir {shlex.quote(str(run_dir))}",
    ):
        console.print(escape_control_characters(line), soft_wrap=True)


def _create_table_option(name: str, format_name: str) -> Decorator:
    path = click.Path(dir_okay=False, allow_dash=True, path_type=Path)
    help_text = f"Also write the leaderboard as {format_name}; - prints it."
    return click.option(name, type=path, help=help_text)


@click.command()
@path_options
@retraining_options
@time_budget_option
@_create_table_option("--csv", "CSV")
@_create_table_option("--markdown", "Markdown")
@force_option
@common_options
def report(
    as_json: bool, csv: Path | None, markdown: Path | None, force: bool, **options: Any
) -> None:
    """Retrain and test the best trials; show the leaderboard.

    It also writes report.html. Running it again retrains nothing.
    """
    from results.output_files import (
        OutputFile,
        is_leaderboard_csv,
        is_leaderboard_markdown,
        validate_outputs,
    )
    from results.reporting.leaderboard import format_csv, format_markdown
    from tuner import api

    tables = [
        (csv, format_csv, is_leaderboard_csv),
        (markdown, format_markdown, is_leaderboard_markdown),
    ]
    stdout_formatters = [format_table for path, format_table, _ in tables if path == Path("-")]
    outputs = {
        format_table: OutputFile(path, is_own_output, force=force)
        for path, format_table, is_own_output in tables
        if path and path != Path("-")
    }
    stdout_count = len(stdout_formatters) + sum(output.is_stdout for output in outputs.values())
    if stdout_count + as_json > 1:
        raise InputError("Only one of --json, --csv - and --markdown - can go to standard output.")
    validate_outputs(*outputs.values())
    summary = api.report(**options)
    for format_table in stdout_formatters:
        click.echo(format_table(summary), nl=False)
    with ExitStack() as stack:
        for format_table, output in outputs.items():
            stack.enter_context(output.stage()).write_bytes(format_table(summary).encode())
    if not stdout_count:
        _print_summary(summary, options["run_dir"], as_json)


@click.command()
@path_options
@budget_options
@backbone_option
@retraining_options
@restart_option
@common_options
def auto(as_json: bool, **options: Any) -> None:
    """Run scratch, transfer and report in sequence."""
    from tuner import api

    offer_download(options)
    _print_summary(api.auto(**options), options["run_dir"], as_json)


@click.command()
@click.option(
    "--run-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default="runs/demo",
    show_default=True,
    help="The directory that holds the synthetic images and the run.",
)
@create_integer_option(
    "--max-trials", "Distinct configurations in each search.  [default: about 10]"
)
@time_budget_option
@seed_option
@restart_option
@worker_options
@json_option
def demo(
    as_json: bool, max_trials: int | None, seed: int | None, restart: bool, **options: Any
) -> None:
    """Run auto on synthetic images, in a few minutes."""
    from tuner.api import create_run_config
    from tuner.demo.run import run_demo

    run_config = create_run_config(options, seed)  # type: ignore[arg-type]
    _print_summary(run_demo(run_config, max_trials, restart), options["run_dir"], as_json)


@click.command()
@click.argument("preset")
@path_options
@click.option(
    "--set", "assignments", multiple=True, metavar="NAME=VALUE", help="Change a value. Repeatable."
)
@click.option("--name", help="Its name on the leaderboard.  [default: the preset's]")
@max_epochs_option
@seed_option
@restart_option
@common_options
def train(preset: str, assignments: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Train one model and add it to the leaderboard.

    PRESET is a name that `catdog-tune spaces` lists, or a trial's configuration as JSON text or
    a JSON file.
    """
    from search_spaces.allowed_values import parse_assignments
    from tuner import api

    overrides = {}
    for name, (value, *extra_values) in parse_assignments(assignments).items():
        if extra_values:
            raise InputError(f"train takes one value for {name}. To try several, run a search.")
        overrides[name] = value
    offer_download(options)
    _print_summary(api.train(preset, overrides=overrides, **options), options["run_dir"], as_json)
