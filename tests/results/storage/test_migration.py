import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from results.files import read_json
from results.storage.predictions import Predictions
from results.storage.run_directory import RunDirectory

ARCHIVE = Path(__file__).parents[2] / "stored_runs" / "format-1.tar.xz"


@pytest.fixture
def run_path(tmp_path):
    shutil.unpack_archive(ARCHIVE, tmp_path)
    return tmp_path / "finished"


def migrate_run(path):
    with RunDirectory(path).lock_for_writing():
        pass


def read_files(directory):
    def read_content(path):
        if path.suffix != ".npz":
            return path.read_bytes()
        with np.load(path) as arrays:  # the archive itself may hold timestamps
            return {name: array.tobytes() for name, array in arrays.items()}

    paths = [path for path in directory.rglob("*") if path.is_file() and path.name != ".lock"]
    return {path.relative_to(directory): read_content(path) for path in paths}


def test_reading_keeps_format_1_and_writing_migrates_to_format_2(run_path):
    stored_files, run = read_files(run_path), RunDirectory(run_path)
    searches, model_paths = run.read_searches(), run.list_model_paths()
    assert read_files(run_path) == stored_files
    assert read_json(run_path / "run.json")["format"] == 1

    migrate_run(run_path)

    assert read_json(run_path / "run.json")["format"] == 2
    run = RunDirectory(run_path)
    assert (run.read_searches(), run.list_model_paths()) == (searches, model_paths)
    images = [each for each in read_json(run.manifest_path)["photos"] if each["split"] == "test"]
    for record in run.registry.read_records():
        assert record.validation.objective == run.settings.objective
        assert Predictions.load(run_path / record.predictions_path).matches_images(
            [image["digest"] for image in images], [image["label"] for image in images]
        )


def test_migration_continues_after_interruption_at_each_write(run_path, tmp_path, monkeypatch):
    reference_path = shutil.copytree(run_path, tmp_path / "reference")
    migrate_run(reference_path)
    expected, replace_path = read_files(reference_path), Path.replace

    def migrate_until(path, write_count):
        """Interrupt after `write_count` files, and return whether the migration ended first."""
        counter = count(1)

        def replace_and_interrupt(source, target):
            replace_path(source, target)
            if next(counter) == write_count:
                raise InterruptedError

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", replace_and_interrupt)
            try:
                migrate_run(path)
            except InterruptedError:
                return False
        return True

    for write_count in count(1):
        copy_path = shutil.copytree(run_path, tmp_path / str(write_count))
        if migrate_until(copy_path, write_count):
            break
        migrate_run(copy_path)
        assert read_files(copy_path) == expected
    assert write_count > 5
