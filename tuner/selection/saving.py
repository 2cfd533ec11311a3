"""Has a worker assemble a model, and stores it with its record in the run directory."""

import hashlib
from typing import Any

import numpy as np

from results.files import write_bytes
from results.formatting import format_count
from results.records import ModelRecord
from results.storage.model_directory import ModelDirectory
from results.storage.predictions import ValidationLogits
from search_spaces.backbones import fetch_weights_file
from search_spaces.inputs import list_backbones
from tuner.inference.saved_model import ModelMetadata
from tuner.runtime import cache
from tuner.selection.assembly import AssembledModel, AssemblyRequest, EnsembleRequest
from tuner.selection.selected_trials import Ensemble
from tuner.training.inputs import InputLoader
from tuner.training.session import Session
from tuner.training.subsets import SplitSubsets, get_labels, list_hashes
from tuner.workers.scheduler import Coroutine, run_task
from tuner.workers.tasks import WorkerTask


def save_trained_model(
    session: Session, directory: ModelDirectory, request: AssemblyRequest, **record_fields: Any
) -> Coroutine[None]:
    backbones = list_backbones(request.source.load_space().get_input(request.config))
    task = WorkerTask(
        "tuner.selection.assembly:assemble_model",
        request,
        request.cache_entries,
        weights_files=tuple(map(fetch_weights_file, backbones)),
    )
    record_fields |= {"space": request.source.name, "config": request.config}
    record_fields["weights_licenses"] = {each.title: each.weights.license for each in backbones}
    yield from _save_model(session, directory, task, **record_fields)


def save_ensemble(session: Session, inputs: InputLoader, ensemble: Ensemble) -> Coroutine[None]:
    log, members = ensemble.members[0].log, ensemble.members
    records = [member.directory.read_record() for member in members]
    subsets = SplitSubsets.sample_dataset(session.dataset, log.search.settings.max_image_count)
    image_hashes = list_hashes(subsets.validation)
    logits = [
        ValidationLogits.load(log.get_logits_path(member.trial)).select_logits(image_hashes)
        for member in members
    ]
    size, (_, calibration_images) = (
        max(r.input_size for r in records),
        subsets.split_for_retraining(),
    )
    request = EnsembleRequest(
        ModelMetadata(ensemble.name, session.dataset.classes, size),
        session.task,
        tuple(cache_model_file(member.directory) for member in members),
        inputs.load_pixels(calibration_images, size),
    )
    entries = request.member_entries + request.calibration.entries
    yield from _save_model(
        session,
        ensemble.directory,
        WorkerTask("tuner.selection.assembly:assemble_ensemble", request, entries),
        space=records[0].space,
        origin="ensemble",
        config={"trials": [member.trial.id for member in members]},
        summary=f"average of the best {format_count(len(records), 'model')}",
        validation=session.task.score_logits(
            np.mean(logits, axis=0), get_labels(subsets.validation)
        ),
        training=records[0].training,
        history=[],
        training_seconds=sum(record.training_seconds for record in records),
        is_provisional=any(record.is_provisional for record in records),
    )


def cache_model_file(directory: ModelDirectory) -> str:
    """Copy a saved model into the cache, where every worker can read it, and return the entry."""
    content = directory.model_path.read_bytes()
    entry = f"model-{hashlib.sha256(content).hexdigest()[:32]}.keras"
    if not cache.has_entry(entry):
        with cache.write_entry(entry) as path:
            path.write_bytes(content)
    return entry


def _save_model(
    session: Session, directory: ModelDirectory, task: WorkerTask, **record_fields: Any
) -> Coroutine[None]:
    """The record is written last, so a directory that has one is complete."""
    assembled: AssembledModel = yield from run_task(task)
    directory.predictions_path.unlink(missing_ok=True)  # those of a provisional model
    write_bytes(directory.model_path, assembled.content)
    record = ModelRecord(
        name=task.argument.metadata.name,
        input_size=task.argument.metadata.input_size,
        parameters=assembled.parameter_count,
        file_bytes=len(assembled.content),
        dataset_version=session.dataset.version,
        **record_fields,
    )
    directory.write_record(record)
