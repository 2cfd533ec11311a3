"""Classifies images with saved models, as a stream with bounded memory."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import batched, chain
from pathlib import Path

import numpy as np

from results.errors import InputError
from tuner.data.decoding import Pixels, UnreadableImageError, decode_image
from tuner.data.sources import ImageFile, list_files
from tuner.inference.saved_model import DEFAULT_RUN_DIR, Classifier, ModelMetadata, find_model

CHUNK_SIZE = 64  # images classified at a time, while the next chunk is decoded
DECODING_THREAD_COUNT = 4


@dataclass(frozen=True)
class Answer:
    """One model's prediction for one image."""

    label: str
    confidence: float
    probabilities: dict[str, float]  # by class name


@dataclass(frozen=True)
class Prediction:
    """The predictions for one image. If it is unreadable, `error` is set and `answers` is empty."""

    path: str
    answers: dict[str, Answer]  # by model name, in the requested order
    error: str | None = None

    @property
    def label(self) -> str | None:
        """The first model's label."""
        return next((answer.label for answer in self.answers.values()), None)

    @property
    def confidence(self) -> float | None:
        """The first model's confidence in its label."""
        return next((answer.confidence for answer in self.answers.values()), None)


@dataclass(frozen=True)
class _InputImage:
    path: str
    pixels_by_size: dict[int, Pixels]
    error: str | None = None


def predict(
    paths: str | Path | Iterable[str | Path],
    run_dir: str | Path = DEFAULT_RUN_DIR,
    models: str | Path | Sequence[str | Path] = (),
) -> Iterator[Prediction]:
    """Classify every image in `paths` (files, directories and zips), in order.

    `models` are names on the run's leaderboard or paths of .keras files; the default is the
    run's champion.
    """
    predictor = Predictor(models, run_dir)
    return (prediction for prediction, _ in predictor.predict_files(list_image_files(paths)))


def list_image_files(paths: str | Path | Iterable[str | Path]) -> Iterator[ImageFile]:
    """Iterate over the images under `paths`. A missing path raises before iteration starts."""
    roots = [Path(path) for path in ([paths] if isinstance(paths, str | Path) else paths)]
    listings = [(root, list_files(root)) for root in roots]
    # A file that is not an image is skipped, unless it is itself one of `paths`.
    files = (
        file
        for root, listing in listings
        for file in listing
        if file.error or file.is_image() or (file.member is None and root.is_file())
    )
    first_file = next(files, None)
    if first_file is None:
        location = roots[0] if len(roots) == 1 else "the requested paths"
        raise InputError(f"There are no images in {location}.")
    return chain([first_file], files)


class Predictor:
    """Runs one or more models on image files. Each model is loaded on first use."""

    def __init__(self, models: str | Path | Sequence[str | Path], run_dir: str | Path) -> None:
        requested: list[str | Path | None] = (
            [models] if isinstance(models, str | Path) else list(models)
        )
        metadata_by_path = dict(find_model(model, run_dir) for model in requested or [None])
        names = [metadata.name for metadata in metadata_by_path.values()]
        # Models of different runs can share a name, and are then named by their paths.
        self._paths = {
            metadata.name if names.count(metadata.name) == 1 else str(path): path
            for path, metadata in metadata_by_path.items()
        }
        self.metadata_by_name: dict[str, ModelMetadata] = {
            name: metadata_by_path[path] for name, path in self._paths.items()
        }
        self._classifiers: dict[str, Classifier] = {}

    def predict_files(
        self, files: Iterable[ImageFile]
    ) -> Iterator[tuple[Prediction, Pixels | None]]:
        """Yield each file's prediction, with its pixels at the first model's input size."""
        sizes = [metadata.input_size for metadata in self.metadata_by_name.values()]
        for chunk in batched(_prefetch_images(files, set(sizes)), CHUNK_SIZE, strict=False):
            readable = [image for image in chunk if image.error is None]
            outputs = {name: self._predict_images(name, readable) for name in self._paths}
            for image in chunk:
                answers = {name: next(outputs[name]) for name in outputs if image.error is None}
                prediction = Prediction(image.path, answers, image.error)
                yield prediction, image.pixels_by_size.get(sizes[0])

    def _predict_images(self, model_name: str, images: list[_InputImage]) -> Iterator[Answer]:
        if model_name not in self._classifiers:
            self._classifiers[model_name] = Classifier(self._paths[model_name])
        metadata = self.metadata_by_name[model_name]
        pixels = np.stack([image.pixels_by_size[metadata.input_size] for image in images])
        for row in self._classifiers[model_name].predict_probabilities(pixels):
            probabilities = dict(zip(metadata.classes, row.tolist(), strict=True))
            yield Answer(metadata.classes[int(row.argmax())], float(row.max()), probabilities)


def _prefetch_images(files: Iterable[ImageFile], sizes: set[int]) -> Iterator[_InputImage]:
    """Decode `files` in threads, CHUNK_SIZE images ahead of the consumer, preserving order."""
    with ThreadPoolExecutor(DECODING_THREAD_COUNT) as executor:
        pending: deque[Future[_InputImage]] = deque()
        for file in files:
            pending.append(executor.submit(_load_image, file, sizes))
            if len(pending) > CHUNK_SIZE:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _load_image(file: ImageFile, sizes: set[int]) -> _InputImage:
    try:
        content = file.read()
        return _InputImage(file.path, {size: decode_image(content, size) for size in sizes})
    except UnreadableImageError as error:
        return _InputImage(file.path, {}, str(error))
