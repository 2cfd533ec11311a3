"""Detects which columns of a table contain the label and the split."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from results.errors import InputError
from results.formatting import format_list
from tuner.data.labels.readers import Row
from tuner.data.labels.tables import NULL_VALUES, Table, get_value
from tuner.data.names import (
    SPLITS,
    TEST,
    TRAIN,
    fold_case,
    normalize_name,
    normalize_words,
    parse_integer,
    parse_split,
    stem_name,
    tokenize_name,
)

_LABEL_HEADER = re.compile(r"\b(labels?|class|classes|classname|category|target|truth)\b|^y$")
_WEAK_LABEL_HEADER = re.compile(
    r"\b(breed|species|animal|pet|diagnosis|dx|kind|tags?)\b|^type$|^(is|has) "
)
_METADATA_HEADER = re.compile(
    r"\b(width|height|size|bytes|channels|date|time|taken|source|licen[cs]e|author|by|url|fold"
    r"|notes?|comments?|format|confidence|score|[xy] ?(min|max)|created|updated)\b"
)
_SPLIT_HEADER = re.compile(r"\b(split|subset|partition)\b|^(set|usage)$")
_BOOLEANS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}

type ValueGetter = Callable[[Row], str | None]


class LabelColumns(NamedTuple):
    indices: list[int]
    get_label: ValueGetter


@dataclass
class ColumnHints:
    """Evidence from the class directories and from the tables that were already interpreted."""

    class_stems: set[str]
    label_headers: set[str] = field(default_factory=set)
    other_headers: set[str] = field(default_factory=set)

    def add_headers(self, table: Table, label_columns: LabelColumns) -> None:
        for column in filter(table.get_header, table.get_value_columns()):
            headers = self.label_headers if column in label_columns.indices else self.other_headers
            headers.add(fold_case(table.get_header(column)))

    def is_metadata_header(self, header: str) -> bool:
        """A test table often has the training table's metadata columns, but no label column."""
        return fold_case(header) in self.other_headers - self.label_headers


def has_split_header(table: Table, column: int) -> bool:
    return bool(_SPLIT_HEADER.search(normalize_words(table.get_header(column))))


def _has_label_header(table: Table, column: int) -> bool:
    header = normalize_words(table.get_header(column))
    return bool(_LABEL_HEADER.search(header)) and not _METADATA_HEADER.search(header)


def has_any_label_header(table: Table) -> bool:
    return any(_has_label_header(table, column) for column in table.get_value_columns())


def find_split_column(table: Table) -> tuple[int | None, ValueGetter]:
    """Return the split column's index, if there is one, and a function that gets a row's split."""
    for column in table.get_value_columns():
        if get_split := _create_split_getter(table, column):
            return column, get_split
    return None, lambda row: None


def _create_split_getter(table: Table, column: int) -> ValueGetter | None:
    values, header = table.get_values(column), table.get_header(column)
    fraction = sum(bool(parse_split(value)) for value in values) / max(1, len(values))
    # In a column named `label`, many `valid` and a few `invalid` values are classes.
    min_fraction = 1 if _has_label_header(table, column) else 0.9
    if fraction >= min_fraction or (fraction > 0.5 and has_split_header(table, column)):
        return lambda row: parse_split(row.get_cell(column))
    # A Boolean column such as `is_valid`. One named `train` is a one-hot class column, unless
    # another column contains the labels.
    split = parse_split(header)
    is_bare_split_name = fold_case(header) in SPLITS and has_any_label_header(table)
    if split and (is_bare_split_name or "is" in tokenize_name(header)) and _is_boolean(values):
        splits = {True: split, False: TEST if split == TRAIN else TRAIN, None: None}
        return lambda row: splits[_get_boolean(row, column)]
    return None


def find_label_columns(
    table: Table, columns: list[int], requested: str | None, hints: ColumnHints, is_test: bool
) -> LabelColumns | None:
    """Select among `columns`. Return None if none has labels, or is the `requested` column."""
    if requested:
        name = fold_case(requested.strip())
        matching = [column for column in columns if fold_case(table.get_header(column)) == name]
        numbered = [column for column in columns if str(column + 1) == requested]
        return _merge_equivalent_columns(table, matching or numbered)
    columns = [each for each in columns if not hints.is_metadata_header(table.get_header(each))]
    distinct = {column: set(map(normalize_name, table.get_values(column))) for column in columns}
    headers = {column: normalize_words(table.get_header(column)) for column in columns}
    varying = [
        column
        for column in columns
        if len(distinct[column]) > 1 and not _METADATA_HEADER.search(headers[column])
    ]
    categorical = [
        column for column in varying if 2 * len(distinct[column]) <= len(table.get_values(column))
    ]
    for pattern in (_LABEL_HEADER, _WEAK_LABEL_HEADER):
        if matching := [column for column in varying if pattern.search(headers[column])]:
            preferred = [column for column in matching if column in categorical]
            return _merge_equivalent_columns(table, preferred or matching)
    stems = hints.class_stems
    if one_hot := _find_one_hot_columns(table, list(filter(table.get_header, columns)), stems):
        return one_hot
    with_known_classes = [
        column
        for column in varying
        if 2 * _count_known_classes(distinct[column], stems) > len(distinct[column])
    ]
    # A table may cover a single class. In a test table, a constant column is a placeholder.
    constant = [
        column
        for column in columns
        if len(distinct[column]) == 1 and _has_label_header(table, column) and not is_test
        if not stems or hints.label_headers or _count_known_classes(distinct[column], stems)
    ]
    categorical = [column for column in categorical if not has_split_header(table, column)]
    if stems:  # With known classes, one of several columns, or a numeric one, is metadata.
        categorical = [
            column for column in categorical if len(columns) == 1 and not _is_numeric(table, column)
        ]
    return _merge_equivalent_columns(table, with_known_classes or categorical or constant)


def _count_known_classes(values: set[str], class_stems: Collection[str]) -> int:
    return sum(stem_name(value) in class_stems for value in values)


def _is_numeric(table: Table, column: int) -> bool:
    return all(parse_integer(value) is not None for value in table.get_values(column))


def _merge_equivalent_columns(table: Table, columns: list[int]) -> LabelColumns | None:
    """Require `columns` to map one-to-one, like a class's number and name, and prefer the name."""
    if not columns:
        return None
    combinations = {
        tuple(normalize_name(row.get_cell(column)) for column in columns) for row in table.rows
    }
    combinations = {values for values in combinations if all(values)}
    if any(len(set(values)) < len(combinations) for values in zip(*combinations, strict=True)):
        choices = format_list(
            f"{table.get_header(column) or column + 1} "
            f"({format_list(sorted(set(table.get_values(column))), 2)})"
            for column in columns
        )
        raise InputError(
            f"{table.path} has several columns that could contain the classes: {choices}. "
            "Select one with --label-column, or ignore the file with --labels-from."
        )
    best = min(columns, key=lambda column: _is_numeric(table, column))
    return LabelColumns(columns, lambda row: get_value(row, best))


def _find_one_hot_columns(
    table: Table, columns: list[int], class_stems: Collection[str]
) -> LabelColumns | None:
    boolean_columns = [column for column in columns if _is_boolean(table.get_values(column))]

    def get_label(row: Row) -> str | None:
        names = [table.get_header(each) for each in boolean_columns if _get_boolean(row, each)]
        return names[0] if len(names) == 1 and names[0].lower() not in NULL_VALUES else None

    labels = [label for row in table.rows if (label := get_label(row))]
    has_classes = len(set(labels)) > 1 or _count_known_classes(set(labels), class_stems) > 0
    if has_classes and len(labels) > 0.7 * len(table.rows):
        return LabelColumns(boolean_columns, get_label)
    return None


def _get_boolean(row: Row, column: int) -> bool | None:
    return _BOOLEANS.get(normalize_name(row.get_cell(column)))


def _is_boolean(values: list[str]) -> bool:
    return bool(values) and all(normalize_name(value) in _BOOLEANS for value in values)
