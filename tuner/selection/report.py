"""The steps of `report`: retrain, register, evaluate on the test split, publish."""

import platform
from importlib import import_module, metadata

import numpy as np

from results.errors import CatdogError, InputError
from results.records import BALANCED_OBJECTIVE, Notice, Report
from results.reporting.notices import format_notice
from results.reporting.reproduction import build_reproduction_commands
from results.storage.model_directory import ModelDirectory
from results.storage.predictions import SAMPLES_FILE, SampleImages
from results.storage.run_directory import RunDirectory
from tuner.data.decoding import BASE_SIZE
from tuner.data.pixels import cache_pixels
from tuner.runtime.backend import get_backend_name
from tuner.search.planning import find_image_limit_notice
from tuner.selection.balanced_copy import get_original, save_balanced_copy
from tuner.selection.evaluation import evaluate_registered_models
from tuner.selection.retraining_scheduler import RetrainingScheduler
from tuner.selection.selected_trials import Ensemble, SelectedTrial, select_ensemble, select_trials
from tuner.selection.stored_report import write_summary
from tuner.training.session import Session
from tuner.training.subsets import get_labels, index_within_class, split_by_mask

MAX_SAMPLE_IMAGES = 48
MAX_SAMPLES_PER_CLASS = 8
REPORTED_LIBRARIES = ("catdog-tune", "keras", "keras-tuner", "numpy", "pillow", "scikit-learn")


def update_report(
    session: Session, top: int | None, epochs: int | None, balanced: bool | None = None
) -> None:
    run = session.run
    if (
        balanced not in (None, run.settings.balanced)
        and session.task.objective != BALANCED_OBJECTIVE
    ):
        run.report_path.unlink(missing_ok=True)  # an interruption must not leave it up to date
        run.update_settings(balanced=balanced)
    run.update_settings(top=top or run.settings.top, epochs=epochs or run.settings.epochs)
    notices = register_selected_models(session)
    evaluate_registered_models(session)
    _publish_models(session, notices)


def register_selected_models(session: Session) -> list[Notice]:
    """Retrain and register each search's best trials, beside the presets."""
    run = session.run
    by_search = [
        select_trials(log, run.settings.top, run.settings.epochs) for log in run.read_search_logs()
    ]
    selected = [each for trials in by_search for each in trials]
    ensembles = list(filter(None, map(select_ensemble, by_search)))
    if not selected and not _list_saved_presets(run):
        raise InputError(
            f"No trial in {run.path} has finished an epoch, so there is nothing to report. "
            "Run `catdog-tune scratch` or `catdog-tune transfer` first."
        )
    notices = RetrainingScheduler(session, selected, ensembles).save_models()
    candidates: list[SelectedTrial | Ensemble] = [*selected, *ensembles]
    models = {each.name: each.directory for each in candidates if each.directory.is_saved}
    models |= _list_saved_presets(run)
    if not models:
        raise CatdogError(" ".join(map(format_notice, notices)))
    _register_models(session, models)
    return notices


def report_presets(session: Session) -> None:
    """Add the saved presets to the registered models, and retrain nothing."""
    run = session.run
    originals = {name: get_original(each) for name, each in run.registry.list_models().items()}
    models = {name: each for name, each in originals.items() if each.is_saved}
    _register_models(session, models | _list_saved_presets(run))
    evaluate_registered_models(session)
    names = [log.search.name for log in run.read_search_logs()]
    notices = [Notice("winners_unregistered", name) for name in names if f"{name}-1" not in models]
    _publish_models(session, notices, is_complete=not names)


def _register_models(session: Session, models: dict[str, ModelDirectory]) -> None:
    if session.run.settings.balanced:
        models = {name: save_balanced_copy(each, session.task) for name, each in models.items()}
    session.run.registry.register_models(models, session.task.objective)


def _publish_models(session: Session, notices: list[Notice], is_complete: bool = True) -> None:
    """`notices` name missing models, so with any of them the next `report` runs again."""
    from results.reporting.publish import publish_report  # Matplotlib is slow to import

    run, searches = session.run, [log.search for log in session.run.read_search_logs()]
    _save_sample_images(session)
    report = Report(
        run_dir=run.path,
        data=session.dataset.get_summary(),
        searches=searches,
        models=run.registry.read_records(),
        test_evaluation_count=run.registry.count_test_evaluations(),
        seed=run.settings.seed,
        objective=session.task.objective,
        versions=_get_library_versions(),
        commands=build_reproduction_commands(run.settings, searches),
        notices=notices + _list_run_notices(session),
        is_balanced=run.settings.balanced or session.task.objective == BALANCED_OBJECTIVE,
    )
    write_summary(run, publish_report(report), is_complete and not notices)


def _list_saved_presets(run: RunDirectory) -> dict[str, ModelDirectory]:
    presets = {path.name: ModelDirectory(path / "model") for path in run.list_preset_directories()}
    return {name: directory for name, directory in presets.items() if directory.is_saved}


def _list_run_notices(session: Session) -> list[Notice]:
    run, notices = session.run, []
    for search in (log.search for log in run.read_search_logs()):
        if notice := find_image_limit_notice(search, len(session.dataset.train)):
            notices.append(notice)
        if search.done:
            continue
        counts = {
            "started_count": len(search.started_trials),
            "trial_count": search.planned_trial_count,
        }
        notices.append(Notice("search_unfinished", search.name, counts))
        trained = set(map(search.get_partition, search.rank_trials()))
        untrained = {bracket.partition for bracket in search.brackets} - trained
        notices += [Notice("partition_untrained", name) for name in sorted(filter(None, untrained))]
    unsaved = {path.name for path in run.list_preset_directories()} - set(_list_saved_presets(run))
    return notices + [Notice("preset_unfinished", name) for name in sorted(unsaved)]


def _save_sample_images(session: Session) -> None:
    dataset = session.dataset
    count_per_class = np.clip(MAX_SAMPLE_IMAGES // len(dataset.classes), 1, MAX_SAMPLES_PER_CLASS)
    images, _ = split_by_mask(dataset.train, index_within_class(dataset.train) < count_per_class)
    pixels = cache_pixels(dataset, images, BASE_SIZE).read_array()
    SampleImages(get_labels(images), pixels).save(session.run.path / SAMPLES_FILE)


def _get_library_versions() -> dict[str, str]:
    versions = {
        name: distribution.version
        for name in REPORTED_LIBRARIES
        for distribution in list(metadata.distributions(name=name))[:1]
    }
    backend = get_backend_name()
    backend_version = import_module(backend).__version__
    return {**versions, backend: backend_version, "python": platform.python_version()}
