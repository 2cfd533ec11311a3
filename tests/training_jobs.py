"""Configurations, cached examples and jobs for tests that train in the test's process."""

import hashlib

import numpy as np

from results.task import create_task
from search_spaces.candidates import CandidateRequest, generate_candidates
from search_spaces.source import SpaceSource
from tuner.runtime.row_cache import RowCache
from tuner.training.job import EpochPlan, Examples, Job


def create_source(name="scratch", class_count=2, **options):
    return SpaceSource(name, create_task(class_count), **options)


def generate_configs(source, count=1, seed=0, excluded_configs=(), **allowed_values):
    request = CandidateRequest(source, seed, count, allowed_values, list(excluded_configs))
    return [proposal.config for proposal in generate_candidates(request)]


def cache_rows(array):
    rows = RowCache(f"test-{hashlib.sha256(array.tobytes()).hexdigest()[:32]}")
    keys = [f"{index:032x}" for index in range(len(array))]
    rows.write_rows(zip(keys, array, strict=True), array.shape, array.dtype)
    return rows.locate_rows(keys)


def create_noise_job():
    """Return the first of two epochs on red or blue noise, with one blue image to twenty red."""
    labels = (np.arange(210) % 21 == 0).astype(np.int64)
    pixels = np.random.default_rng(0).integers(0, 150, (210, 16, 16, 3), np.uint8)
    pixels[np.arange(210), :, :, 2 * labels] += 60
    examples, source = Examples((cache_rows(pixels),), labels), create_source()
    (config,) = generate_configs(source, input_size=[16], filters=[16], depth=[2], dropout=[0.2])
    return Job(source, config, 5, EpochPlan(1, 16, 420, (0, 0.5)), examples, examples, None)
