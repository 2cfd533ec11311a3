"""Finds a label file's header, and the column that identifies the images."""

import re
from dataclasses import dataclass

from tuner.data.labels.path_resolver import PathResolver
from tuner.data.labels.readers import Row
from tuner.data.names import normalize_words, parse_integer
from tuner.data.sources.image_file import IMAGE_SUFFIXES

NULL_VALUES = {"", "na", "n/a", "#n/a", "nan", "null", "?", "-", "unlabeled", "unlabelled"}
_ID_HEADER = re.compile(
    r"\b(id|file|filename|filepaths?|fname|name|image|img|path|photo|picture)\b"
)
_NUMBERED_HEADER = re.compile(r"(column|col|field|unnamed|v|x)\W*\d+", re.IGNORECASE)
_MAX_COLUMNS, _MAX_SAMPLED_CELLS = 2000, 500_000


@dataclass(frozen=True)
class Table:
    path: str
    headers: list[str]  # empty if the file has no header row
    rows: list[Row]
    id_column: int

    def get_header(self, column: int) -> str:
        return self.headers[column] if column < len(self.headers) else ""

    def get_values(self, column: int) -> list[str]:
        """Return the column's values, without nulls."""
        return [value for row in self.rows if (value := get_value(row, column))]

    def get_value_columns(self) -> list[int]:
        return [column for column in range(_count_columns(self.rows)) if column != self.id_column]


def get_value(row: Row, column: int) -> str | None:
    cell = row.get_cell(column)
    return None if cell.lower() in NULL_VALUES else cell


def detect_table(path: str, rows: list[Row], resolver: PathResolver) -> Table | None:
    """Return None if no column identifies images."""
    column_count = _count_columns(rows)
    sample = rows[:: 1 + column_count * len(rows) // _MAX_SAMPLED_CELLS]
    image_ids = [
        {cell for row in sample if resolver.has_image(cell := row.get_cell(column))}
        for column in range(column_count)
    ]
    max_count = max(map(len, image_ids), default=0)
    candidates = [
        _build_table(path, rows, column, resolver)
        for column, cells in enumerate(image_ids)
        if cells and 2 * len(cells) >= max_count
    ]

    def get_rank_key(table: Table) -> tuple[bool, bool, int]:
        """Prefer non-numeric ids, as row numbers also match images named 1.jpg and 2.jpg."""
        cells = image_ids[table.id_column]
        has_id_header = _is_id_header(table.get_header(table.id_column))
        return any(parse_integer(cell) is None for cell in cells), has_id_header, len(cells)

    return max(candidates, key=get_rank_key, default=None)


def _build_table(path: str, rows: list[Row], id_column: int, resolver: PathResolver) -> Table:
    """A title, the header and rows for missing images may precede the first matching row."""
    ids = [row.get_cell(id_column) for row in rows]
    first_match = next(index for index, cell in enumerate(ids) if resolver.has_image(cell))
    min_cell_count = min(2, sum(map(bool, rows[first_match].cells)))
    filled_indices = [
        index for index in range(first_match) if sum(map(bool, rows[index].cells)) >= min_cell_count
    ]
    header_indices = [index for index in filled_indices if not _resembles_image_id(ids[index])]
    if not header_indices:
        return Table(path, [], rows[min(filled_indices, default=first_match) :], id_column)
    start = ([index for index in header_indices if _is_id_header(ids[index])] or header_indices)[-1]
    headers = rows[start].cells
    return Table(path, headers, [row for row in rows[start:] if row.cells != headers], id_column)


def _is_id_header(cell: str) -> bool:
    return bool(_ID_HEADER.search(normalize_words(cell)))


def _resembles_image_id(cell: str) -> bool:
    has_number = bool(re.search(r"\d", cell)) and not _NUMBERED_HEADER.fullmatch(cell)
    return has_number or cell.lower().endswith(IMAGE_SUFFIXES)


def _count_columns(rows: list[Row]) -> int:
    return min(_MAX_COLUMNS, max((len(row.cells) for row in rows), default=0))
