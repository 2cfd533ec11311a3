"""The commands that use a saved model."""

from pathlib import Path

import click

from results.formatting import format_list
from tuner.cli.options import force_option, json_option, print_json, run_dir_option
from tuner.inference.formats import EXPORT_FORMATS

EXTRA_NAMES = [name for name, entry in EXPORT_FORMATS.items() if entry.required_modules]


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--model",
    "models",
    multiple=True,
    metavar="NAME",
    help="A name on the leaderboard, or a .keras file. Repeat it to compare. Default: champion.",
)
@click.option(
    "--csv",
    "csv_path",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="Write the table to this file instead, or with - to standard output.",
)
@click.option(
    "--sheet",
    "sheet_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also draw the least confident images, with their labels, in this .png file.",
)
@force_option
@run_dir_option
@json_option
def predict(
    paths: tuple[Path, ...],
    models: tuple[str, ...],
    csv_path: Path | None,
    sheet_path: Path | None,
    force: bool,
    run_dir: Path,
    as_json: bool,
) -> None:
    """Classify images: files, directories or zips."""
    from tuner.cli.output.predictions import write_predictions
    from tuner.inference.predict import Predictor

    write_predictions(Predictor(models, run_dir), paths, csv_path, sheet_path, as_json, force)


@click.command()
@click.option(
    "--format",
    "format_name",
    required=True,
    type=click.Choice(list(EXPORT_FORMATS), case_sensitive=False),
    help=f"{format_list(EXTRA_NAMES, len(EXTRA_NAMES))} need the extras of those names.",
)
@click.option(
    "--out",
    required=True,
    type=click.Path(path_type=Path),
    help="The file to write; for savedmodel, the directory.",
)
@click.option(
    "--model",
    metavar="NAME",
    help="A name on the leaderboard, or a .keras file. Default: champion.",
)
@force_option
@run_dir_option
@json_option
def export(
    format_name: str, out: Path, model: str | None, force: bool, run_dir: Path, as_json: bool
) -> None:
    """Export a model, and verify it in the format's runtime."""
    from dataclasses import asdict

    from tuner.cli.display import log_message
    from tuner.inference.export import export as export_model
    from tuner.runtime.events import track_progress

    with track_progress(f"Exporting as {format_name}", total=None):
        result = export_model(format_name, out, run_dir, model, force=force)
    log_message(
        f"Wrote {result.model} to {result.path}, and its classes and input size to "
        f"{result.description}.\nIn {result.runtime} it matches the original on "
        f"{result.images_checked} images, to within {result.largest_difference:.1g}."
    )
    if as_json:
        print_json(
            asdict(result) | {"path": str(result.path), "description": str(result.description)}
        )
