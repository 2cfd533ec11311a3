"""Successive halving over backbones and input sizes, with the image count as the resource."""

import logging
import math
from functools import cache

import numpy as np
from msgspec.structs import replace

from results.records import AllowedValues, Config, ScreeningScore
from search_spaces.backbones import Backbone, WeightsUnavailableError, fetch_weights_file
from search_spaces.inputs import FeatureInput, list_backbones
from search_spaces.space import LinearSolver, Space
from tuner.runtime.events import track_progress
from tuner.training.inputs import InputLoader
from tuner.training.linear_head import LinearFitRequest
from tuner.training.session import Session
from tuner.training.subsets import Images, get_labels, index_within_class
from tuner.workers.scheduler import Coroutine, Scheduler, run_task
from tuner.workers.tasks import WorkerTask

logger = logging.getLogger(__name__)

RUNG_IMAGE_COUNTS = (96, 288)
MIN_IMAGES_PER_CLASS = 6
# Added to the loss for each MAC per image. It decides only among backbones that all solve a task.
COST_PENALTY = {"cpu": 0.7e-12, "gpu": 0.0}
MAX_ACCURACY_TO_COMBINE = 0.99  # above it, a second backbone has too little to add


def list_candidates(session: Session, space: Space, allowed_values: AllowedValues) -> list[Config]:
    """Return the configurations to screen: those that fit the time budget and have weights."""
    configs = space.list_screening_configs(allowed_values, session.pool.hardware.has_half_precision)
    errors: dict[Backbone, WeightsUnavailableError] = {}
    while configs:
        candidates = configs
        if "backbone" not in allowed_values:
            inputs = [space.get_input(config) for config in configs]
            indices = session.planner.choose_screening_inputs(inputs, RUNG_IMAGE_COUNTS[0])
            candidates = [configs[index] for index in indices]
        backbones = [list_backbones(space.get_input(config))[0] for config in candidates]
        new_errors = {each: error for each in backbones if (error := _download_weights(each))}
        if not new_errors:
            break
        errors |= new_errors
        configs = [c for c in configs if list_backbones(space.get_input(c))[0] not in errors]
    if errors and not configs:
        raise next(iter(errors.values()))
    for backbone, error in errors.items():
        _warn_once(f"Skipping {backbone.title}: {error}")
    return candidates if configs else []


def screen_backbones(
    session: Session, space: Space, allowed_values: AllowedValues
) -> list[ScreeningScore]:
    """Return each candidate's score at the last rung that it reached, best first.

    It reads training images only, and the search reuses their features.
    """
    configs = list_candidates(session, space, allowed_values)
    ranked: list[tuple[Config, ScreeningScore]] = []
    for image_count in RUNG_IMAGE_COUNTS if configs else ():
        images = _sample_screening_images(session.dataset.train, image_count)
        inputs = [space.get_input(config) for config in configs]
        if ranked and not (len(configs) > 1 and session.planner.can_screen(inputs, len(images))):
            break
        ranked[: len(configs)] = _score_configs(session, space, configs, images)
        configs = [config for config, _ in ranked[: math.ceil(len(configs) / 2)]]
    selected_indices = {0, _find_partner(session, space, ranked)}
    return [
        replace(score, is_selected=index in selected_indices)
        for index, (_, score) in enumerate(ranked)
    ]


@cache
def _warn_once(message: str) -> None:
    logger.warning(message)


def _download_weights(backbone: Backbone) -> WeightsUnavailableError | None:
    with track_progress(f"Downloading {backbone.title}", backbone.weights.file_bytes) as progress:
        try:
            fetch_weights_file(backbone, lambda byte_count, _: progress.update(byte_count))
        except WeightsUnavailableError as error:
            return error
    return None


def _sample_screening_images(images: Images, count: int) -> Images:
    """With many classes, take only the largest, so that each has enough images to be learned."""
    labels, indices = get_labels(images), index_within_class(images)
    largest_classes = np.argsort(-np.bincount(labels), kind="stable")[
        : count // MIN_IMAGES_PER_CLASS
    ]
    rows = np.flatnonzero(np.isin(labels, largest_classes))
    return tuple(
        images[row] for row in sorted(rows[np.argsort(indices[rows], kind="stable")[:count]])
    )


def _score_configs(
    session: Session, space: Space, configs: list[Config], images: Images
) -> list[tuple[Config, ScreeningScore]]:
    scheduler = Scheduler(session.pool)
    loader, scores = InputLoader(session.dataset, scheduler), dict[int, ScreeningScore]()
    inputs = [space.get_input(config) for config in configs]
    macs = [each.count_macs() if isinstance(each, FeatureInput) else 0 for each in inputs]

    def score_config(index: int) -> Coroutine[None]:
        (backbone,), size = list_backbones(inputs[index]), space.get_input_size(configs[index])
        examples = yield from loader.load_unaugmented(inputs[index], size, images)
        request = LinearFitRequest(session.task, LinearSolver("ridge"), examples)
        task = WorkerTask("tuner.training.linear_head:score_out_of_fold", request, examples.entries)
        loss, accuracy = yield from run_task(task)
        scores[index] = ScreeningScore(backbone.name, size, len(images), loss, accuracy)

    def poll_screening() -> bool:
        progress.update(sum(macs[index] for index in scores), loader.features.get_progress())
        return False

    for index in sorted(range(len(configs)), key=macs.__getitem__, reverse=True):
        scheduler.add(score_config(index))
    with track_progress(f"screening on {len(images)} images", sum(macs)) as progress:
        scheduler.run(poll_screening)
    order = sorted(
        scores, key=lambda i: (scores[i].loss + COST_PENALTY[space.device_kind] * macs[i], i)
    )
    return [(configs[index], scores[index]) for index in order]


def _find_partner(
    session: Session, space: Space, ranked: list[tuple[Config, ScreeningScore]]
) -> int | None:
    """Return the index of the best finalist whose features can join those of the best."""
    for index, (config, score) in enumerate(ranked[1:], 1):
        best_config, best_score = ranked[0]
        if (
            best_score.accuracy > MAX_ACCURACY_TO_COMBINE
            or score.image_count < best_score.image_count
        ):
            break
        combined = space.combine_screening_configs(best_config, config)
        if combined and session.planner.can_extract(space.get_input(combined)):
            return index
    return None
