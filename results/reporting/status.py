"""The status of each search. Imports nothing heavy, so that `status` starts quickly."""

from collections import Counter
from typing import Any

import msgspec

from results.formatting import convert_to_strict_json, format_count, format_duration, format_list
from results.records import Search, Trial


def summarize_status(searches: list[Search]) -> dict[str, Any]:
    """Return the object that `status --json` prints."""
    return convert_to_strict_json(
        {"searches": {search.name: _summarize_search(search) for search in searches}}
    )


def _summarize_search(search: Search) -> dict[str, Any]:
    best_trial = search.best_trial
    return {
        "done": search.done,
        "best": best_trial.id if best_trial else None,
        "seconds": search.seconds,
        "settings": msgspec.to_builtins(search.settings),
        "screening": summarize_screening([search]),
        "trials": [summarize_trial(trial) for trial in search.started_trials],
    }


def summarize_screening(searches: list[Search]) -> list[dict[str, Any]]:
    return [msgspec.to_builtins(score) for search in searches for score in search.screening]


def summarize_trial(trial: Trial) -> dict[str, Any]:
    score = trial.score
    return {
        "id": trial.id,
        "config": trial.config,
        "summary": trial.summary,
        "state": trial.state,
        "epochs": trial.epochs,
        "val_accuracy": score.accuracy if score else None,
        "val_balanced_accuracy": score.balanced_accuracy if score else None,
        "val_loss": score.loss if score else None,
        "seconds": sum(epoch.seconds for epoch in trial.history),
        "failure": trial.failure,
    }


def format_search_progress(search: Search) -> str:
    """Return one line with the counts of trials and epochs, and the elapsed time."""
    state_counts = Counter(trial.state for trial in search.trials.values())
    epoch_count = sum(trial.epochs for trial in search.trials.values())
    max_trials = format_count(search.settings.max_trials, "trial")
    parts = [
        f"{len(search.started_trials):,} of {max_trials} tried",
        f"{format_count(epoch_count, 'epoch')} in {format_duration(search.seconds)}",
    ]
    for state in ("running", "failed"):
        if state_counts[state]:
            parts.append(f"{state_counts[state]} {state}")
    return ", ".join(parts)


def format_trial_failures(search: Search) -> list[str]:
    """Return a line for each distinct failure reason, with the ids of its trials."""
    ids_by_reason: dict[str, list[str]] = {}
    for trial in search.trials.values():
        if trial.failure:
            ids_by_reason.setdefault(trial.failure, []).append(trial.id)
    return [f"{format_list(ids)} failed: {reason}" for reason, ids in ids_by_reason.items()]
