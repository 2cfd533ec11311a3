"""Interprets the rows of a data set's label files as labels and splits, whatever their format."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from results.errors import InputError
from results.formatting import format_count, format_list
from tuner.data.labels.columns import (
    ColumnHints,
    find_label_columns,
    find_split_column,
    has_any_label_header,
    has_split_header,
)
from tuner.data.labels.path_resolver import PathResolver
from tuner.data.labels.readers import LabelReader, find_reader, read_rows
from tuner.data.labels.tables import Table, detect_table
from tuner.data.names import (
    EVALUATION,
    TEST,
    TRAIN,
    VALIDATION,
    parse_integer,
    parse_split,
    stem_name,
)
from tuner.data.sources.image_file import ImageFile, PathParts

_IGNORED_FILE_NAME = re.compile(
    r"submi(ssion|t)|sample.?sub|prediction|readme|licen[cs]e", re.IGNORECASE
)
_TRAINING_LOG_HEADER = re.compile(r"epochs?|steps?|iter(ation)?s?|trials?", re.IGNORECASE)
_SPLIT_PRIORITY = (None, TRAIN, VALIDATION, EVALUATION, TEST)  # ascending


class _Annotation(NamedTuple):
    """What one row states about one image."""

    image_path: PathParts
    label_file: str
    line_number: int
    label: str | None
    split: str | None


@dataclass
class ParsedLabels:
    """The label files' content, by image path. A label is None if the image's rows conflict."""

    labels: dict[PathParts, str | None] = field(default_factory=dict)
    splits: dict[PathParts, str] = field(default_factory=dict)
    label_files: list[str] = field(default_factory=list)
    split_files: list[str] = field(default_factory=list)  # those with splits but no labels
    bad_rows: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add_bad_row(self, path: str, line_number: int, reason: str) -> None:
        """`reason` is a released value of `inspect --json`, so its wording must not change."""
        self.bad_rows.append({"path": path, "line": line_number, "reason": reason})


def find_label_files(files: Iterable[ImageFile]) -> dict[ImageFile, LabelReader]:
    """Return the candidate label files, each with its reader."""
    return {
        file: reader
        for file in files
        if (reader := find_reader(file)) and not _IGNORED_FILE_NAME.search(file.parts[-1].lower())
    }


def interpret_label_files(
    files: Mapping[ImageFile, LabelReader],
    resolver: PathResolver,
    label_column: str | None,
    directory_stems: Collection[str],
) -> ParsedLabels:
    """`directory_stems` are the stems of the classes that the directories name, if any."""
    return _Interpreter(resolver, label_column, directory_stems).interpret_files(files)


class _Interpreter:
    def __init__(
        self, resolver: PathResolver, label_column: str | None, directory_stems: Collection[str]
    ) -> None:
        self._resolver = resolver
        self._label_column = label_column
        self._directory_stems = directory_stems
        self._hints = ColumnHints(set(directory_stems))
        self._annotations: dict[PathParts, list[_Annotation]] = defaultdict(list)
        self._parsed = ParsedLabels()

    def interpret_files(self, files: Mapping[ImageFile, LabelReader]) -> ParsedLabels:
        tables = self._read_tables(files)
        for file in sorted(tables, key=lambda file: not has_any_label_header(tables[file])):
            self._add_table(file, tables[file])
        if self._label_column and not self._parsed.label_files:
            headers = dict.fromkeys(header for table in tables.values() for header in table.headers)
            raise InputError(
                f"No label file has a column {self._label_column} for --label-column."
                + (f" The columns are {format_list(headers, 12)}." if headers else "")
            )
        placeholder = self._find_placeholder_label()
        for path, annotations in self._annotations.items():
            if split := _select_split(*(annotation.split for annotation in annotations)):
                self._parsed.splits[path] = split
            if labelled := [each for each in annotations if each.label not in (None, placeholder)]:
                self._parsed.labels[path] = self._resolve_label(labelled)
        self._parsed.bad_rows.sort(key=lambda row: (row["path"], row["line"]))
        return self._parsed

    def _get_file_split(self, file: ImageFile) -> str | None:
        return parse_split(file.parts[-1]) or self._resolver.get_split(file)

    def _read_tables(self, files: Mapping[ImageFile, LabelReader]) -> dict[ImageFile, Table]:
        tables = {}
        for file in sorted(files, key=lambda f: _SPLIT_PRIORITY.index(self._get_file_split(f))):
            reader = files[file]
            if reader.is_generic and self._resolver.has_image(file.parts[-1].rpartition(".")[0]):
                continue  # a sidecar file, with one image's caption or bounding boxes
            rows = read_rows(file, reader)
            table = detect_table(file.relative_path, rows, self._resolver)
            if table and self._is_label_table(file, table, reader):
                tables[file] = table
            elif not reader.is_generic and not self._directory_stems:
                cause = (
                    "it contains no classes" if table else "none of its columns names the images"
                )
                cause = cause if rows else "it is empty, or not encoded as UTF-8"
                self._parsed.notes.append(f"{file.relative_path} was not used: {cause}.")
        return tables

    def _is_label_table(self, file: ImageFile, table: Table, reader: LabelReader) -> bool:
        """Exclude predictions, prose that mentions an image, and numbers that match by chance."""
        if "confidence" in table.headers and any(name.startswith("p_") for name in table.headers):
            return False  # the output of `predict --csv`
        ids = table.get_values(table.id_column)
        if reader.is_generic and 2 * sum(map(self._resolver.has_image, ids)) <= len(ids):
            return False
        if any(parse_integer(cell) is None and self._resolver.has_image(cell) for cell in ids):
            return True
        # Class numbers, and the epochs of a training log, also match 0.jpg and 1.jpg.
        if _TRAINING_LOG_HEADER.fullmatch(table.get_header(table.id_column)):
            return False
        if self._get_file_split(file):
            return True
        columns = map(table.get_values, table.get_value_columns())
        return any(len(set(values)) < len(values) for values in columns)

    def _add_table(self, file: ImageFile, table: Table) -> None:
        annotations = self._interpret_table(file, table)
        if classes := self._find_conflicting_classes(annotations):
            self._parsed.label_files.remove(table.path)
            self._parsed.notes.append(
                f"{table.path} was not used: it assigns the same images to other classes "
                f"({format_list(classes)}). To use those, select their column with --label-column."
            )
            return
        for annotation in annotations:
            self._annotations[annotation.image_path].append(annotation)
            if annotation.label:
                self._hints.class_stems.add(stem_name(annotation.label))

    def _interpret_table(self, file: ImageFile, table: Table) -> list[_Annotation]:
        parsed, resolver = self._parsed, self._resolver
        split_column, get_row_split = find_split_column(table)
        columns = [column for column in table.get_value_columns() if column != split_column]
        is_test = self._get_file_split(file) in (TEST, EVALUATION)
        label_columns = find_label_columns(table, columns, self._label_column, self._hints, is_test)
        file_name_split = parse_split(file.parts[-1])
        if label_columns:
            self._hints.add_headers(table, label_columns)
            parsed.label_files.append(table.path)
            unused_columns = [column for column in columns if column not in label_columns.indices]
            parsed.notes += _get_unused_split_column_notes(table, unused_columns)
        elif split_column is not None or file_name_split:
            parsed.split_files.append(table.path)
        else:
            parsed.notes.append(
                f"{table.path} was not used: no label column was detected. "
                "If it has one, select it with --label-column."
            )
            return []
        labels = [label_columns.get_label(row) if label_columns else None for row in table.rows]
        row_matches = [
            resolver.resolve_path(
                row.get_cell(table.id_column), file, [label or "", *map(row.get_cell, columns)]
            )
            for row, label in zip(table.rows, labels, strict=True)
        ]
        # If train and test are both numbered from 1, a row refers to the image in its own split.
        has_shared_ids = any(len(set(map(resolver.get_split, each))) > 1 for each in row_matches)
        annotations = []
        for row, label, matches in zip(table.rows, labels, row_matches, strict=True):
            row_split = get_row_split(row) or file_name_split
            if has_shared_ids:
                scope = row_split if row_split and row_split in resolver.splits else TRAIN
                matches = [each for each in matches if (resolver.get_split(each) or TRAIN) == scope]
            if reason := _find_row_error(row.get_cell(table.id_column), label, matches):
                parsed.add_bad_row(table.path, row.line_number, reason)
                continue
            if label_columns and not label and row_split in (None, TRAIN):
                reason = f"{matches[0].relative_path} is not given one class"
                parsed.add_bad_row(table.path, row.line_number, reason)
            for image in matches:
                default_split = _select_split(file_name_split, resolver.get_split(image))
                split = get_row_split(row) or default_split
                annotations.append(
                    _Annotation(image.parts, table.path, row.line_number, label, split)
                )
        return annotations

    def _find_conflicting_classes(self, annotations: Sequence[_Annotation]) -> list[str]:
        """Return a table's classes if most of its images have labels from a disjoint set."""
        pairs = [
            (new.label, old.label)
            for new in annotations
            for old in self._annotations.get(new.image_path, ())
            if new.label and old.label
        ]
        new_stems = {stem_name(label) for label, _ in pairs}
        old_stems = {stem_name(label) for _, label in pairs}
        is_disjoint = len(new_stems) > 1 and new_stems.isdisjoint(old_stems)
        if is_disjoint and 2 * len(pairs) > len(annotations):
            return sorted({label for label, _ in pairs})
        return []

    def _find_placeholder_label(self) -> str | None:
        """Return a label such as -1 that every test image has, and no other image."""
        pairs = {
            (annotation.label, annotation.split)
            for annotations in self._annotations.values()
            for annotation in annotations
            if annotation.label
        }
        test_labels = {label for label, split in pairs if split == TEST}
        other_stems = {stem_name(label) for label, split in pairs if split != TEST}
        other_stems.update(self._directory_stems)
        if len(test_labels) == 1 and stem_name(min(test_labels)) not in other_stems:
            return min(test_labels)
        return None

    def _resolve_label(self, annotations: Sequence[_Annotation]) -> str | None:
        """Return one image's label, or report its conflicting rows and return None."""
        first = annotations[0]
        stem = stem_name(str(first.label))
        conflicts = [each for each in annotations if stem_name(str(each.label)) != stem]
        for conflict in conflicts:
            location = f"line {first.line_number}"
            if conflict.label_file != first.label_file:
                location += f" of {first.label_file}"
            reason = (
                f"{'/'.join(first.image_path)} is {conflict.label} here and {first.label} on "
                f"{location}, so it is left out"
            )
            self._parsed.add_bad_row(conflict.label_file, conflict.line_number, reason)
        return None if conflicts else first.label


def _get_unused_split_column_notes(table: Table, columns: Sequence[int]) -> list[str]:
    """Numeric splits are not interpreted, because data sets number them differently."""
    return [
        f"The column {table.get_header(column)} of {table.path} was not used: it contains "
        f"{format_list(values)}. To split by it, use the values train, validation and test."
        for column in columns
        if has_split_header(table, column)
        if len(values := sorted(set(table.get_values(column)))) > 1
    ]


def _find_row_error(cell: str, label: str | None, matches: list[ImageFile]) -> str | None:
    """Return a `reason` for `ParsedLabels.add_bad_row`, or None if the row is valid."""
    if "\n" in f"{cell}{label}":
        return "a quotation mark is not closed, and hides the rows that follow"
    if not matches:
        return f"there is no photo {cell} in the data set" if cell else "it names no photo"
    if len({image.size for image in matches}) > 1:
        paths = format_list(image.relative_path for image in matches)
        return f"{cell} fits {format_count(len(matches), 'photo')}: {paths}"
    return None


def _select_split(*splits: str | None) -> str | None:
    return max(splits, key=_SPLIT_PRIORITY.index)
