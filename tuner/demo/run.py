"""The `demo` command: a small `auto` run on synthetic images."""

import os
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from results.errors import InputError
from results.output_files import STAGING_PREFIX, compute_content_hash
from search_spaces.backbones import BACKBONES, WeightsUnavailableError, fetch_weights_file
from tuner.api import search_and_report
from tuner.cli.display import log_message
from tuner.demo.synthetic_pets import draw_pets
from tuner.search.options import SearchOptions
from tuner.training.session import RunConfig

IMAGES_PER_CLASS = 600
SCRATCH_OPTIONS = SearchOptions(
    "scratch", max_trials=12, max_epochs=9, allowed_values={"input_size": [64]}
)
TRANSFER_OPTIONS = SearchOptions(
    "transfer",
    max_trials=9,
    allowed_values={"input_size": [128]},
    backbones=(BACKBONES["mobilenetv2"],),
)


def run_demo(config: RunConfig, max_trials: int | None, restart: bool) -> dict[str, Any]:
    data_directory = config.run.path / "pets"
    is_run_data = config.run.settings.relative_data_path == data_directory.name
    if os.path.lexists(data_directory) and not is_run_data and not _is_demo_dataset(data_directory):
        raise InputError(
            f"{data_directory} already exists and is not the demo's data set. "
            "Move it, or pass another --run-dir."
        )
    with config.run.lock_for_writing():
        if not data_directory.exists():
            log_message(f"Drawing {2 * IMAGES_PER_CLASS:,} cats and dogs in {data_directory}.")
            _create_dataset(data_directory)
    searches = [SCRATCH_OPTIONS, TRANSFER_OPTIONS]
    try:
        fetch_weights_file(TRANSFER_OPTIONS.backbones[0])
    except WeightsUnavailableError as error:
        log_message(f"{error}\nThe demo skips the transfer search.", "yellow")
        searches = [SCRATCH_OPTIONS]
    searches = [
        replace(options, seed=config.seed, max_trials=max_trials or options.max_trials)
        for options in searches
    ]
    return search_and_report(
        replace(config, data_path=data_directory), searches, None, None, restart
    )


def _is_demo_dataset(directory: Path) -> bool:
    """Recognize the images of an interrupted first start by redrawing the first of each class."""
    with TemporaryDirectory() as reference_directory:
        draw_pets(Path(reference_directory), 1)
        return all(
            compute_content_hash(image)
            == compute_content_hash(directory / image.relative_to(reference_directory))
            for image in Path(reference_directory).rglob("*.jpg")
        )


def _create_dataset(data_directory: Path) -> None:
    """The images are deterministic, so those of an interrupted attempt are just overwritten."""
    staging_directory = data_directory.with_name(f"{STAGING_PREFIX}pets")
    draw_pets(staging_directory, IMAGES_PER_CLASS)
    staging_directory.rename(data_directory)
