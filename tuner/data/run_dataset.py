"""Locates a run's data set, and rejects one that differs from the run's manifest.

Importing this module does not load NumPy, because a repeated `report` only locates the data.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from results.errors import InputError
from results.files import read_json, write_json
from results.formatting import format_count, format_list
from results.storage.run_directory import RunDirectory
from tuner.data.sources.stat_fingerprint import compute_stat_fingerprint

if TYPE_CHECKING:
    from tuner.data.dataset import Dataset

DEFAULT_DATA = Path("data")


@dataclass(frozen=True)
class RunDataset:
    """A data set, with the options and seed that it was loaded with."""

    dataset: Dataset
    options: dict[str, Any]
    seed: int  # determines the generated splits, so it is fixed once the run has results


def find_recorded_path(run: RunDirectory) -> Path | None:
    """Return the recorded absolute path if it exists, or else the one relative to the run."""
    if run.settings.data_path is None:
        return None
    paths = [Path(run.settings.data_path), run.path / run.settings.relative_data_path]
    return next((path for path in paths if path.exists()), None)


def locate_data(run: RunDirectory, requested_path: Path | None) -> Path:
    path = requested_path or find_recorded_path(run) or DEFAULT_DATA
    if path.exists():
        if run.path.resolve().is_relative_to(path.resolve()):
            raise InputError(
                f"--run-dir {run.path} is inside --data {path}, which is never written to. "
                "Pass a --run-dir outside it."
            )
        return path
    if requested_path:
        raise InputError(
            f"--data {requested_path} does not exist. Pass a directory or a zip of images."
        )
    if run.exists:
        raise InputError(
            f"This run's images are no longer at {run.settings.data_path}. "
            "Pass their current path with --data."
        )
    raise InputError(
        "No images were given. Pass a directory or a zip with --data, fetch cats and dogs with "
        "`catdog-tune download`, or try `catdog-tune demo`."
    )


def load_run_dataset(
    run: RunDirectory, path: Path, options: Mapping[str, Any], seed: int | None, is_new_run: bool
) -> RunDataset:
    """Load `path` with the run's stored options, overridden by those `options` that are not None.

    Unless `is_new_run` (the run has no results to keep), the stored seed is used and the data set
    must match the run's manifest.
    """
    from tuner.data.dataset import DataOptions, load_dataset

    is_same_source = (
        not is_new_run or path.resolve() == (find_recorded_path(run) or run.path).resolve()
    )
    stored = run.settings.data_options if is_same_source else {}
    merged = stored | {name: value for name, value in options.items() if value is not None}
    if seed is None or not is_new_run:
        seed = run.settings.seed
    dataset = load_dataset(path, DataOptions(**merged), seed)
    if not is_new_run and (
        changes := describe_manifest_changes(read_json(run.manifest_path), dataset.get_manifest())
    ):
        raise InputError(
            f"The images in {path} differ from those that the run in {run.path} started with:\n"
            + "".join(f"  {change}\n" for change in changes)
            + "Restore them to resume, or start again with another --run-dir"
            + (" or with --restart." if len(run.list_work_directories()) == 1 else ".")
        )
    return RunDataset(dataset, merged, seed)


def record_dataset(
    run: RunDirectory, run_dataset: RunDataset, path: Path, is_new_run: bool
) -> None:
    if is_new_run:
        write_json(run.manifest_path, run_dataset.dataset.get_manifest())
    run.update_settings(
        seed=run_dataset.seed,
        data_path=str(path.resolve()),
        relative_data_path=os.path.relpath(path.resolve(), run.path.resolve()),
        data_options=run_dataset.options,
        data_signature=compute_stat_fingerprint(path),
    )


def describe_manifest_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Return one sentence for each kind of change. Renaming a file is not a change."""
    old_images, new_images = (
        {image["digest"]: image for image in manifest["photos"]} for manifest in (old, new)
    )
    old_classes, new_classes = old["classes"], new["classes"]
    removed = {old_images[key]["path"] for key in old_images.keys() - new_images.keys()}
    added = {new_images[key]["path"] for key in new_images.keys() - old_images.keys()}
    pairs = [(old_images[key], new_images[key]) for key in old_images.keys() & new_images.keys()]
    changed_paths = {
        "added": added - removed,
        "removed": removed - added,
        "changed": added & removed,
        "relabelled": {
            after["path"]
            for before, after in pairs
            if old_classes[before["label"]] != new_classes[after["label"]]
        },
        "moved to another split": {
            after["path"] for before, after in pairs if before["split"] != after["split"]
        },
    }
    sentences = []
    if old_classes != new_classes:
        changed_classes = {
            "removed": [name for name in old_classes if name not in new_classes],
            "added": [name for name in new_classes if name not in old_classes],
        }
        details = "; ".join(
            f"{format_list(names)} {change}" for change, names in changed_classes.items() if names
        )
        sentences.append(f"The classes changed: {details or 'their order differs'}.")
    for change, paths in changed_paths.items():
        if paths:
            subject = format_count(len(paths), "image was", "images were")
            sentences.append(f"{subject} {change}: {format_list(sorted(paths))}.")
    return sentences
