"""Locates, downloads and verifies a backbone's weights file."""

import hashlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from results.errors import CatdogError
from results.telemetry import disable_telemetry

if TYPE_CHECKING:
    from search_spaces.backbones.backbone import Backbone

type ProgressCallback = Callable[[int, int], None]  # receives the completed and the total bytes

WEIGHTS_DIRECTORY_VARIABLE = "CATDOG_WEIGHTS_DIR"
WEIGHTS_FILE_NAME = "model.safetensors"
# Reaches huggingface/hub/models--NAME/snapshots/REVISION/ from a copy of ~/.cache.
MAX_SEARCH_DEPTH = 5
HUB_TIMEOUT_SECONDS = 10

# The file last found for a checksum in a weights directory, which saves scanning it again.
_found_paths: dict[tuple[str, Path], Path] = {}


class WeightsUnavailableError(CatdogError):
    """The weights file is missing or corrupt. The message says how to supply it."""


@dataclass(frozen=True)
class Weights:
    repo: str  # empty for weights from a directory, like `revision` and `url`
    revision: str
    checksum: str  # the file's SHA-256
    file_bytes: int
    license: str  # the identifier on the model card
    path: str | None = None  # of weights from a directory, on the machine that resolved them

    @property
    def url(self) -> str:
        if not self.repo:
            return ""
        return f"https://huggingface.co/{self.repo}/resolve/{self.revision}/{WEIGHTS_FILE_NAME}"


def fetch_weights_file(backbone: Backbone, on_progress: ProgressCallback | None = None) -> Path:
    """Return the verified weights file, downloading it if it is not on this machine.

    A download calls `on_progress`. Without one, it shows a progress bar if stderr is a terminal.
    """
    return find_weights_file(backbone) or _download_weights(backbone, on_progress)


def find_weights_file(backbone: Backbone) -> Path | None:
    """Return the verified weights file from its directory, CATDOG_WEIGHTS_DIR or the hub cache.

    Returns None if there is none. Raises WeightsUnavailableError if the file is corrupt.
    """
    weights = backbone.weights
    if weights.path and _matches_weights(Path(weights.path), weights):
        return Path(weights.path)
    directory = _get_weights_directory()
    if directory and (path := _find_in_directory(backbone, directory)):
        return path
    if weights.repo and (
        path := find_cached_file(weights.repo, WEIGHTS_FILE_NAME, weights.revision)
    ):
        return _verify_file(backbone, path)
    return None


def find_cached_file(repo: str, file_name: str, revision: str) -> Path | None:
    disable_telemetry()
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(repo, file_name, revision=revision)
    return Path(path) if isinstance(path, str) else None


def download_hub_file(
    repo: str, file_name: str, revision: str, on_progress: ProgressCallback | None
) -> Path:
    disable_telemetry()
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
    from huggingface_hub.utils.tqdm import tqdm

    class ProgressBar(tqdm):
        def __init__(self, **options: Any) -> None:
            self._completed_bytes = options.get("initial") or 0
            options["desc"] = f"Downloading {repo}"
            if on_progress:
                options["disable"] = True
            super().__init__(**options)  # type: ignore[no-untyped-call]

        def update(self, n: float | None = 1) -> None:
            super().update(n)
            self._completed_bytes += int(n or 0)
            if on_progress:
                on_progress(self._completed_bytes, metadata.size or self._completed_bytes)

    # Fails quickly without a network, where the download would retry for minutes.
    url = hf_hub_url(repo, file_name, revision=revision)
    metadata = get_hf_file_metadata(url, timeout=HUB_TIMEOUT_SECONDS)
    return Path(hf_hub_download(repo, file_name, revision=revision, tqdm_class=ProgressBar))


def get_error_summary(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def compute_checksum(path: Path) -> str:
    """Return the SHA-256 of `path`. A process reads the file again only if it has changed."""
    status = path.stat()
    return _hash_file(path.resolve(), status.st_size, status.st_mtime_ns)


@cache
def _hash_file(path: Path, file_bytes: int, modification_time: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _get_weights_directory() -> Path | None:
    if not (value := os.environ.get(WEIGHTS_DIRECTORY_VARIABLE)):
        return None
    directory = Path(value).expanduser()
    if not directory.exists():
        raise WeightsUnavailableError(
            f"{WEIGHTS_DIRECTORY_VARIABLE} is {directory}, which does not exist. "
            "Set it to the directory that contains the weights, or unset it to download them."
        )
    return directory


def _find_in_directory(backbone: Backbone, directory: Path) -> Path | None:
    """Search by size and checksum, so that any file name and layout is accepted."""
    weights = backbone.weights
    key = weights.checksum, directory
    if key in _found_paths and _matches_weights(_found_paths[key], weights):
        return _found_paths[key]
    paths = list(_walk_files(directory))
    for path in paths:
        if _matches_weights(path, weights):
            _found_paths[key] = path
            return path
    for path in paths:
        if _is_corrupt_copy(backbone, path, directory):
            raise _create_mismatch_error(backbone, path)
    return None


def _walk_files(path: Path, depth: int = MAX_SEARCH_DEPTH) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif depth >= 0 and path.is_dir() and os.access(path, os.R_OK | os.X_OK):
        for child in sorted(path.iterdir()):
            if not child.name.startswith("._"):  # macOS's AppleDouble metadata
                yield from _walk_files(child, depth - 1)


def _is_corrupt_copy(backbone: Backbone, path: Path, directory: Path) -> bool:
    """Distinguish a corrupt copy of the weights from the intact file of another model."""
    name = _normalize_name(backbone.name)
    has_expected_size = path.stat().st_size == backbone.weights.file_bytes
    has_expected_name = path.suffix == ".safetensors" and (
        path == directory / WEIGHTS_FILE_NAME
        or name in _normalize_name(str(path.relative_to(directory.parent)))
    )
    if has_expected_name and (has_expected_size or _normalize_name(path.stem) == name):
        return True
    return (has_expected_name or has_expected_size) and not _is_valid_safetensors(path)


def _normalize_name(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def _is_valid_safetensors(path: Path) -> bool:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, framework="numpy"):
            return True
    except SafetensorError, OSError:
        return False


def _matches_weights(path: Path, weights: Weights) -> bool:
    has_expected_size = path.is_file() and path.stat().st_size == weights.file_bytes
    return has_expected_size and compute_checksum(path) == weights.checksum


def _verify_file(backbone: Backbone, path: Path) -> Path:
    if not _matches_weights(path, backbone.weights):
        raise _create_mismatch_error(backbone, path)
    return path


def _download_weights(backbone: Backbone, on_progress: ProgressCallback | None) -> Path:
    weights = backbone.weights
    if not weights.repo:
        raise WeightsUnavailableError(
            f"The {backbone.name} weights were {weights.path}, which is missing or has changed. "
            f"{_format_offline_instructions(backbone)}"
        )
    try:
        path = download_hub_file(weights.repo, WEIGHTS_FILE_NAME, weights.revision, on_progress)
    except Exception as error:  # the types depend on huggingface_hub's version and HTTP client
        raise WeightsUnavailableError(
            f"The {backbone.name} weights are not on this machine and could not be downloaded "
            f"({get_error_summary(error)}). {_format_offline_instructions(backbone)}"
        ) from error
    return _verify_file(backbone, path)


def _create_mismatch_error(backbone: Backbone, path: Path) -> WeightsUnavailableError:
    expected_bytes, actual_bytes = backbone.weights.file_bytes, path.stat().st_size
    difference = "its checksum differs"
    if actual_bytes != expected_bytes:
        difference = f"{actual_bytes:,} bytes, not {expected_bytes:,}"
    repo = backbone.weights.repo
    fix = "Remove it and run this again to download it." if repo else "Remove it."
    return WeightsUnavailableError(
        f"{path.resolve()} is corrupt or is not {repo or backbone.name} ({difference}). "
        f"{fix} {_format_offline_instructions(backbone)}"
    )


def _format_offline_instructions(backbone: Backbone) -> str:
    weights = backbone.weights
    if not weights.repo:
        return (
            f"Copy the file with SHA-256 {weights.checksum} into a directory here, and set "
            f"{WEIGHTS_DIRECTORY_VARIABLE} to that directory."
        )
    return (
        f"Without a network, download {weights.url} ({weights.file_bytes / 1e6:.0f} MB) on "
        f"another machine, copy it into a directory here, and set {WEIGHTS_DIRECTORY_VARIABLE} "
        "to that directory."
    )
