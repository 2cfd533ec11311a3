"""Everything that reads run-directory format 1.

Journals are append-only and `status` takes no lock, so events are upgraded as they are read.
Other files are rewritten under the lock, before the data set that they refer to can change. Each
step recognizes its input by its shape, so an interrupted migration continues.
"""

import re
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from results.files import read_json, write_atomically, write_json
from results.records import BALANCED_OBJECTIVE
from results.storage.manifest import compute_dataset_version

type Json = dict[str, Any]

FORMAT_1_OBJECTIVE = BALANCED_OBJECTIVE
FORMAT_1_MIN_CLASS_SAMPLE = 10


def upgrade_run_settings(settings: Json) -> Json:
    return {**settings, "objective": FORMAT_1_OBJECTIVE} if settings["format"] == 1 else settings


def upgrade_search_event(event: Json) -> list[Json]:
    """Format 1 proposed all trials in its `planned` event, which also stood for a tutorial."""
    if event["event"] != "planned":
        return upgrade_epoch_event(event)
    settings = event["settings"]
    if "objective" in settings:
        return [event]
    if "config" in settings:
        return [{"event": "tutorial", **settings}]
    is_partitioned = settings["space"] == "transfer"
    brackets = [
        {
            "rungs": bracket["rungs"],
            "partition": bracket["trials"][0]["config"]["backbone"] if is_partitioned else None,
        }
        for bracket in event["brackets"]
    ]
    return [
        {**event, "settings": {**settings, "objective": FORMAT_1_OBJECTIVE}, "brackets": brackets},
        *({"event": "proposed", "trials": bracket["trials"]} for bracket in event["brackets"]),
    ]


def upgrade_epoch_event(event: Json) -> list[Json]:
    if "epoch" in event:
        _add_objective(event["epoch"])
    return [event]


def name_checkpoint_arrays[Array](
    arrays: Mapping[str, Array], variable_names: Sequence[str]
) -> Mapping[str, Array]:
    """Format 1 stored the model's weights and then the optimizer's variables, by position."""
    if "arr_0" not in arrays:
        return arrays
    return {name: arrays[f"arr_{index}"] for index, name in enumerate(variable_names)}


def read_reported_models(run_path: Path) -> dict[str, str]:
    """Format 1 had no registry: report.json was its list of models."""
    report_path = run_path / "report.json"
    models = read_json(report_path)["summary"]["models"] if report_path.exists() else []
    return {model["name"]: str(PurePosixPath(model["path"]).parent) for model in models}


def upgrade_run_files(run_path: Path) -> None:
    """Add the data set's version to model records, and image hashes to stored predictions."""
    record_paths = [
        *run_path.glob("searches/*/models/*/model.json"),
        *run_path.glob("presets/*/model/model.json"),
    ]
    for path in record_paths:
        if "trained_on" in (record := read_json(path)):
            manifest = read_json(run_path / "data.json")
            _upgrade_predictions(path.with_name("scores.npz"), manifest)
            write_json(path, _upgrade_model_record(record, manifest))
    for parent in ("searches", "presets"):
        for path in list(run_path.glob(f"{parent}/*/validation/[0-9]*.npy")):
            _upgrade_validation_logits(path, read_json(run_path / "data.json"))


def _add_objective(record: Json) -> None:
    if record["validation"]:
        record["validation"].setdefault("objective", FORMAT_1_OBJECTIVE)


def _upgrade_model_record(record: Json, manifest: Json) -> Json:
    for scored in (record, *record["history"]):
        _add_objective(scored)
    training = _parse_training_sentence(record.pop("trained_on"))
    return {**record, "training": training, "dataset_version": compute_dataset_version(manifest)}


def _parse_training_sentence(sentence: str) -> Json:
    if sentence.startswith("As the search left it"):
        failure = re.search(r"its retraining failed \((.*)\)\.$", sentence, re.DOTALL)
        return {"method": "trial", "retraining_failure": failure and failure[1]}
    counts = [int(text.replace(",", "")) for text in re.findall(r"\d[\d,]*", sentence)]
    if sentence.startswith("Trained"):
        return {"method": "preset", "image_count": counts[0]}
    return {
        "method": "retrained",
        "image_count": counts[0],
        "calibration_image_count": counts[1],
        "is_shortened": "shortened" in sentence,
    }


def _list_images(manifest: Json, split: str) -> list[Json]:
    return [image for image in manifest["photos"] if image["split"] == split]


def _upgrade_predictions(path: Path, manifest: Json) -> None:
    import numpy as np

    if not zipfile.is_zipfile(path):  # not evaluated yet
        return
    image_hashes = np.array([image["digest"] for image in _list_images(manifest, "test")])
    with np.load(path) as arrays, write_atomically(path) as temporary_path:
        np.savez(temporary_path, **{**arrays, "image_hashes": image_hashes})


def _upgrade_validation_logits(path: Path, manifest: Json) -> None:
    """A search validated on the first images of each class, up to a common quota."""
    import numpy as np

    logits, images = np.load(path), _list_images(manifest, "validation")
    class_sizes = Counter(image["label"] for image in images).values()
    quota = FORMAT_1_MIN_CLASS_SAMPLE
    while sum(min(size, quota) for size in class_sizes) < min(len(logits), len(images)):
        quota += 1
    seen_counts, image_hashes = Counter[int](), []
    for image in images:
        seen_counts[image["label"]] += 1
        if seen_counts[image["label"]] <= quota:
            image_hashes.append(image["digest"])
    with write_atomically(path.with_suffix(".npz")) as temporary_path:
        np.savez(temporary_path, image_hashes=np.array(image_hashes), logits=logits)
    path.unlink()
