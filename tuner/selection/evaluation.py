"""The only code that gives test images to a model. It runs after all are saved and ranked."""

from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from results.storage.model_directory import ModelDirectory
from results.storage.predictions import Predictions
from tuner.data.pixels import cache_pixels
from tuner.runtime.events import Progress, track_progress
from tuner.selection.balanced_copy import derive_probabilities
from tuner.selection.evaluation_tasks import EvaluationRequest
from tuner.selection.saliency import get_map_size
from tuner.selection.saving import cache_model_file
from tuner.training.session import Session
from tuner.training.subsets import get_labels, list_hashes
from tuner.workers.scheduler import Coroutine, Scheduler, run_task
from tuner.workers.tasks import WorkerTask

CHUNK_SIZE = 64  # small, so that workers finish together; the same as in `predict`
MAX_EXPLAINED_ERRORS = 8
SALIENCY_BATCH_SIZE = 4  # shares the cost of eager execution, and bounds the backward pass's memory


def evaluate_registered_models(session: Session) -> None:
    """Store test predictions for each registered model that has none for the current split."""
    images, registry = session.dataset.test, session.run.registry
    model_entries = {
        directory: cache_model_file(directory)
        for directory in registry.list_models().values()
        if not _has_current_predictions(session, directory)
    }
    if not model_entries:
        return
    derived = {
        directory: derive_probabilities(
            directory, session.task, list_hashes(images), get_labels(images)
        )
        for directory in model_entries
    }
    new_entries = [entry for directory, entry in model_entries.items() if not derived[directory]]
    registry.record_test_evaluation(new_entries)
    scheduler = Scheduler(session.pool)
    with track_progress("scoring on the test split", len(model_entries) * len(images)) as progress:
        for directory, entry in model_entries.items():
            evaluation = _ModelEvaluation(session, scheduler, directory, entry, progress)
            if outputs := derived[directory]:
                probabilities, seconds_per_image = outputs
                evaluation.add_outputs(slice(None), probabilities, seconds_per_image * len(images))
            else:
                evaluation.schedule_chunks()
        scheduler.run()


def _has_current_predictions(session: Session, directory: ModelDirectory) -> bool:
    path, images = directory.predictions_path, session.dataset.test
    return path.exists() and Predictions.load(path).matches_images(
        list_hashes(images), get_labels(images)
    )


class _ModelEvaluation:
    def __init__(
        self,
        session: Session,
        scheduler: Scheduler,
        directory: ModelDirectory,
        model_entry: str,
        progress: Progress,
    ) -> None:
        self._task, self._scheduler, self._progress = session.task, scheduler, progress
        self._planner = session.planner
        self._directory, self._model_entry = directory, model_entry
        self._record, self._images = directory.read_record(), session.dataset.test
        self._pixels = cache_pixels(session.dataset, self._images, self._record.input_size)
        self._probabilities = np.zeros((len(self._images), session.task.class_count), np.float32)
        self._remaining_count, self._seconds = len(self._images), 0.0

    def schedule_chunks(self) -> None:
        for start in range(0, len(self._images), CHUNK_SIZE):
            self._scheduler.add(self._predict_chunk(slice(start, start + CHUNK_SIZE)))

    def add_outputs(self, rows: slice, probabilities: NDArray[Any], seconds: float) -> None:
        self._probabilities[rows] = probabilities
        self._seconds += seconds
        self._remaining_count -= len(probabilities)
        self._progress.advance(len(probabilities))
        if not self._remaining_count:
            self._explain_errors()

    def _create_task(self, function: str, rows: slice | NDArray[Any]) -> WorkerTask:
        request = EvaluationRequest(self._model_entry, self._pixels[rows])
        entries = (self._model_entry, *request.pixels.entries)
        function = f"tuner.selection.evaluation_tasks:{function}"
        return WorkerTask(function, request, entries, self._model_entry)

    def _predict_chunk(self, rows: slice) -> Coroutine[None]:
        task = self._create_task("predict_probabilities", rows)
        probabilities, seconds = yield from run_task(task)
        self.add_outputs(rows, probabilities, seconds)

    def _explain_errors(self) -> None:
        predicted_labels = self._task.predict_labels(self._probabilities)
        rows = np.flatnonzero(predicted_labels != get_labels(self._images))
        order = np.argsort(-self._probabilities[rows].max(axis=1), kind="stable")
        rows = rows[order[:MAX_EXPLAINED_ERRORS]]
        map_size = get_map_size(self._record.input_size)
        saliency_maps = np.zeros((len(rows), map_size, map_size), np.float32)
        pending_starts = set(range(0, len(rows), SALIENCY_BATCH_SIZE))
        if not self._planner.can_explain(len(rows), self._seconds / len(self._images)):
            pending_starts.clear()

        def explain_batch(start: int) -> Coroutine[None]:
            batch = slice(start, start + SALIENCY_BATCH_SIZE)
            task = self._create_task("explain_predictions", rows[batch])
            saliency_maps[batch] = yield from run_task(task)
            pending_starts.remove(start)
            if not pending_starts:
                self._save_predictions(rows, saliency_maps)

        for start in sorted(pending_starts):  # first, while the workers still hold this model
            self._scheduler.add(explain_batch(start), first=True)
        if not pending_starts:
            self._save_predictions(rows, saliency_maps)

    def _save_predictions(self, rows: NDArray[Any], saliency_maps: NDArray[Any]) -> None:
        images, size = self._images, self._record.input_size
        self._directory.write_record(
            replace(self._record, seconds_per_image=self._seconds / len(images))
        )
        Predictions(
            image_hashes=np.array(list_hashes(images)),
            labels=get_labels(images),
            probabilities=self._probabilities,
            misclassified_indices=rows,
            misclassified_paths=np.array([images[row].path for row in rows], str),
            misclassified_pixels=np.reshape(
                np.array(self._pixels[rows].map_rows(), np.uint8), (-1, size, size, 3)
            ),
            saliency_maps=saliency_maps,
        ).save(self._directory.predictions_path)
