"""Worker functions that fit a linear head in one step, for screening, trials and final models."""

import time
from dataclasses import dataclass

import numpy as np

from results.calibration import compute_log_softmax
from results.task import Task
from search_spaces.space import LinearSolver
from tuner.training.job import Examples, Job, Outcome
from tuner.training.linear_solvers import (
    Array,
    Components,
    LinearModel,
    compute_components,
    cross_validate_logistic,
    fit_logistic,
    fit_ridge,
    read_feature_chunks,
    select_ridge_penalty,
)

# Near its minimum, the cross-entropy has this fraction of the squared error's curvature.
LOGISTIC_PENALTY_RATIO = 0.03
# Ridge outputs run from about 0 to 1. This brings them into the range of other models' logits.
RIDGE_LOGIT_SCALE = 16
MAX_CACHED_BYTES = 400e6


@dataclass(frozen=True)
class LinearFitRequest:
    task: Task
    solver: LinearSolver
    examples: Examples


@dataclass(frozen=True)
class LinearFit:
    model: LinearModel  # of the concatenated features
    out_of_fold_logits: Array
    seconds: float


@dataclass(frozen=True)
class _Problem:
    components: Components
    targets: Array
    ridge_penalty: float


_problems: dict[object, _Problem] = {}


def train(job: Job) -> Outcome:
    """A linear trial's only epoch. It has no checkpoint, as the final model is fitted anew."""
    start_time, task = time.perf_counter(), job.source.task
    solver = job.source.load_space().get_linear_solver(job.config)
    assert solver and job.validation
    problem = _prepare_problem(task, job.train)
    model = _fit_model(problem, solver)
    train_logits = model.compute_logits(problem.components.coordinates)
    loss = -(problem.targets * compute_log_softmax(train_logits)).sum(axis=1).mean()
    accuracy = np.mean(task.predict_labels(train_logits) == job.train.labels)
    model = model.convert_to_feature_space(problem.components)
    logits = np.vstack(list(map(model.compute_logits, read_feature_chunks(job.validation.blocks))))
    score = task.score_logits(logits, job.validation.labels)
    return Outcome(
        b"", float(loss), float(accuracy), score, logits, time.perf_counter() - start_time
    )


def fit_with_cross_validation(request: LinearFitRequest) -> LinearFit:
    start_time, solver = time.perf_counter(), request.solver
    problem = _prepare_problem(request.task, request.examples)
    components, penalty = problem.components, _get_penalty(problem, solver)
    if solver.name == "ridge":
        logits = RIDGE_LOGIT_SCALE * fit_ridge(components, problem.targets, penalty)[1]
    else:
        logits = cross_validate_logistic(components.coordinates, problem.targets, penalty)
    model = _fit_model(problem, solver).convert_to_feature_space(components)
    return LinearFit(model, logits, time.perf_counter() - start_time)


def score_out_of_fold(request: LinearFitRequest) -> tuple[float, float]:
    """Return ridge's mean squared error, which is stable on few images, and the accuracy."""
    task, labels = request.task, request.examples.labels
    outputs = fit_with_cross_validation(request).out_of_fold_logits / RIDGE_LOGIT_SCALE
    squared_error = np.square(outputs - task.encode_labels(labels)).sum(axis=1).mean()
    return float(squared_error), float(np.mean(task.predict_labels(outputs) == labels))


def _prepare_problem(task: Task, examples: Examples) -> _Problem:
    """Trials on the same features share the decomposition, which is most of their cost."""
    key = task, examples.key
    if not (problem := _problems.pop(key, None)):
        components, targets = (
            compute_components(examples.blocks),
            task.encode_labels(examples.labels),
        )
        problem = _Problem(components, targets, select_ridge_penalty(components, targets))
    while sum(each.components.byte_count for each in _problems.values()) > MAX_CACHED_BYTES:
        del _problems[next(iter(_problems))]
    _problems[key] = problem
    return problem


def _get_penalty(problem: _Problem, solver: LinearSolver) -> float:
    ratio = 1 if solver.name == "ridge" else LOGISTIC_PENALTY_RATIO
    return problem.ridge_penalty * ratio * solver.l2_scale


def _fit_model(problem: _Problem, solver: LinearSolver) -> LinearModel:
    penalty = _get_penalty(problem, solver)
    if solver.name == "ridge":
        return fit_ridge(problem.components, RIDGE_LOGIT_SCALE * problem.targets, penalty)[0]
    return fit_logistic(problem.components.coordinates, problem.targets, penalty)
