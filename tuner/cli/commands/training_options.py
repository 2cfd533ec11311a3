"""The options of the commands that train."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from tuner.cli.commands.data import add_data_options
from tuner.cli.options import json_option, run_dir_option

Decorator = Callable[[Any], Any]


def combine_options(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def create_integer_option(name: str, help: str) -> Decorator:
    return click.option(name, type=int, metavar="N", help=help)


data_option = click.option(
    "--data",
    type=click.Path(path_type=Path),
    help="A directory or a zip of images.  [default: the run's stored path, else ./data]",
)
max_trials_option = create_integer_option(
    "--max-trials", "Distinct configurations to try. More extends a search.  [default: 40]"
)
max_epochs_option = create_integer_option(
    "--max-epochs", "Maximum epochs of one trial.  [default: depends on the space]"
)
seed_option = create_integer_option(
    "--seed", "Fixes the split, the proposals and the training.  [default: 0]"
)
restart_option = click.option(
    "--restart", is_flag=True, help="Archive the earlier work, deleting nothing, and start again."
)
backbone_option = click.option(
    "--backbone",
    metavar="NAME[,NAME]",
    help="Search these backbones, each with a winner of its own: names that `spaces` lists, "
    "timm/NAME on the model hub, or directories.  [default: the best by screening]",
)
time_budget_option = click.option(
    "--time-budget", metavar="TIME", help="Fit this call into a wall time, such as 90s, 20m or 2h."
)
set_option = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="NAME=VALUE[,VALUE]",
    help="Fix a hyperparameter, or limit it to some values. Repeatable.",
)
worker_options = combine_options(
    create_integer_option("--workers", "Concurrent trials.  [default: depends on the machine]"),
    click.option("--ray", metavar="ADDRESS", help="Train on a Ray cluster, or on 'local'."),
)
retraining_options = combine_options(
    create_integer_option(
        "--top", "Best trials to retrain from each search.  [default: 2 of scratch, else 1]"
    ),
    create_integer_option(
        "--epochs", "Epochs of each retraining.  [default: depends on the space]"
    ),
    click.option(
        "--balanced/--no-balanced",
        default=None,
        help="Count every class equally when labelling, to find more of the rare ones.  "
        "[default: the run's last choice, else no]",
    ),
)
path_options = combine_options(data_option, run_dir_option)
common_options = combine_options(worker_options, add_data_options, json_option)
budget_options = combine_options(
    max_trials_option, max_epochs_option, time_budget_option, seed_option
)


def offer_download(options: dict[str, Any]) -> None:
    """On a terminal, offer to download the default data set if the command has none."""
    from results.storage.run_directory import RunDirectory
    from tuner.data.run_dataset import DEFAULT_DATA

    if options["data"] or DEFAULT_DATA.exists() or not (sys.stdin.isatty() and sys.stderr.isatty()):
        return
    run = RunDirectory(options["run_dir"])
    if run.exists:
        return
    run.validate_reserved_names()  # fails before the prompt, not after the download
    question = "No --data was given. Download Microsoft's 25,000 cats and dogs (825 MB) to ./data?"
    if click.confirm(question, err=True):
        from tuner.data.download import download_dataset

        download_dataset(DEFAULT_DATA)
