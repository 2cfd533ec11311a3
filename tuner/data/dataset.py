"""The `Dataset` that every command uses, and the pipeline that loads it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from results.formatting import format_list
from results.storage.manifest import compute_dataset_version
from tuner.data.duplicates import ScannedImage, deduplicate_images
from tuner.data.labels.classes import resolve_class_names
from tuner.data.labels.layout import Layout, infer_layout
from tuner.data.names import SPLITS
from tuner.data.options import DataOptions
from tuner.data.scan import ScanResult, scan_images
from tuner.data.sources import ImageFile, list_files
from tuner.data.sources.archive import find_redundant_archives
from tuner.data.splits import assign_splits
from tuner.data.summary import compute_image_statistics, get_split_notes, list_skipped_files
from tuner.data.validation import (
    MAX_FILES,
    validate_files,
    validate_labels,
    validate_splits,
    validate_unreadable_count,
)
from tuner.runtime.row_cache import RowCache

__all__ = ["SPLITS", "DataOptions", "Dataset", "LabeledImage", "load_dataset"]

_MAX_UNLABELLED_EXAMPLES = 20


@dataclass(frozen=True, slots=True)
class LabeledImage:
    path: str  # relative to the data set's source
    content_hash: str  # of the file's bytes
    label: int  # an index into the data set's classes


@dataclass(frozen=True)
class Dataset:
    """Each split's images are sorted by content hash."""

    source: Path
    classes: tuple[str, ...]
    train: tuple[LabeledImage, ...]
    validation: tuple[LabeledImage, ...]
    test: tuple[LabeledImage, ...]
    diagnostics: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    # By size. `tuner.data.pixels` keeps them here, so that it locates each row only once.
    pixel_caches: dict[int, RowCache] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @property
    def splits(self) -> dict[str, tuple[LabeledImage, ...]]:
        return {"train": self.train, "validation": self.validation, "test": self.test}

    @cached_property
    def version(self) -> str:
        """A hash of the class names and of each image's content, label and split."""
        return compute_dataset_version(self.get_manifest())

    def get_manifest(self) -> dict[str, Any]:
        """Return the content of a run's data.json, whose keys are released."""
        return {
            "classes": list(self.classes),
            "photos": [
                {
                    "digest": image.content_hash,
                    "path": image.path,
                    "label": image.label,
                    "split": split,
                }
                for split, images in self.splits.items()
                for image in images
            ],
        }

    def get_summary(self) -> dict[str, Any]:
        """Return what `inspect --json` prints. Paths are relative to `source`.

        {"source": "/data/pets",
         "layout": "class folders in train, validation and test",
         "classes": ["cat", "dog"],
         "splits": {"train": {"cat": 1000, "dog": 1000}, "validation": {...}, "test": {...}},
         "made_splits": {"validation": "train"},  # each generated split, with its source
         "skipped": [{"path": "...", "reason": "..."}],
         "duplicates": [{"path": "...", "of": "...", "exact": true, "dropped": true,
                         "split": "train", "of_split": "test"}],
         "conflicts": [{"path": "...", "label": "cat", "of": "...", "of_label": "dog"}],
         "unlabelled": 0,
         "unlabelled_examples": ["..."],
         "bad_rows": [{"path": "labels.csv", "line": 7, "reason": "..."}],
         "sizes": {"width": {"min": 42, "median": 447, "max": 500}, "height": {...}},
         "modes": {"RGB": 4998, "grey": 2},
         "formats": {"JPEG": 5000},
         "notes": ["Messages for the user."]}
        """
        class_counts = {}
        for split, images in self.splits.items():
            counts = Counter(image.label for image in images)
            class_counts[split] = {name: counts[label] for label, name in enumerate(self.classes)}
        return {
            "source": str(self.source),
            "classes": list(self.classes),
            "splits": class_counts,
            **self.diagnostics,
        }


def load_dataset(path: Path, options: DataOptions | None = None, seed: int = 0) -> Dataset:
    """Read the directory or archive at `path`. `seed` determines the generated splits."""
    options = options or DataOptions()
    image_files, other_files, redundant_archives = _list_source(path)
    layout = infer_layout(image_files, other_files, options)
    validate_labels(path, layout, other_files, options)
    class_names = resolve_class_names(layout.entries, options.class_names)

    source = path.resolve()
    scan = scan_images(source, [entry.file for entry in layout.entries])
    images, unreadable = _partition_by_readability(layout, scan, class_names)
    validate_unreadable_count(path, unreadable, len(layout.entries))

    deduplication = deduplicate_images(images, scan.near_duplicates, options.near_copies == "keep")
    splits, split_sources = assign_splits(deduplication.groups, seed)
    validate_splits(path, splits, deduplication)

    used_classes = {image.label for split in splits.values() for image in split}
    all_classes = dict.fromkeys(class_names.values())
    classes = tuple(name for name in all_classes if name in used_classes)
    notes = layout.notes + get_split_notes(splits, split_sources, classes)
    if empty_classes := [name for name in all_classes if name not in used_classes]:
        notes.append(
            f"Classes dropped for lack of usable images: {format_list(empty_classes, 10)}."
        )
    if redundant_archives:
        names = format_list(redundant_archives)
        notes.append(f"Archives skipped because their images are already present: {names}.")
    skipped = unreadable + list_skipped_files(other_files, layout)
    diagnostics = {
        "layout": layout.description,
        "made_splits": split_sources,
        "skipped": sorted(skipped, key=lambda file: file["path"]),
        **deduplication.get_summary(
            {image.path: split for split in SPLITS for image in splits[split]}
        ),
        "unlabelled": len(layout.unlabelled),
        "unlabelled_examples": [
            file.relative_path for file in layout.unlabelled[:_MAX_UNLABELLED_EXAMPLES]
        ],
        "bad_rows": layout.bad_rows,
        **compute_image_statistics(splits),
        "notes": notes,
    }
    class_indices = {name: index for index, name in enumerate(classes)}
    train, validation, test = (
        tuple(
            LabeledImage(image.path, image.metadata.content_hash, class_indices[image.label])
            for image in splits[split]
        )
        for split in SPLITS
    )
    return Dataset(source, classes, train, validation, test, diagnostics)


def _list_source(path: Path) -> tuple[list[ImageFile], list[ImageFile], list[str]]:
    """Return the images, the other files, and the paths of the archives skipped as redundant."""
    images: list[ImageFile] = []
    other_files: list[ImageFile] = []
    for file in islice(list_files(path), MAX_FILES + 1):
        (images if file.is_image() else other_files).append(file)
    validate_files(path, images, other_files)
    redundant = find_redundant_archives(images)
    return (
        [file for file in images if file.disk_path not in redundant],
        [file for file in other_files if file.disk_path not in redundant],
        sorted(redundant.values()),
    )


def _partition_by_readability(
    layout: Layout, scan: ScanResult, class_names: Mapping[str, str]
) -> tuple[list[ScannedImage], list[dict[str, str]]]:
    images, unreadable = [], []
    for entry, metadata in zip(layout.entries, scan.metadata, strict=True):
        path = entry.file.relative_path
        if metadata.error:
            unreadable.append({"path": path, "reason": metadata.error})
        else:
            images.append(ScannedImage(path, entry.split, class_names[entry.label], metadata))
    return images, unreadable
