"""Exports a saved model, after verifying its outputs in the format's runtime."""

import json
import os
import subprocess
import sys
import textwrap
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from results.errors import CatdogError, InputError
from results.files import read_json
from results.output_files import OutputFile, compute_content_hash, is_stream, validate_outputs
from results.storage.predictions import SAMPLES_FILE, SampleImages
from tuner.inference.convert import ERROR_FILE, PIXELS_FILE, PROBABILITIES_FILE
from tuner.inference.formats import EXPORT_FORMATS, ExportFormat
from tuner.inference.saved_model import DEFAULT_RUN_DIR, find_model

PROBABILITY_TOLERANCE = 1e-3
MAX_SAMPLE_COUNT, SYNTHETIC_IMAGE_COUNT = 12, 4


@dataclass(frozen=True)
class Export:
    """The result of `export`: a model that was written and verified."""

    model: str
    format: str
    path: Path
    description: Path  # the JSON metadata file, with the class names and the input size
    runtime: str  # in which the export was verified
    images_checked: int
    largest_difference: float  # between a probability of the export and of the original


def export(
    format: str,
    out: str | Path,
    run_dir: str | Path = DEFAULT_RUN_DIR,
    model: str | Path | None = None,
    *,
    force: bool = False,
) -> Export:
    """Write a model as "keras", "savedmodel", "onnx" or "tflite".

    `model` is a name on the run's leaderboard or the path of a .keras file; the default is the
    run's champion. An existing `out` that is not an earlier export raises, unless `force` is set.
    """
    export_format = _get_export_format(format)
    source, metadata = find_model(model, run_dir)
    path = _resolve_output_path(Path(out), format, metadata.name)
    model_output, metadata_output = _create_outputs(path, export_format, force)
    validate_outputs(model_output, metadata_output)
    if model_output.target.is_dir() and source.resolve().is_relative_to(model_output.target):
        raise InputError(f"--out {path} contains the model {source}. Pass another directory.")
    pixels = _create_verification_images(Path(run_dir), metadata.input_size)
    try:
        # The metadata file is committed first, because it identifies the model as an export.
        with model_output.stage() as staged_model, metadata_output.stage() as staged_metadata:
            converted_path = staged_model.with_name(f"model{export_format.suffix}")
            max_difference = _convert_and_verify_model(format, source, converted_path, pixels)
            export_fields = {"format": format, "sha256": compute_content_hash(converted_path)}
            converted_path.rename(staged_model)
            staged_metadata.write_text(json.dumps(asdict(metadata) | export_fields), "utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Pass another --out.") from error
    return Export(
        model=metadata.name,
        format=format,
        path=path,
        description=metadata_output.path,
        runtime=export_format.runtime,
        images_checked=len(pixels),
        largest_difference=max_difference,
    )


def _get_export_format(name: str) -> ExportFormat:
    """Raise InputError if the format is unknown or its required modules are not installed."""
    if name not in EXPORT_FORMATS:
        raise InputError(f"There is no format {name}. Choose from {', '.join(EXPORT_FORMATS)}.")
    export_format = EXPORT_FORMATS[name]
    if missing := [module for module in export_format.required_modules if not find_spec(module)]:
        raise InputError(
            f"Exporting to {name} needs {' and '.join(missing)}. "
            f'In catdog-tune\'s source directory, run: pip install ".[{name}]"'
        )
    return export_format


def _resolve_output_path(out: Path, format_name: str, model_name: str) -> Path:
    export_format = EXPORT_FORMATS[format_name]
    suffix = export_format.suffix
    if suffix and out.is_dir():
        out = out / f"{Path(model_name).name}{suffix}"
    if is_stream(out):
        return out
    other_suffixes = {other.suffix for other in EXPORT_FORMATS.values()} - {suffix, ""}
    if out.suffix in other_suffixes or (export_format.requires_suffix and out.suffix != suffix):
        fix = f"end it with {suffix}" if suffix else "pass the name of a new directory"
        raise InputError(f"--out {out} is not a valid name for the {format_name} format: {fix}.")
    return out if out.name not in ("", "..") and not out.is_symlink() else out.resolve()


def _create_outputs(
    path: Path, export_format: ExportFormat, force: bool
) -> tuple[OutputFile, OutputFile]:
    """Return the outputs for the model and its metadata file, which is discarded for a stream."""
    metadata_path = Path(os.devnull) if is_stream(path) else path.parent / f"{path.name}.json"
    model_hash = _read_model_hash(metadata_path)
    model_output = OutputFile(
        path,
        lambda _: model_hash is not None,
        force=force,
        is_directory=export_format.is_directory,
        expected_hash=model_hash,
    )
    return model_output, OutputFile(metadata_path, _is_metadata_file, force=force)


def _is_metadata_file(path: Path) -> bool:
    return _read_model_hash(path) is not None


def _read_model_hash(path: Path) -> str | None:
    """Return the model's hash if `path` is an export's metadata file."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        if path.is_file() and (metadata := read_json(path))["format"] in EXPORT_FORMATS:
            return str(metadata["sha256"])
    return None


def _create_verification_images(run_dir: Path, size: int) -> NDArray[Any]:
    """Return smooth noise, on which probabilities do not saturate, and the run's sample images."""
    shape = (SYNTHETIC_IMAGE_COUNT, 6, 6, 3)
    images = list(np.random.default_rng(0).integers(0, 256, shape, np.uint8))
    if (run_dir / SAMPLES_FILE).exists():
        samples = SampleImages.load(run_dir / SAMPLES_FILE).pixels
        images += list(samples[:: max(1, len(samples) // MAX_SAMPLE_COUNT)][:MAX_SAMPLE_COUNT])
    return np.stack([np.asarray(Image.fromarray(image).resize((size, size))) for image in images])


def _convert_and_verify_model(
    format_name: str, source: Path, target: Path, pixels: NDArray[Any]
) -> float:
    """Write `target`, and return its largest absolute difference from `source` on `pixels`."""
    np.save(target.with_name(PIXELS_FILE), pixels)
    process = subprocess.run(
        [sys.executable, "-P", "-m", "tuner.inference.convert", format_name, source, target],
        # On the CPU, because a GPU's rounding error can exceed PROBABILITY_TOLERANCE.
        env=os.environ | {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": "-1"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    if process.returncode:
        error_path = target.with_name(ERROR_FILE)
        reason = f"exit status {process.returncode}"
        if error_path.exists():
            reason = textwrap.shorten(error_path.read_text(), 400)
        raise CatdogError(
            f"Could not export {source} as {format_name}, and wrote nothing: {reason}"
        )
    expected, actual = np.load(target.with_name(PROBABILITIES_FILE))
    max_difference = float(np.abs(expected - actual).max())
    if not max_difference <= PROBABILITY_TOLERANCE:  # also true for NaN
        raise CatdogError(
            f"The probabilities of {source} as {format_name} differ from the original's by up to "
            f"{max_difference:.2g}, above the tolerance of {PROBABILITY_TOLERANCE:g}, so nothing "
            "was written. Try another --format."
        )
    return max_difference
