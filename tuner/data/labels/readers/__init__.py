"""One reader for each label file format. To add a format, add its reader to `LABEL_READERS`."""

from results.errors import InputError
from tuner.data.errors import UnreadableImageError
from tuner.data.labels.readers.base import LabelReader, Row
from tuner.data.labels.readers.delimited import CSV_READER, TEXT_READER
from tuner.data.sources import ImageFile

__all__ = ["LABEL_READERS", "LabelReader", "Row", "find_reader", "read_rows"]

MAX_LABEL_FILE_BYTES = 100_000_000
LABEL_READERS: list[LabelReader] = [CSV_READER, TEXT_READER]


def find_reader(file: ImageFile) -> LabelReader | None:
    """Return the first reader for the suffix of `file`, or None if it cannot be a label file."""
    name = file.parts[-1].lower()
    reader = next((reader for reader in LABEL_READERS if name.endswith(reader.suffixes)), None)
    if not reader or file.error or (reader.is_generic and file.size > MAX_LABEL_FILE_BYTES):
        return None
    return reader


def read_rows(file: ImageFile, reader: LabelReader) -> list[Row]:
    """Return the non-empty rows of `file`, with whitespace stripped from each cell."""
    if file.size > MAX_LABEL_FILE_BYTES:
        raise InputError(
            f"{file.path} exceeds the limit of {MAX_LABEL_FILE_BYTES // 10**6} MB for a label "
            "file. Remove the columns that are not needed, or add --labels-from folders."
        )
    try:
        return [
            Row(row.line_number, cells)
            for row in reader.parse_rows(file)
            if any(cells := [cell.strip() for cell in row.cells])
        ]
    except UnreadableImageError as error:
        raise InputError(f"{file.path} {error.reason}.") from error
