"""The `inspect` and `download` commands, and the options that say how to read a data set."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from tuner.cli.options import force_option, json_option, print_json


def _parse_class_names(
    _: click.Context, __: click.Parameter, text: str | None
) -> tuple[str, ...] | None:
    return None if text is None else tuple(name.strip() for name in text.split(","))


def add_data_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add an option for each field of `DataOptions`, under the same name and None if omitted."""
    options = [
        click.option(
            "--class-names",
            metavar="A,B,...",
            callback=_parse_class_names,
            help="Names for numbered classes, in the order of their numbers.",
        ),
        click.option(
            "--labels-from",
            type=click.Choice(["csv", "folders", "names"]),
            help="The only label source to use, if the data set has several.",
        ),
        click.option(
            "--label-column",
            metavar="NAME",
            help="The CSV column that contains the labels: its header, or its number from 1.",
        ),
        click.option(
            "--class-level",
            type=click.IntRange(min=1),
            metavar="N",
            help="The directory level that names the classes, from 1, not counting splits.",
        ),
        click.option(
            "--near-copies",
            type=click.Choice(["drop", "keep"]),
            help="What to do with a near-duplicate of an image in another split.  [default: drop]",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command("inspect")
@click.argument("path", type=click.Path(path_type=Path))
@click.option(
    "--sheet",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE.png",
    help="Where to write samples of each class, original and augmented.  [default: in the cache]",
)
@click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=0,
    show_default=True,
    help="The seed for generated splits.",
)
@force_option
@add_data_options
@json_option
def run_inspect(
    path: Path, sheet: Path | None, seed: int, force: bool, as_json: bool, **options: Any
) -> None:
    """Show what a data set holds, and what is wrong with it."""
    from tuner.cli.output.sample_sheet import validate_sheet_output, write_samples
    from tuner.data.dataset import DataOptions, load_dataset

    output = validate_sheet_output(sheet, path, force) if sheet else None
    dataset = load_dataset(path, DataOptions(**options), seed)
    if as_json:
        if output:
            write_samples(dataset, output)
        print_json(dataset.get_summary())
    else:
        from tuner.cli.output.dataset_overview import print_dataset_overview

        print_dataset_overview(dataset.get_summary(), write_samples(dataset, output))


@click.command("download")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="data",
    show_default=True,
    help="The directory to download the zip into.",
)
@force_option
def run_download(out: Path, force: bool) -> None:
    """Fetch Microsoft's 25,000 cats and dogs (825 MB)."""
    from tuner.cli.display import log_message
    from tuner.data.download import download_dataset

    path = download_dataset(out, force=force)
    log_message(f"The images are in {path}. There is no need to extract it.")
