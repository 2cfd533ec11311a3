"""Prints the progress, the best trials and the failures of each search."""

from typing import Any

from rich.console import Console
from rich.table import Table

from results.formatting import format_decimal, format_percent
from results.records import Search, Trial
from results.reporting.status import (
    format_search_progress,
    format_trial_failures,
    summarize_screening,
    summarize_trial,
)
from tuner.cli.output.tables import create_bullet_list, create_table, create_text

MAX_TRIAL_ROWS = 5


def print_status(searches: list[Search], console: Console) -> None:
    if not searches:
        console.print("No search has started. Start one with catdog-tune scratch or transfer.")
    for index, search in enumerate(searches):
        if index:
            console.print()
        state = create_text("done", "green") if search.done else create_text("unfinished", "yellow")
        progress = create_text(format_search_progress(search))
        console.print(create_text(search.name, "bold"), "-", state, "-", progress)
        if best_trials := search.rank_trials()[:MAX_TRIAL_ROWS]:
            console.print(_create_trial_table(best_trials))
        print_screening(summarize_screening([search]), console)
        if failures := format_trial_failures(search):
            console.print(create_bullet_list(failures, "red"))


def print_screening(scores: list[dict[str, Any]], console: Console) -> None:
    if len(scores) < 2:
        return
    table = create_table(
        ["Screened backbone", "Pixels", "Images", "Squared error", "Accuracy", "Selected"],
        left_aligned={"Screened backbone"},
    )
    for score in scores:
        table.add_row(
            create_text(score["backbone"]),
            str(score["input_size"]),
            str(score["image_count"]),
            format_decimal(score["loss"]),
            format_percent(score["accuracy"], 1),
            "yes" if score["is_selected"] else "",
        )
    console.print()
    console.print(table)


def _create_trial_table(trials: list[Trial]) -> Table:
    table = create_table(
        ["Trial", "Epochs", "Val. loss", "Accuracy", "Balanced", "Configuration"],
        left_aligned={"Trial", "Configuration"},
    )
    for rank, trial in enumerate(map(summarize_trial, trials), start=1):
        table.add_row(
            create_text(trial["id"]),
            str(trial["epochs"]),
            format_decimal(trial["val_loss"]),
            format_percent(trial["val_accuracy"]),
            format_percent(trial["val_balanced_accuracy"]),
            create_text(trial["summary"]),
            style="bold" if rank == 1 else None,
        )
    return table
