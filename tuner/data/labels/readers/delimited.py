"""Reads delimited text, detecting its encoding and its delimiter."""

import csv
import io
from collections.abc import Iterator
from itertools import islice

from results.errors import InputError
from tuner.data.labels.readers.base import LabelReader, Row
from tuner.data.sources import ImageFile

_DELIMITERS = "\t;|,"  # The first wins a tie, as commas also occur in numbers and sentences.
_SAMPLE_LINE_COUNT = 500
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def _parse_rows(file: ImageFile) -> Iterator[Row]:
    from charset_normalizer import from_bytes

    # Minimal sampling: with the default heuristics, a UTF-8 table is often misdetected.
    matches = from_bytes(file.read(), steps=1, chunk_size=1, cp_isolation=_ENCODINGS)
    text = str(matches.best() or "")
    delimiter = _detect_delimiter(text)
    reader = csv.reader(io.StringIO(text, None), delimiter=delimiter, skipinitialspace=True)
    line_number = 1
    try:
        for cells in reader:
            yield Row(line_number, cells)
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{file.path} cannot be parsed from line {line_number}: {error}. "
            "Check that line for an unclosed quotation mark."
        ) from error


def _detect_delimiter(text: str) -> str:
    # csv.Sniffer fails on title rows and on rows of unequal length.
    lines = list(islice(filter(str.strip, io.StringIO(text, None)), _SAMPLE_LINE_COUNT))
    best = max(_DELIMITERS, key=lambda delimiter: sum(delimiter in line for line in lines))
    if 2 * sum(best in line for line in lines) > len(lines):
        return best
    return " " if 2 * sum(" " in line.strip() for line in lines) > len(lines) else best


CSV_READER = LabelReader((".csv", ".tsv"), _parse_rows)
TEXT_READER = LabelReader((".txt",), _parse_rows, is_generic=True)
