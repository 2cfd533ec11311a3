"""Caches the output of frozen blocks by image content, so that they run once for each image."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from results.records import Config
from search_spaces.backbones import fetch_weights_file
from search_spaces.inputs import FeatureSpec
from tuner.data.dataset import Dataset
from tuner.data.decoding import DECODER_VERSION
from tuner.data.pixels import cache_pixels
from tuner.runtime.events import ExtractionDetail
from tuner.runtime.row_cache import CachedRows, RowCache
from tuner.training.feature_extraction import ExtractionRequest, get_spec_key
from tuner.training.subsets import Images, list_hashes
from tuner.workers.scheduler import Coroutine, Scheduler, run_task
from tuner.workers.tasks import WorkerTask

# A chunk is one task and one shard, and the most that a kill loses on each worker.
MAX_CHUNK_SIZE = 100
MAX_CHUNK_MACS = {"cpu": 0.7e12, "gpu": math.inf}


@dataclass
class _FeatureStore:
    rows: RowCache
    pending_hashes: set[str] = field(default_factory=set)


class FeatureCache:
    """Extracts in chunks, which all workers share and a resumed run finds again."""

    def __init__(self, dataset: Dataset, scheduler: Scheduler) -> None:
        self._dataset, self._scheduler, hardware = dataset, scheduler, scheduler.pool.hardware
        # A head that learns from bfloat16 features is as good on the saved model's float32 ones.
        self._half_precision = None if hardware.gpus else hardware.cpu_half_precision
        self._stores: dict[str, _FeatureStore] = {}
        self._backbone_title, self._completed_count, self._requested_count = "", 0, 0

    def get_progress(self) -> ExtractionDetail | None:
        if self._completed_count == self._requested_count:
            return None
        return ExtractionDetail(self._backbone_title, self._completed_count, self._requested_count)

    def start_extraction(
        self, specs: Iterable[FeatureSpec], images: Images, augmentation: Config
    ) -> None:
        """Schedule the missing features. Specs of one backbone and size share a forward pass."""
        specs_by_pass = defaultdict(list)
        for spec in dict.fromkeys(specs):
            specs_by_pass[spec.backbone, spec.input_size].append(spec)
        for pass_specs in specs_by_pass.values():
            self._start_pass(pass_specs, images, augmentation)

    def wait_for_features(
        self, spec: FeatureSpec, images: Images, augmentation: Config
    ) -> Coroutine[CachedRows]:
        self.start_extraction([spec], images, augmentation)
        store, image_hashes = self._get_store(spec, augmentation), list_hashes(images)
        while not store.pending_hashes.isdisjoint(image_hashes):
            yield None
        return store.rows.locate_rows(image_hashes)

    def _get_store(self, spec: FeatureSpec, augmentation: Config) -> _FeatureStore:
        key = (
            get_spec_key(spec),
            DECODER_VERSION,
            self._half_precision,
            sorted(augmentation.items()),
        )
        namespace = f"features-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}"
        if namespace not in self._stores:
            self._stores[namespace] = _FeatureStore(RowCache(namespace))
        return self._stores[namespace]

    def _start_pass(self, specs: list[FeatureSpec], images: Images, augmentation: Config) -> None:
        stores, missing_hashes = {}, set[str]()
        for spec in specs:
            store = self._get_store(spec, augmentation)
            unscheduled = [each for each in list_hashes(images) if each not in store.pending_hashes]
            if missing := store.rows.find_missing_keys(unscheduled):
                stores[spec] = store
                store.pending_hashes.update(missing)
                missing_hashes.update(missing)
        if not missing_hashes:
            return
        if not self.get_progress():
            self._completed_count = self._requested_count = 0
        missing_images = tuple(image for image in images if image.content_hash in missing_hashes)
        self._requested_count += len(missing_images)
        pixels = cache_pixels(self._dataset, missing_images, specs[0].input_size)
        chunk_size = self._choose_chunk_size(specs[0], len(missing_images))
        for start in range(0, len(missing_images), chunk_size):
            chunk = slice(start, start + chunk_size)
            request = ExtractionRequest(
                tuple(stores), pixels[chunk], augmentation, self._half_precision
            )
            self._scheduler.add(self._extract_chunk(request, list_hashes(missing_images[chunk])))

    def _choose_chunk_size(self, spec: FeatureSpec, image_count: int) -> int:
        """Several chunks are sized so that all workers get equally many."""
        pool, macs = (
            self._scheduler.pool,
            spec.backbone.count_macs(spec.input_size, 0, spec.block_count),
        )
        max_size = max(1, min(MAX_CHUNK_SIZE, MAX_CHUNK_MACS[pool.hardware.kind] / max(1, macs)))
        if image_count <= max_size:
            return image_count
        return math.ceil(image_count / (pool.size * math.ceil(image_count / max_size / pool.size)))

    def _extract_chunk(
        self, request: ExtractionRequest, image_hashes: list[str]
    ) -> Coroutine[None]:
        backbone = request.specs[0].backbone
        self._backbone_title = backbone.title
        task = WorkerTask(
            "tuner.training.feature_extraction:extract_features",
            request,
            request.pixels.entries,
            affinity=str(hash(request.specs)),
            weights_files=(fetch_weights_file(backbone),),
        )
        for spec, features in zip(request.specs, (yield from run_task(task)), strict=True):
            store = self._get_store(spec, request.augmentation)
            rows = zip(image_hashes, features, strict=True)
            store.rows.write_rows(rows, features.shape, features.dtype)
            store.pending_hashes.difference_update(image_hashes)
        self._completed_count += len(image_hashes)
