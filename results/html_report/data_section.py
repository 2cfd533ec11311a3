"""The template context of the report's Data section."""

from typing import Any

from results.formatting import format_count
from results.html_report.images import encode_thumbnail
from results.storage.predictions import SampleImages

MAX_SAMPLE_COUNT = 100  # exceeded only to show one sample of every class
MAX_SAMPLES_PER_CLASS = 6


def build_data_context(data: dict[str, Any], samples: SampleImages) -> dict[str, Any]:
    """Extend `data`, the object that `inspect --json` prints, with what the template shows."""
    classes = data["classes"]
    sample_count = max(1, min(MAX_SAMPLES_PER_CLASS, MAX_SAMPLE_COUNT // len(classes)))
    rows = [
        {
            "name": name,
            "counts": [counts.get(name, 0) for counts in data["splits"].values()],
            "thumbnails": [
                encode_thumbnail(pixels)
                for pixels in samples.pixels[samples.labels == label][:sample_count]
            ],
        }
        for label, name in enumerate(classes)
    ]
    return {
        **data,
        "rows": rows,
        "problems": _group_problems(data),
        "split_sizes": [sum(counts.values()) for counts in data["splits"].values()],
        "max_class_size": max(sum(row["counts"]) for row in rows),
        "samples_per_class": max(1, *(len(row["thumbnails"]) for row in rows)),
    }


def _group_problems(data: dict[str, Any]) -> dict[str, list[tuple[str, str]]]:
    """Return (path, description) pairs under a title for each type of problem that occurs."""
    duplicates = data["duplicates"]
    problems_by_nouns = {
        ("skipped file", None): [(file["path"], file["reason"]) for file in data["skipped"]],
        ("leak between splits", "leaks between splits"): [
            _describe_duplicate(entry)
            for entry in duplicates
            if entry["split"] != entry["of_split"]
        ],
        ("duplicate within a split", "duplicates within a split"): [
            _describe_duplicate(entry)
            for entry in duplicates
            if entry["split"] == entry["of_split"]
        ],
        ("image with conflicting labels", "images with conflicting labels"): [
            (entry["path"], f"{entry['label']} here, {entry['of_label']} as {entry['of']}")
            for entry in data["conflicts"]
        ],
        ("problem in the label files", "problems in the label files"): [
            (row["path"], f"line {row['line']}: {row['reason']}") for row in data["bad_rows"]
        ],
    }
    return {
        format_count(len(problems), *nouns): problems
        for nouns, problems in problems_by_nouns.items()
        if problems
    }


def _describe_duplicate(duplicate: dict[str, Any]) -> tuple[str, str]:
    noun = "exact duplicate" if duplicate["exact"] else "near-duplicate"
    action = "excluded" if duplicate["dropped"] else "kept"
    return duplicate["path"], f"{noun} of {duplicate['of']}; {action}"
