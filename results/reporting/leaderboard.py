"""Formats a report summary as table cells, CSV and Markdown. Uses only the standard library."""

import csv
import io
import re
from typing import Any, NamedTuple

from results.formatting import (
    escape_control_characters,
    escape_spreadsheet_cell,
    format_compact_count,
    format_decimal,
    format_duration,
    format_file_size,
    format_interval,
    format_list,
    format_milliseconds,
    format_p_value,
    format_percent,
    format_percentage_points,
)
from results.records import BALANCED_OBJECTIVE
from results.reporting.verdict import ModelSummary

BALANCED_NOTE = (
    "With --balanced every class counts equally, so probabilities overstate the rare classes. "
    "Rank, Loss and Validation are still at the class priors. --no-balanced undoes it."
)
LEGEND = [
    "Validation and Test are accuracies, with 95% intervals. Balanced accuracy and the macro "
    "averages of precision, recall, F1 and ROC AUC are on the test images.",
    "Versus champion is the difference in test accuracy, in percentage points. It is a tie if a "
    "paired test on the same images gives p of 0.05 or more.",
]
LEFT_ALIGNED_COLUMNS = {"Model", "Space", "Configuration", "Versus champion"}


class LeaderboardCell(NamedTuple):
    value: str
    detail: str = ""  # secondary text, such as a confidence interval


def get_outcome(model: ModelSummary) -> str:
    """Return the outcome of the comparison with the champion, or "champion"."""
    return str(model["versus_champion"]["outcome"]) if model["versus_champion"] else "champion"


def format_cells(model: ModelSummary) -> dict[str, LeaderboardCell]:
    """Return the cells of a model's row, by column heading."""
    test, comparison = model["test"], model["versus_champion"]
    top_5_accuracy = test.get("top_5_accuracy")  # a summary stored in format 1 lacks the key
    comparison_detail = ""
    if comparison:
        difference = format_percentage_points(comparison["difference"])
        p_value = min(comparison["p_value"], comparison["balanced_p_value"])
        comparison_detail = f"{difference}, {format_p_value(p_value)}"
    values = {
        "#": str(model["rank"]),
        "Model": model["name"],
        "Space": model["space"],
        "Configuration": model["summary"],
        "Loss": format_decimal(model["val_loss"]),
        "Validation": format_percent(model["val_accuracy"]),
        "Test": format_percent(test["accuracy"]),
        **({} if top_5_accuracy is None else {"Top-5": format_percent(top_5_accuracy)}),
        "Balanced": format_percent(test["balanced_accuracy"]),
        "Versus champion": get_outcome(model),
        "Precision": format_percent(test["precision"]),
        "Recall": format_percent(test["recall"]),
        "F1": format_percent(test["f1"]),
        "ROC AUC": format_decimal(test["roc_auc"]),
        "Parameters": format_compact_count(model["parameters"]),
        "Per image": format_milliseconds(model["seconds_per_photo"]),
        "File": format_file_size(model["file_bytes"]),
        "Training": format_duration(model["training_seconds"]),
    }
    details = {
        "Validation": format_interval(model["val_accuracy_interval"]),
        "Test": format_interval(test["accuracy_interval"]),
        "Versus champion": comparison_detail,
    }
    return {name: LeaderboardCell(value, details.get(name, "")) for name, value in values.items()}


def format_footnotes(summary: dict[str, Any]) -> list[str]:
    """Return each distinct `trained_on` sentence with its models' names, and then the legend."""
    names_by_sentence: dict[str, list[str]] = {}
    for model in summary["models"]:
        names_by_sentence.setdefault(model["trained_on"], []).append(model["name"])
    is_common = len(names_by_sentence) == 1 < len(summary["models"])
    return [
        f"{'All models' if is_common else format_list(names, len(names))}: {sentence}"
        for sentence, names in names_by_sentence.items()
    ] + _format_legend(summary)


def _format_legend(summary: dict[str, Any]) -> list[str]:
    rank_note = (
        "Rank comes from the cross-entropy on validation images alone, with each class weighted"
    )
    if summary.get("objective", BALANCED_OBJECTIVE) == BALANCED_OBJECTIVE:
        return [f"{rank_note} equally.", *LEGEND]
    balanced_notes = [BALANCED_NOTE] if summary["balanced"] else []
    return [f"{rank_note} by its prior.", *balanced_notes, *LEGEND]


def format_markdown(summary: dict[str, Any]) -> str:
    rows = [format_cells(model) for model in summary["models"]]
    headings = list(rows[0])
    table = [headings, [":--" if name in LEFT_ALIGNED_COLUMNS else "--:" for name in headings]]
    for row in rows:
        cells = [f"{value} ({detail})" if detail else value for value, detail in row.values()]
        table.append([_escape_markdown(cell) for cell in cells])
    findings = " ".join(summary["findings"])
    notes = [*summary.get("advice", []), *summary["notes"], *format_footnotes(summary)]
    lines = [
        f"**{_escape_markdown(summary['verdict'])}** {_escape_markdown(findings)}",
        "",
        *(f"| {' | '.join(row)} |" for row in table),
        "",
        *(f"- {_escape_markdown(note)}" for note in notes),
    ]
    return "\n".join(lines) + "\n"


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|$~&#]", r"\\\g<0>", escape_control_characters(text))


def format_csv(summary: dict[str, Any]) -> str:
    """Return a row for each model, with unrounded metrics. An undefined metric is empty."""
    rows = [_build_csv_row(model) for model in summary["models"]]
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return buffer.getvalue()


def _build_csv_row(model: ModelSummary) -> dict[str, Any]:
    def select_keys(source: dict[str, Any] | None, keys: str, prefix: str = "") -> dict[str, Any]:
        return {prefix + key: source[key] if source else None for key in keys.split()}

    def split_interval(name: str, interval: list[float]) -> dict[str, float]:
        return {f"{name}_low": interval[0], f"{name}_high": interval[1]}

    test, comparison = model["test"], model["versus_champion"]
    row = {
        **select_keys(model, "rank name space origin summary val_loss val_accuracy"),
        **split_interval("val_accuracy", model["val_accuracy_interval"]),
        **select_keys(model, "val_balanced_accuracy"),
        **select_keys(test, "photos accuracy", "test_"),
        **split_interval("test_accuracy", test["accuracy_interval"]),
        **select_keys(test, "balanced_accuracy precision recall f1 roc_auc", "test_"),
        "versus_champion": get_outcome(model),
        **select_keys(comparison, "difference p_value balanced_difference balanced_p_value"),
        **select_keys(model, "parameters seconds_per_photo file_bytes training_seconds"),
        **select_keys(model, "trained_on path"),
        "test_top_5_accuracy": test.get("top_5_accuracy"),
        **select_keys(model.get("versus_baseline"), "beats_baseline"),
    }
    return {
        name: escape_spreadsheet_cell(escape_control_characters(value))
        if isinstance(value, str)
        else value
        for name, value in row.items()
    }
