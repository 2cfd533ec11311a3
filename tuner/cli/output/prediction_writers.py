"""Writes a stream of predictions as a table, CSV, JSON or contact sheet, with bounded memory."""

import csv
import heapq
import json
from dataclasses import asdict
from pathlib import Path
from typing import IO, Protocol

from rich.cells import cell_len, set_cell_size

from results.formatting import escape_control_characters, escape_spreadsheet_cell, format_count
from tuner.cli.output.contact_sheet import draw_contact_sheet, save_sheet
from tuner.data.decoding import Pixels
from tuner.inference.predict import Prediction
from tuner.inference.saved_model import ModelMetadata

MAX_LABEL_WIDTH = 40
CONFIDENCE_WIDTH = len(" 100.0%")
MAX_SHEET_IMAGES, SHEET_COLUMN_COUNT = 48, 8


class PredictionWriter(Protocol):
    def write_prediction(self, prediction: Prediction) -> None: ...

    def write_footer(self) -> None: ...


class TableWriter:
    """Writes each row immediately: the path is last, and the class names fix the other widths."""

    def __init__(self, file: IO[str], models: dict[str, ModelMetadata]) -> None:
        self._file = file
        self._widths = {name: _compute_column_width(name, model) for name, model in models.items()}
        self._write_row([_fit_text(name, width) for name, width in self._widths.items()], "image")

    def write_prediction(self, prediction: Prediction) -> None:
        if prediction.error is not None:
            placeholders = ["-".ljust(width) for width in self._widths.values()]
            self._write_row(placeholders, f"{prediction.path} ({_format_error(prediction)})")
            return
        cells = [
            _fit_text(answer.label, self._widths[name] - CONFIDENCE_WIDTH)
            + f"{answer.confidence:.1%}".rjust(CONFIDENCE_WIDTH)
            for name, answer in prediction.answers.items()
        ]
        self._write_row(cells, prediction.path)

    def write_footer(self) -> None:
        pass

    def _write_row(self, cells: list[str], last_cell: str) -> None:
        print(*cells, escape_control_characters(last_cell), sep="   ", file=self._file, flush=True)


def _fit_text(text: str, width: int) -> str:
    """Escape `text`, and pad or truncate it to `width` terminal cells."""
    return set_cell_size(escape_control_characters(text), width)


def _compute_column_width(name: str, model: ModelMetadata) -> int:
    label_width = max(cell_len(escape_control_characters(label)) for label in model.classes)
    name_width = cell_len(escape_control_characters(name))
    return max(min(MAX_LABEL_WIDTH, label_width) + CONFIDENCE_WIDTH, name_width)


def _format_error(prediction: Prediction) -> str:
    return f"unreadable: {prediction.error}"


class CsvWriter:
    """With several models, each column is prefixed with its model's name."""

    def __init__(self, file: IO[str], models: dict[str, ModelMetadata]) -> None:
        self._models = models
        self._writer = csv.writer(file, lineterminator="\n")
        header = ["path"]
        for name, model in models.items():
            prefix = f"{name}_" if len(models) > 1 else ""
            columns = ["label", "confidence", *(f"p_{label}" for label in model.classes)]
            header += [prefix + column for column in columns]
        self._write_row(header)

    def write_prediction(self, prediction: Prediction) -> None:
        row = [prediction.path]
        for name, model in self._models.items():
            if answer := prediction.answers.get(name):
                # Nine significant digits round-trip a float32, preserving the ties in ROC AUC.
                values = [answer.confidence, *answer.probabilities.values()]
                row += [answer.label, *(f"{value:.9g}" for value in values)]
            else:
                row += [_format_error(prediction), *[""] * (1 + len(model.classes))]
        self._write_row(row)

    def write_footer(self) -> None:
        pass

    def _write_row(self, cells: list[str]) -> None:
        self._writer.writerow(
            escape_spreadsheet_cell(escape_control_characters(cell)) for cell in cells
        )


class JsonWriter:
    """Writes one JSON object incrementally, with a line for each image."""

    def __init__(self, file: IO[str], models: dict[str, ModelMetadata]) -> None:
        self._file, self._separator = file, ""
        entries = [asdict(model) | {"name": name} for name, model in models.items()]
        file.write(f'{{"models": {json.dumps(entries)},\n "predictions": [')

    def write_prediction(self, prediction: Prediction) -> None:
        leading_fields = {
            "path": prediction.path,
            "label": prediction.label,
            "confidence": prediction.confidence,
        }
        self._file.write(f"{self._separator}\n  {json.dumps(leading_fields | asdict(prediction))}")
        self._separator = ","

    def write_footer(self) -> None:
        self._file.write("\n]}\n")


class PredictionSheet:
    """A contact sheet of the MAX_SHEET_IMAGES least confident predictions."""

    def __init__(self) -> None:
        self._total_count = 0
        self._heap: list[tuple[float, int, Prediction, Pixels]] = []  # most confident first

    def add_prediction(self, prediction: Prediction, pixels: Pixels) -> None:
        self._total_count += 1
        entry = (-(prediction.confidence or 0), -self._total_count, prediction, pixels)
        heapq.heappush(self._heap, entry)
        if len(self._heap) > MAX_SHEET_IMAGES:
            heapq.heappop(self._heap)

    def get_entries(self) -> list[tuple[Prediction, Pixels]]:
        """Return the retained predictions in ascending order of confidence."""
        return [entry[2:] for entry in sorted(self._heap, reverse=True)]

    def save_png(self, path: Path) -> None:
        tiles = [(pixels, _format_caption(prediction)) for prediction, pixels in self.get_entries()]
        save_sheet(draw_contact_sheet(tiles, SHEET_COLUMN_COUNT), path)

    def describe_contents(self) -> str:
        is_complete = len(self._heap) == self._total_count
        suffix = ", least confident first" if is_complete else ": the least confident"
        return format_count(len(self._heap), "image") + suffix


def _format_caption(prediction: Prediction) -> str:
    labels = [f"{answer.label} {answer.confidence:.0%}" for answer in prediction.answers.values()]
    return f"{', '.join(labels)}\n{Path(prediction.path).name}"
