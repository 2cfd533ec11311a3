"""The interface between a label file format and the interpreter."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from tuner.data.sources import ImageFile


class Row(NamedTuple):
    line_number: int  # from 1, for error messages
    cells: list[str]

    def get_cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class LabelReader:
    """Parses one format into rows of text. A format with named fields yields a header row first.

    A reader does not decide which column is the image, the label or the split. It raises
    InputError for a malformed file.
    """

    suffixes: tuple[str, ...]  # lowercase
    parse_rows: Callable[[ImageFile], Iterable[Row]]
    # Files with these suffixes often contain something else, such as prose or one image's
    # caption. Such a file is used only if most of its rows name images, and is otherwise ignored.
    is_generic: bool = False
