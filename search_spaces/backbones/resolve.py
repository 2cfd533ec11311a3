"""Creates a backbone record from a name or directory, and converts records to and from JSON."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, Self, runtime_checkable

import msgspec

from results.errors import InputError
from search_spaces.backbones.backbone import Architecture, Backbone, Choices, TensorShapes
from search_spaces.backbones.registry import BACKBONES
from search_spaces.backbones.weights import (
    WEIGHTS_FILE_NAME,
    ProgressCallback,
    Weights,
    WeightsUnavailableError,
    compute_checksum,
    download_hub_file,
    find_cached_file,
    get_error_summary,
)

CONFIG_FILE_NAME = "config.json"
MODEL_CARD_FILE_NAME = "README.md"
HUB_NAME_PATTERN = re.compile(r"timm/[\w-]+(\.[\w-]+)*")
DEFAULT_INPUT_SIZES = Choices(cpu=(224,), gpu=(224,))
# The `model_args` that do not change the computation of features.
IGNORED_MODEL_ARGUMENTS = {"drop_path_rate", "drop_rate", "global_pool", "img_size", "num_classes"}


@runtime_checkable
class TimmFamily(Architecture, Protocol):
    """An architecture that can be configured from any of its family's timm weights."""

    NAME_PATTERN: re.Pattern[str]  # matches timm's names of the supported architectures
    SUPPORTED_NAMES: str  # the same names, for an error message

    @classmethod
    def infer_from_shapes(cls, name: str, shapes: TensorShapes) -> Self: ...


class _PretrainedConfig(msgspec.Struct):
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    input_size: tuple[int, int, int] = (3, 224, 224)
    license: str | None = None


class _TimmConfig(msgspec.Struct):
    architecture: str
    pretrained_cfg: _PretrainedConfig
    model_args: dict[str, Any] = {}


def resolve_backbone(
    reference: str | Path, on_progress: ProgressCallback | None = None
) -> Backbone:
    """Return the record for a built-in name, a hub name (timm/NAME) or a directory.

    Downloads the weights of a hub name that is not built in; see `fetch_weights_file`.
    """
    if isinstance(reference, str) and reference in BACKBONES:
        return BACKBONES[reference]
    if (directory := Path(reference).expanduser()).is_dir():
        return _resolve_directory(directory.resolve())
    for record in BACKBONES.values():
        if reference == record.weights.repo:
            return record
    if isinstance(reference, str) and HUB_NAME_PATTERN.fullmatch(reference):
        return _resolve_hub_name(reference, on_progress)
    raise InputError(
        f"--backbone {reference} is not a built-in backbone ({', '.join(BACKBONES)}), "
        "a hub name of the form timm/NAME, or a directory."
    )


def encode_backbone(backbone: Backbone) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(backbone))
    return {"family": type(backbone.architecture).__name__, **fields}


def decode_backbone(fields: dict[str, Any]) -> Backbone:
    """Invert `encode_backbone`. The family must be that of a built-in backbone."""
    families = {
        type(record.architecture).__name__: type(record.architecture)
        for record in BACKBONES.values()
    }
    if fields["family"] not in families:
        raise InputError(
            f"Backbone {fields['name']} has the architecture family {fields['family']!r}, which "
            f"this version of catdog-tune lacks. It has {', '.join(families)}."
        )
    architecture = msgspec.convert(fields["architecture"], families[fields["family"]])
    # msgspec cannot convert to a protocol, and passes the value of such a field to `dec_hook`.
    return msgspec.convert(fields, Backbone, dec_hook=lambda _type, _value: architecture)


def _resolve_directory(directory: Path) -> Backbone:
    for file_name in (CONFIG_FILE_NAME, WEIGHTS_FILE_NAME):
        if not (directory / file_name).is_file():
            raise InputError(
                f"--backbone {directory} has no {file_name}. Pass a directory that contains "
                f"timm's {CONFIG_FILE_NAME} and {WEIGHTS_FILE_NAME}."
            )
    config = _read_config(str(directory), directory / CONFIG_FILE_NAME)
    path = directory / WEIGHTS_FILE_NAME
    license_name = _read_license(directory / MODEL_CARD_FILE_NAME, config)
    weights = Weights("", "", compute_checksum(path), path.stat().st_size, license_name, str(path))
    name = f"{config.architecture}-{weights.checksum[:8]}"
    return _create_record(str(directory), name, config, weights, path)


def _resolve_hub_name(repo: str, on_progress: ProgressCallback | None) -> Backbone:
    config_path = _fetch_hub_file(repo, CONFIG_FILE_NAME, "main")
    config = _read_config(repo, config_path)  # validates before the large download
    revision = config_path.parent.name  # the hub cache's snapshots/REVISION/
    path = _fetch_hub_file(repo, WEIGHTS_FILE_NAME, revision, on_progress)
    try:
        card_path = _fetch_hub_file(repo, MODEL_CARD_FILE_NAME, revision)
    except InputError, WeightsUnavailableError:
        card_path = None
    license_name = _read_license(card_path, config)
    weights = Weights(repo, revision, compute_checksum(path), path.stat().st_size, license_name)
    return _create_record(repo, repo.removeprefix("timm/"), config, weights, path)


def _fetch_hub_file(
    repo: str, file_name: str, revision: str, on_progress: ProgressCallback | None = lambda *_: None
) -> Path:
    """Prefer the cached file, so that a name keeps its revision and resolves without a network."""
    if path := find_cached_file(repo, file_name, revision):
        return path
    try:
        return download_hub_file(repo, file_name, revision, on_progress)
    except Exception as error:  # the types depend on huggingface_hub's version and HTTP client
        status_code = getattr(getattr(error, "response", None), "status_code", None)
        if status_code in (401, 403, 404):
            raise InputError(
                f"--backbone {repo}: huggingface.co has no accessible {file_name} for this name "
                f"(HTTP {status_code}). Check the name at https://huggingface.co/timm."
            ) from error
        raise WeightsUnavailableError(
            f"--backbone {repo} could not be downloaded ({get_error_summary(error)}). Without a "
            f"network, copy its {CONFIG_FILE_NAME} and {WEIGHTS_FILE_NAME} into a directory here, "
            "and pass that directory as --backbone."
        ) from error


def _read_config(reference: str, path: Path) -> _TimmConfig:
    try:
        config = msgspec.json.decode(path.read_bytes(), type=_TimmConfig)
    except (msgspec.MsgspecError, OSError) as error:
        raise InputError(
            f"--backbone {reference}: {CONFIG_FILE_NAME} is not a timm configuration ({error})."
        ) from error
    _find_template(reference, config.architecture)
    if arguments := sorted(config.model_args.keys() - IGNORED_MODEL_ARGUMENTS):
        raise InputError(
            f"--backbone {reference} modifies {config.architecture} with unsupported model_args: "
            f"{', '.join(arguments)}."
        )
    if (channel_count := config.pretrained_cfg.input_size[0]) != 3:
        raise InputError(f"--backbone {reference} has {channel_count} input channels, not 3.")
    return config


def _find_template(reference: str, architecture_name: str) -> tuple[Backbone, TimmFamily]:
    """Return the first built-in backbone of the family, which supplies the search defaults."""
    supported_names: dict[str, None] = {}  # an ordered set
    for record in BACKBONES.values():
        if isinstance(family := record.architecture, TimmFamily):
            if family.NAME_PATTERN.fullmatch(architecture_name):
                return record, family
            supported_names[family.SUPPORTED_NAMES] = None
    raise InputError(
        f"--backbone {reference} has the unsupported architecture {architecture_name}. "
        f"The supported ones are {'; '.join(supported_names)}."
    )


def _read_license(card_path: Path | None, config: _TimmConfig) -> str:
    """Prefer the model card: DINOv2's config.json still has the licence of its first release."""
    card = card_path.read_text(errors="replace") if card_path and card_path.is_file() else ""
    match = re.search(r"^license: *(\S+)", card, re.MULTILINE)
    return match[1] if match else config.pretrained_cfg.license or "unknown"


def _create_record(
    reference: str, name: str, config: _TimmConfig, weights: Weights, path: Path
) -> Backbone:
    from safetensors import SafetensorError, safe_open

    template, family = _find_template(reference, config.architecture)
    try:
        with safe_open(path, framework="numpy") as tensors:
            keys = tensors.keys()
            shapes = {key: tuple(tensors.get_slice(key).get_shape()) for key in keys}
        architecture = family.infer_from_shapes(config.architecture, shapes)
    except SafetensorError as error:
        raise InputError(f"--backbone {reference}: {path} is corrupt ({error}).") from error
    except KeyError as error:
        raise InputError(
            f"--backbone {reference} is not a standard {config.architecture}: "
            f"{WEIGHTS_FILE_NAME} has no tensor {error}."
        ) from error
    # The template's feature layers, at the same relative depths.
    depth_ratio = architecture.block_count / template.block_count
    return replace(
        template,
        name=name,
        title=name,
        weights=weights,
        architecture=architecture,
        input_sizes=DEFAULT_INPUT_SIZES,
        feature_layers=tuple(math.ceil(stop * depth_ratio) for stop in template.feature_layers),
        mean=config.pretrained_cfg.mean,
        std=config.pretrained_cfg.std,
    )
