"""Turns images into the `Examples` that a space's input asks for."""

import math
from collections.abc import Iterable

from results.records import Config
from search_spaces.inputs import FeatureInput, ModelInput, list_backbones, list_pooled_specs
from tuner.data.dataset import Dataset
from tuner.data.decoding import BASE_SIZE
from tuner.data.pixels import cache_pixels
from tuner.training.feature_cache import FeatureCache
from tuner.training.job import Examples
from tuner.training.subsets import Images, get_labels
from tuner.workers.scheduler import Coroutine, Scheduler


class InputLoader:
    def __init__(self, dataset: Dataset, scheduler: Scheduler) -> None:
        self._dataset = dataset
        self.features = FeatureCache(dataset, scheduler)

    def load_pixels(self, images: Images, size: int) -> Examples:
        return Examples((cache_pixels(self._dataset, images, size),), get_labels(images))

    def load_features(
        self, model_input: FeatureInput, images: Images, augmentation: Config
    ) -> Coroutine[Examples]:
        self.features.start_extraction(model_input.specs, images, augmentation)
        blocks = []
        for spec in model_input.specs:
            blocks.append((yield from self.features.wait_for_features(spec, images, augmentation)))
        return Examples(tuple(blocks), get_labels(images))

    def load_unaugmented(
        self, model_input: ModelInput, size: int, images: Images
    ) -> Coroutine[Examples]:
        if not isinstance(model_input, FeatureInput):
            return self.load_pixels(images, size)
        self._start_shared_passes(model_input, images, ())
        return (yield from self.load_features(model_input, images, {}))

    def load_examples(
        self,
        model_input: ModelInput,
        size: int,
        train_images: Images,
        validation_images: Images,
        later_inputs: Iterable[ModelInput] = (),
    ) -> Coroutine[tuple[Examples, Examples]]:
        if not isinstance(model_input, FeatureInput):
            source_size = _get_crop_source_size(size) if model_input.augmentation else size
            train = self.load_pixels(train_images, source_size)
            return train, self.load_pixels(validation_images, size)
        self._start_shared_passes(model_input, train_images + validation_images, later_inputs)
        train = yield from self.load_features(model_input, train_images, {})
        if model_input.augmentation:
            train += yield from self.load_features(
                model_input, train_images, model_input.augmentation
            )
        return train, (yield from self.load_features(model_input, validation_images, {}))

    def _start_shared_passes(
        self, model_input: FeatureInput, images: Images, later_inputs: Iterable[ModelInput]
    ) -> None:
        """Each forward pass also computes the features that later trials will need from it."""
        backbones, size = list_backbones(model_input), model_input.input_size
        specs = [spec for backbone in backbones for spec in list_pooled_specs(backbone, size)]
        for each in (model_input, *later_inputs):
            if isinstance(each, FeatureInput) and each.input_size == size:
                specs += [spec for spec in each.specs if spec.backbone in backbones]
        self.features.start_extraction(specs, images, {})


def _get_crop_source_size(size: int) -> int:
    """Large enough that a crop keeps its detail, and small enough that the warp skips no pixel."""
    return BASE_SIZE if 96 <= size <= BASE_SIZE else 32 * math.ceil(1.25 * size / 32)
