"""Runs a saved model on test images, in a worker, exactly as `predict` does."""

import time
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tuner.inference.saved_model import Classifier
from tuner.runtime import cache
from tuner.runtime.row_cache import CachedRows
from tuner.selection.saliency import compute_saliency_maps


@dataclass(frozen=True)
class EvaluationRequest:
    model_entry: str
    pixels: CachedRows


def predict_probabilities(request: EvaluationRequest) -> tuple[NDArray[np.float32], float]:
    """Return the probabilities, and the seconds that they took."""
    classifier, pixels = _load_traced_classifier(request.model_entry), request.pixels.read_array()
    start_time = time.perf_counter()
    return classifier.predict_probabilities(pixels), time.perf_counter() - start_time


def explain_predictions(request: EvaluationRequest) -> NDArray[np.float32]:
    """Return the saliency map of each image."""
    return compute_saliency_maps(
        _load_classifier(request.model_entry).model, request.pixels.read_array()
    )


@lru_cache(maxsize=2)
def _load_classifier(model_entry: str) -> Classifier:
    return Classifier(cache.get_entry_path(model_entry))


def _load_traced_classifier(model_entry: str) -> Classifier:
    """Trace the model now, so that the time per image excludes it."""
    classifier = _load_classifier(model_entry)
    if classifier.model.predict_function is None:
        size = classifier.metadata.input_size
        classifier.predict_probabilities(np.zeros((1, size, size, 3), np.uint8))
    return classifier
