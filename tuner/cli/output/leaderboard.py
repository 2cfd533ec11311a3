"""Prints a report summary as a leaderboard."""

from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from results.reporting.leaderboard import (
    LEFT_ALIGNED_COLUMNS,
    LeaderboardCell,
    format_cells,
    format_footnotes,
)
from results.reporting.verdict import ModelSummary
from tuner.cli.output.status import print_screening
from tuner.cli.output.tables import create_bullet_list, create_table, create_text

COMPARISON_COLUMNS = ["#", "Model", "Loss", "Validation", "Test", "Balanced", "Versus champion"]
METRIC_COLUMNS = ["Top-5", "Precision", "Recall", "F1", "ROC AUC"]
COST_COLUMNS = ["Per image", "File"]
CONFIG_COLUMNS = ["Model", "Space", "Configuration", "Parameters", "Training"]
WRAPPED_COLUMNS = {"Model", "Space", "Configuration"}  # a number is never wrapped
OUTCOME_STYLES = {"champion": "green", "tie": "cyan", "better": "yellow", "mixed": "yellow"}
MIN_WIDE_LAYOUT_WIDTH = 145  # fits all of a model's metrics on one line
TOP_5_COLUMN_WIDTH = 9


def print_leaderboard(summary: dict[str, Any], console: Console) -> None:
    has_top_5 = "Top-5" in format_cells(summary["models"][0])
    is_wide = console.width >= MIN_WIDE_LAYOUT_WIDTH + has_top_5 * TOP_5_COLUMN_WIDTH
    if is_wide:
        layout = [COMPARISON_COLUMNS + METRIC_COLUMNS, CONFIG_COLUMNS + COST_COLUMNS]
    else:
        layout = [COMPARISON_COLUMNS, ["Model", *METRIC_COLUMNS, *COST_COLUMNS], CONFIG_COLUMNS]
    console.print(create_text(summary["verdict"], "bold"))
    console.print(create_text(" ".join(summary["findings"])))
    if advice := summary.get("advice"):  # a summary stored in format 1 lacks the key
        console.print()
        console.print(create_text("What would help", "bold"))
        console.print(create_bullet_list(advice))
    for headings in layout:
        console.print()
        console.print(_create_model_table(summary["models"], headings, is_wide))
    print_screening(summary.get("screening", []), console)
    console.print()
    console.print(create_bullet_list(summary["notes"]))
    console.print(create_bullet_list(format_footnotes(summary), "dim"))


def _create_model_table(models: list[ModelSummary], headings: list[str], is_wide: bool) -> Table:
    headings = [heading for heading in headings if heading in format_cells(models[0])]
    table = create_table(headings, LEFT_ALIGNED_COLUMNS)
    for column in table.columns:
        column.no_wrap = column.header not in WRAPPED_COLUMNS
    for model in models:
        cells = format_cells(model)
        row = [_render_cell(heading, cells[heading], is_wide) for heading in headings]
        table.add_row(*row, style="bold" if model["rank"] == 1 else None)
    return table


def _render_cell(heading: str, cell: LeaderboardCell, is_wide: bool) -> Text:
    style = OUTCOME_STYLES.get(cell.value, "") if heading == "Versus champion" else ""
    text = create_text(cell.value, style)
    if cell.detail:
        text.append(f" ({cell.detail})" if is_wide else f"\n{cell.detail}", "dim")
    return text
