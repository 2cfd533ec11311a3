"""Rich tables and text that treat every name as plain text and never truncate it."""

from collections.abc import Iterable

from rich import box
from rich.table import Table
from rich.text import Text

from results.formatting import escape_control_characters


def create_text(text: str, style: str = "") -> Text:
    return Text(escape_control_characters(text), style=style)


def create_table(headings: Iterable[str], left_aligned: Iterable[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for heading in headings:
        is_left_aligned = heading in left_aligned
        table.add_column(heading, justify="left" if is_left_aligned else "right", overflow="fold")
    return table


def create_bullet_list(items: Iterable[str], style: str = "") -> Table:
    table = Table.grid(padding=(0, 1))
    table.add_column()
    table.add_column(overflow="fold")
    for item in items:
        table.add_row("-", create_text(item), style=style)
    return table
