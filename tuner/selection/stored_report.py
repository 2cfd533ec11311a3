"""report.json: the last published summary, and whether it is still current. Imports no Keras."""

from typing import Any

from results.errors import InputError
from results.files import read_json, write_json
from results.records import BALANCED_OBJECTIVE
from results.storage.run_directory import RunDirectory
from tuner.data import run_dataset
from tuner.data.sources.stat_fingerprint import compute_stat_fingerprint
from tuner.training.session import RunConfig


def write_summary(run: RunDirectory, summary: dict[str, Any], is_complete: bool) -> None:
    cache_key = _compute_cache_key(run, None, None) if is_complete else None
    write_json(run.report_path, {"made_from": cache_key, "summary": summary})


def read_summary(run: RunDirectory) -> dict[str, Any]:
    summary: dict[str, Any] = read_json(run.report_path)["summary"]
    for model in summary["models"]:
        model["path"] = str(run.path.resolve() / model["path"])
    return {**summary, "html": str(run.path.resolve() / run.html_path.name)}


def validate_balanced_option(run: RunDirectory, balanced: bool | None) -> None:
    if balanced is False and run.settings.objective == BALANCED_OBJECTIVE:
        raise InputError(
            f"--no-balanced does not apply to {run.path}: an earlier release made it, and its "
            "models always count every class equally. Search again in another --run-dir."
        )


def is_report_up_to_date(
    config: RunConfig, top: int | None, epochs: int | None, balanced: bool | None = None
) -> bool:
    """A run whose images are gone keeps its report."""
    run = config.run
    if balanced not in (
        None,
        run.settings.balanced or run.settings.objective == BALANCED_OBJECTIVE,
    ):
        return False
    if not run.report_path.exists() or any(config.data_options.values()):
        return False
    stored = read_json(run.report_path)
    if stored["made_from"] != _compute_cache_key(run, top, epochs):
        return False
    model_paths = [run.path / model["path"] for model in stored["summary"]["models"]]
    if not all(path.exists() for path in [run.html_path, *model_paths]):
        return False
    if config.data_path:
        data_path = run_dataset.locate_data(run, config.data_path)
    elif recorded_path := run_dataset.find_recorded_path(run):
        data_path = recorded_path
    else:
        return True
    has_baseline = "beats_baseline" in stored["summary"]  # format 1 has none
    return has_baseline and compute_stat_fingerprint(data_path) == run.settings.data_signature


def _compute_cache_key(run: RunDirectory, top: int | None, epochs: int | None) -> dict[str, Any]:
    return {
        "work": run.compute_journal_checksum(),
        "top": top or run.settings.top,
        "epochs": epochs or run.settings.epochs,
    }
