"""Runs a backbone's frozen blocks over a chunk of images, in a worker."""

import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from results.records import Config
from search_spaces.augmentation import apply_on_host, sample_transforms
from search_spaces.inputs import FeatureSpec, apply_frozen_blocks, list_pooled_specs
from tuner.inference import engine
from tuner.runtime.hardware import HalfPrecision, get_worker_device
from tuner.runtime.row_cache import CachedRows
from tuner.training.batching import predict_in_batches, use_compute_dtype

type Extractor = Callable[[list[NDArray[Any]]], list[NDArray[Any]]]

FEATURES_VERSION = 3  # increment when the same image and weights would give other features
BATCH_SIZE = {"cpu": 2, "gpu": 50}  # on a CPU, small enough that activations stay in its cache
HORIZONTAL_FLIP: Config = {"always_flip": True}


@dataclass(frozen=True)
class ExtractionRequest:
    specs: tuple[FeatureSpec, ...]  # of one backbone and input size
    pixels: CachedRows
    augmentation: Config  # HORIZONTAL_FLIP, or hyperparameters to sample once for each image
    half_precision: HalfPrecision = None


def get_spec_key(spec: FeatureSpec) -> str:
    """Return text that identifies the function from pixels to the features of `spec`."""
    backbone = spec.backbone
    weights = backbone.weights.checksum, backbone.architecture, backbone.mean, backbone.std
    return repr([FEATURES_VERSION, weights, spec.input_size, spec.list_poolings()])


def extract_features(request: ExtractionRequest) -> list[NDArray[Any]]:
    """Return an array for each spec. Feature maps are large, so they are stored as float16."""
    first = request.specs[0]
    # Most requests then share one converted model.
    all_specs = {*request.specs, *list_pooled_specs(first.backbone, first.input_size)}
    specs = tuple(sorted(all_specs, key=get_spec_key))
    images = [_augment_image(image, request.augmentation) for image in request.pixels.map_rows()]
    outputs = _load_extractor(specs, request.half_precision)(images)
    features = [outputs[specs.index(spec)] for spec in request.specs]
    return [each.astype(np.float16) if each.ndim > 2 else each for each in features]


def _augment_image(image: NDArray[Any], augmentation: Config) -> NDArray[Any]:
    if augmentation == HORIZONTAL_FLIP:
        return image[:, ::-1]
    if not augmentation:
        return image
    # Seeded by content, as an image's cached row must not depend on its chunk.
    rng = np.random.default_rng(zlib.crc32(image.data))
    transforms = sample_transforms(augmentation, 1, len(image), len(image), rng)
    return np.asarray(apply_on_host([image], transforms, len(image))[0])


@lru_cache(maxsize=1)
def _load_extractor(specs: tuple[FeatureSpec, ...], dtype: HalfPrecision) -> Extractor:
    device_kind = get_worker_device().kind
    if device_kind == "cpu":
        with suppress(engine.ConversionError):  # Keras computes the same, more slowly
            converted = _load_engine(specs, dtype)
            return lambda images: converted.run(np.stack(images))
    model = _build_model(specs, dtype)

    def predict_batch(batch: NDArray[Any]) -> Any:
        return keras.tree.flatten(model.predict_on_batch(batch.astype(np.float32)))

    return lambda images: list(predict_in_batches(predict_batch, images, BATCH_SIZE[device_kind]))


def _load_engine(specs: tuple[FeatureSpec, ...], dtype: HalfPrecision) -> engine.Engine:
    path = engine.get_converted_path(repr(list(map(get_spec_key, specs))))
    thread_count = int(os.environ.get("OMP_NUM_THREADS") or os.process_cpu_count() or 1)
    with suppress(FileNotFoundError, engine.ConversionError):  # absent or truncated
        return engine.Engine(path, thread_count, half_precision=bool(dtype))
    if not engine.is_conversion_available():
        raise engine.ConversionError("This backend cannot convert models.")
    engine.convert_model(_build_model(specs, None), path)
    return engine.Engine(path, thread_count, half_precision=bool(dtype))


def _build_model(specs: tuple[FeatureSpec, ...], dtype: HalfPrecision) -> keras.Model:
    pixels = keras.Input((specs[0].input_size, specs[0].input_size, 3))
    with use_compute_dtype(dtype):
        features = apply_frozen_blocks(pixels, specs)
    return keras.Model(pixels, [keras.ops.cast(each, "float32") for each in features])
