"""Validates, stages and writes the outputs of the `predict` command."""

import logging
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from results.errors import InputError
from results.formatting import format_count
from results.output_files import OutputFile, is_predictions_csv, validate_outputs
from tuner.cli.display import log_message
from tuner.cli.output.contact_sheet import create_sheet_output
from tuner.cli.output.prediction_writers import (
    CsvWriter,
    JsonWriter,
    PredictionSheet,
    PredictionWriter,
    TableWriter,
)
from tuner.inference.predict import Predictor, list_image_files
from tuner.runtime.backend import load_keras
from tuner.runtime.events import track_progress

STANDARD_OUTPUT = Path("-")
MAX_SUMMARY_CLASSES = 5


def write_predictions(
    predictor: Predictor,
    paths: Sequence[Path],
    csv_path: Path | None,
    sheet_path: Path | None,
    as_json: bool,
    force: bool = False,
) -> None:
    csv_output = None
    if csv_path and csv_path != STANDARD_OUTPUT:
        csv_output = OutputFile(csv_path, is_predictions_csv, force=force)
    if as_json and (csv_path == STANDARD_OUTPUT or (csv_output and csv_output.is_stdout)):
        raise InputError("--json and --csv - both write to standard output. Pass a file to --csv.")
    sheet_output = create_sheet_output(sheet_path, force) if sheet_path else None
    validate_outputs(csv_output, sheet_output)
    files = list_image_files(paths)
    label_counts: Counter[str | None] = Counter()
    sheet = PredictionSheet() if sheet_output else None
    # `staging` exits last, so no output is committed until all are complete and closed.
    with ExitStack() as staging, ExitStack() as stack:
        staged_csv = staging.enter_context(csv_output.stage()) if csv_output else csv_path
        staged_sheet = staging.enter_context(sheet_output.stage()) if sheet_output else None
        writers = _open_writers(stack, predictor, staged_csv, as_json)
        load_keras()
        # TensorFlow warns of retracing when five models are each traced once.
        logging.getLogger("tensorflow").setLevel(logging.ERROR)
        # Rows on the terminal already show progress, and a bar would interleave with them.
        prints_rows = sys.stdout.isatty() and (as_json or csv_path in (None, STANDARD_OUTPUT))
        progress = None
        if not prints_rows:
            progress = stack.enter_context(track_progress("Classifying images", None))
        for prediction, pixels in predictor.predict_files(files):
            for writer in writers:
                writer.write_prediction(prediction)
            if sheet and pixels is not None:
                sheet.add_prediction(prediction, pixels)
            label_counts[prediction.label] += 1
            if progress:
                progress.advance()
        for writer in writers:
            writer.write_footer()
        summary = _format_summary(label_counts, next(iter(predictor.metadata_by_name)))
        if sheet and staged_sheet:
            sheet.save_png(staged_sheet)
    log_message(summary)
    if csv_output:
        log_message(f"Wrote {csv_path}.")
    if sheet:
        log_message(f"Wrote {sheet_path} with {sheet.describe_contents()}.")


def _open_writers(
    stack: ExitStack, predictor: Predictor, csv_path: Path | None, as_json: bool
) -> list[PredictionWriter]:
    writers: list[PredictionWriter] = []
    if csv_path == STANDARD_OUTPUT:
        writers.append(CsvWriter(sys.stdout, predictor.metadata_by_name))
    elif csv_path:
        file = stack.enter_context(csv_path.open("w", encoding="utf-8", newline=""))
        writers.append(CsvWriter(file, predictor.metadata_by_name))
    if as_json:
        writers.append(JsonWriter(sys.stdout, predictor.metadata_by_name))
    return writers or [TableWriter(sys.stdout, predictor.metadata_by_name)]


def _format_summary(label_counts: Counter[str | None], model_name: str) -> str:
    """Raise InputError if no image was readable."""
    unreadable_count = label_counts.pop(None, 0)
    if not label_counts:
        files = format_count(unreadable_count, "file")
        raise InputError(f"No image could be read ({files} tried).")
    counts = [
        f"{count:,} {label}" for label, count in label_counts.most_common(MAX_SUMMARY_CLASSES)
    ]
    if len(label_counts) > MAX_SUMMARY_CLASSES:
        counts.append("and others")
    total = format_count(label_counts.total(), "image")
    summary = f"{model_name} labelled {total}: {', '.join(counts)}."
    if unreadable_count:
        summary += f" {format_count(unreadable_count, 'file')} could not be read."
    return summary
