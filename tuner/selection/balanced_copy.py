"""The copy of a saved model that `report --balanced` registers: calibrated at equal priors.

It differs only in the offsets of its calibration layer, which the archive's config.json holds. So
it is derived without Keras, and its test predictions follow from the original's.
"""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from results.calibration import reweight_probabilities
from results.files import write_atomically
from results.storage.model_directory import ModelDirectory
from results.storage.predictions import Predictions
from results.task import Array, Task

COPY_DIRECTORY_NAME = "balanced"
CONFIG_FILE = "config.json"


def get_original(directory: ModelDirectory) -> ModelDirectory:
    is_copy = directory.path.name == COPY_DIRECTORY_NAME
    return ModelDirectory(directory.path.parent) if is_copy else directory


def save_balanced_copy(original: ModelDirectory, task: Task) -> ModelDirectory:
    """Write the copy unless it is up to date, and return it."""
    copy = _get_copy(original)
    if not _is_copy_up_to_date(original, task):
        copy.record_path.unlink(missing_ok=True)
        copy.predictions_path.unlink(missing_ok=True)
        _write_archive(original.model_path, copy.model_path, task)
        copy.write_record(
            replace(original.read_record(), file_bytes=copy.model_path.stat().st_size)
        )
    return copy


def derive_probabilities(
    directory: ModelDirectory, task: Task, image_hashes: list[str], labels: Array
) -> tuple[Array, float] | None:
    """Return the test probabilities and seconds per image, if the other labelling has stored them.

    `directory` is an original or its copy.
    """
    original = get_original(directory)
    source, exponent = (_get_copy(original), 1) if directory == original else (original, -1)
    if not source.predictions_path.exists() or not _is_copy_up_to_date(original, task):
        return None
    predictions = Predictions.load(source.predictions_path)
    if not predictions.matches_images(image_hashes, labels):
        return None
    class_factors = np.power(task.class_priors, exponent)
    probabilities = reweight_probabilities(predictions.probabilities, class_factors)
    return probabilities, source.read_record().seconds_per_image


def _get_copy(original: ModelDirectory) -> ModelDirectory:
    return ModelDirectory(original.path / COPY_DIRECTORY_NAME)


def _is_copy_up_to_date(original: ModelDirectory, task: Task) -> bool:
    """A later `report` replaces a provisional original."""
    if not (copy := _get_copy(original)).is_saved:
        return False
    with zipfile.ZipFile(original.model_path) as source, zipfile.ZipFile(copy.model_path) as target:
        source_checksums, target_checksums = (
            {each.filename: each.CRC for each in archive.infolist() if each.filename != CONFIG_FILE}
            for archive in (source, target)
        )
        expected_config = _create_balanced_config(source, task)
        return source_checksums == target_checksums and target.read(CONFIG_FILE) == expected_config


def _create_balanced_config(archive: zipfile.ZipFile, task: Task) -> bytes:
    config = json.loads(archive.read(CONFIG_FILE))
    (layer,) = (each for each in config["config"]["layers"] if each["name"] == "calibration")
    offsets = layer["config"]["offset"] - np.log(task.class_priors)
    # Rounded, so that another machine's logarithm gives the same file.
    layer["config"]["offset"] = offsets.round(8).tolist()
    return json.dumps(config).encode()


def _write_archive(source_path: Path, target_path: Path, task: Task) -> None:
    with (
        write_atomically(target_path) as partial_path,
        zipfile.ZipFile(source_path) as source,
        zipfile.ZipFile(partial_path, "w") as target,
    ):
        for name in source.namelist():
            if name == CONFIG_FILE:
                target.writestr(name, _create_balanced_config(source, task))
                continue
            with source.open(name) as reader, target.open(name, "w", force_zip64=True) as writer:
                shutil.copyfileobj(reader, writer)
