"""Decoded images at any size, cached by content hash in shards that workers memory-map."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from results.errors import InputError
from tuner.data.dataset import Dataset, LabeledImage
from tuner.data.decoding import (
    BASE_SIZE,
    Pixels,
    UnreadableImageError,
    decode_image,
    downscale_pixels,
)
from tuner.data.parallel import map_in_threads
from tuner.data.scan import hash_content, open_pixel_cache
from tuner.data.sources import list_files
from tuner.runtime.events import track_progress
from tuner.runtime.row_cache import CachedRows, RowCache

_TIMED_IMAGE_COUNT = 3


def cache_pixels(dataset: Dataset, images: Sequence[LabeledImage], size: int) -> CachedRows:
    """Return one uint8 row of shape (size, size, 3) per image, computing only the missing ones."""
    pixel_cache = _get_pixel_cache(dataset, size)
    hashes = [image.content_hash for image in images]
    if missing_hashes := pixel_cache.find_missing_keys(hashes):
        by_hash = dict(zip(hashes, images, strict=True))
        rows = stream_pixels(dataset, [by_hash[key] for key in missing_hashes], size)
        shape = (len(missing_hashes), size, size, 3)
        pixel_cache.write_rows(zip(missing_hashes, rows, strict=True), shape, np.uint8)
    return pixel_cache.locate_rows(hashes)


def stream_pixels(dataset: Dataset, images: Sequence[LabeledImage], size: int) -> Iterator[Pixels]:
    """Yield each image's pixels without caching them."""
    load_pixels = _create_loader(dataset, images, size)
    with track_progress(f"Preparing images at {size} px", len(images)) as progress:
        for pixels in map_in_threads(load_pixels, images):
            progress.advance()
            yield pixels


@lru_cache(maxsize=4)  # a call may list every file of the data set
def measure_decoding_seconds(dataset: Dataset, size: int) -> float:
    """Return the mean CPU time that `cache_pixels` takes for an image that is missing at `size`."""
    images = dataset.train[:_TIMED_IMAGE_COUNT]
    load_pixels = _create_loader(dataset, images, size)
    start_time = time.thread_time()
    for image in images:
        load_pixels(image)
    return (time.thread_time() - start_time) / len(images)


def _get_pixel_cache(dataset: Dataset, size: int) -> RowCache:
    return dataset.pixel_caches.setdefault(size, open_pixel_cache(size))


def _create_loader(
    dataset: Dataset, images: Sequence[LabeledImage], size: int
) -> Callable[[LabeledImage], Pixels]:
    """Return a thread-safe function that downscales the base pixels, or else decodes the file."""
    hashes = [image.content_hash for image in images]
    base_cache = _get_pixel_cache(dataset, BASE_SIZE)
    if size <= BASE_SIZE and not base_cache.find_missing_keys(hashes):
        rows = base_cache.locate_rows(hashes)
        indices = {key: index for index, key in enumerate(hashes)}
        return lambda image: downscale_pixels(rows.read_row(indices[image.content_hash]), size)
    files = {file.relative_path: file for file in list_files(dataset.source)}

    def decode_file(image: LabeledImage) -> Pixels:
        try:
            content = files[image.path].read()
        except KeyError, UnreadableImageError:
            content = b""
        if hash_content(content) != image.content_hash:
            raise InputError(
                f"{image.path} in {dataset.source} was changed or removed after the data set was "
                "read. Run the command again, and do not modify the images while it runs."
            )
        return decode_image(content, size)

    return decode_file
