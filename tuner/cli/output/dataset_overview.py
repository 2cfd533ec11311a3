"""Formats a data set's summary for the terminal. rich is imported only to print the tables."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from results.formatting import format_count, format_list

if TYPE_CHECKING:
    from rich.table import Table

MAX_LISTED_CLASSES, MAX_LISTED_FILES = 50, 10

type Summary = Mapping[str, Any]  # from `Dataset.get_summary`


class _ProblemGroup(NamedTuple):
    title: str
    file_count: int
    lines: list[str]  # one for each file, or for the first few


def format_dataset_headline(summary: Summary) -> str:
    """Return two lines that describe the data set, then one line for each note."""
    split_sizes = {split: sum(counts.values()) for split, counts in summary["splits"].items()}
    total = format_count(sum(split_sizes.values()), "image")
    classes = format_list(summary["classes"], 5)
    sizes = ", ".join(f"{size:,} {split}" for split, size in split_sizes.items())
    problems = ", ".join(group.title for group in _group_problems(summary))
    return "\n".join(
        [
            f"{summary['source']}: {total} of {classes}; {summary['layout']}",
            sizes + (f"; {problems} (`catdog-tune inspect` lists them)" if problems else ""),
            *summary["notes"],
        ]
    )


def print_dataset_overview(summary: Summary, sheet_path: Path) -> None:
    from rich.console import Console

    from tuner.cli.output.tables import create_bullet_list, create_text

    console = Console(markup=False, highlight=False, emoji=False)
    for grid in (_build_property_table(summary), _build_count_table(summary)):
        console.print(grid)
        console.print()
    for group in _group_problems(summary):
        console.print(create_text(group.title, "bold yellow"))
        lines = group.lines[:MAX_LISTED_FILES]
        if omitted_count := group.file_count - len(lines):
            lines.append(f"and {omitted_count:,} more")
        for line in lines:
            console.print(create_text(f"  {line}"), soft_wrap=True)
        console.print()
    if summary["notes"]:
        console.print(create_bullet_list(summary["notes"]))
        console.print()
    console.print(create_text(f"Samples, original and augmented: {sheet_path}"), soft_wrap=True)


def _group_problems(summary: Summary) -> list[_ProblemGroup]:
    def format_duplicates(is_dropped: bool) -> list[str]:
        return [
            f"{each['path']}: {'duplicate' if each['exact'] else 'near-duplicate'} of {each['of']}"
            + ("" if each["split"] == each["of_split"] else f", a leak from {each['of_split']}")
            for each in summary["duplicates"]
            if each["dropped"] == is_dropped
        ]

    def format_entries(key: str, template: str) -> list[str]:
        return [template.format(**entry) for entry in summary[key]]

    lines_by_title = {
        ("file skipped", "files skipped"): format_entries("skipped", "{path}: {reason}"),
        ("duplicate dropped", "duplicates dropped"): format_duplicates(is_dropped=True),
        ("near-duplicate kept", "near-duplicates kept"): format_duplicates(is_dropped=False),
        ("image with conflicting labels", "images with conflicting labels"): format_entries(
            "conflicts", "{path} is {label}, and {of} is {of_label}"
        ),
        ("invalid label row", "invalid label rows"): format_entries(
            "bad_rows", "{path}, line {line}: {reason}"
        ),
    }
    groups = [
        _ProblemGroup(format_count(len(lines), *nouns), len(lines), lines)
        for nouns, lines in lines_by_title.items()
        if lines
    ]
    if count := summary["unlabelled"]:
        title = format_count(count, "image without a label", "images without a label")
        groups.append(_ProblemGroup(title, count, summary["unlabelled_examples"]))
    return groups


def _build_property_table(summary: Summary) -> Table:
    from rich.table import Table

    from tuner.cli.output.tables import create_text

    def format_counts(counts: dict[str, int]) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in counts.items())

    properties = {
        "Source": summary["source"],
        "Layout": summary["layout"],
        **{
            dimension.capitalize(): "{min:,} to {max:,} px, median {median:,}".format(**statistics)
            for dimension, statistics in summary["sizes"].items()
        },
        "Formats": format_counts(summary["formats"]),
        "Colour": format_counts(summary["modes"]),
    }
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold")
    grid.add_column(overflow="fold")
    for name, text in properties.items():
        grid.add_row(name, create_text(text))
    return grid


def _build_count_table(summary: Summary) -> Table:
    from tuner.cli.output.tables import create_table, create_text

    splits, classes = summary["splits"], summary["classes"]
    headers = [
        split.capitalize() + (" (generated)" if split in summary["made_splits"] else "")
        for split in splits
    ]
    grid = create_table(["Class", *headers, "All"], left_aligned=["Class"])

    def add_row(title: str, names: list[str], style: str = "") -> None:
        counts = [sum(split[name] for name in names) for split in splits.values()]
        grid.add_row(
            create_text(title), *(f"{count:,}" for count in (*counts, sum(counts))), style=style
        )

    for name in classes[:MAX_LISTED_CLASSES]:
        add_row(name, [name])
    if omitted := classes[MAX_LISTED_CLASSES:]:
        add_row(f"{len(omitted):,} more", omitted, "dim")
    add_row("All", classes, "bold")
    return grid
