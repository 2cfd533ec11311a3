"""The terminal's text for each event."""

from results.formatting import format_count, format_duration, format_percent
from results.records import Notice, Score, Search, Trial
from results.reporting.notices import format_notice
from tuner.runtime import events

type StyledLine = tuple[str, str | None]


def format_event(event: object) -> list[StyledLine]:
    match event:
        case events.SessionStarted(hardware, worker_count, ray_node_count, dataset_summary):
            from tuner.cli.output.dataset_overview import format_dataset_headline
            from tuner.cli.output.hardware_text import format_workers

            return [
                (format_workers(hardware, worker_count, ray_node_count), "dim"),
                (format_dataset_headline(dataset_summary), None),
            ]
        case events.DirectoryArchived(name, path):
            return [(f"The earlier work of {name} is now in {path}.", None)]
        case events.SpaceExhausted(config_count):
            configs = format_count(config_count, "configuration")
            return [(f"The space holds only {configs}; all are tried.", None)]
        case events.TrialUpdated(search_name, trial, "best"):
            return [(f"{search_name}: best so far is {_format_trial(trial)}", None)]
        case events.TrialUpdated(search_name, trial, "failed"):
            return [(f"{search_name}: trial {trial.id} failed: {trial.failure}", "yellow")]
        case events.SearchEnded(search):
            return _format_search_end(search)
        case Notice():
            return [(format_notice(event), "yellow")]
    return []


def format_progress_detail(detail: object) -> str:
    match detail:
        case events.SearchDetail(search, extraction):
            parts = [f"{len(search.started_trials)}/{search.planned_trial_count} trials"]
            if best := search.best_trial:  # not its last epoch, which dips at a high learning rate
                scores = [epoch.validation for epoch in best.history if epoch.validation]
                parts.append(f"best {max(score.accuracy for score in scores):.1%}")
            return ", ".join(filter(None, [*parts, format_progress_detail(extraction)]))
        case events.ExtractionDetail(title, completed_count, image_count):
            return f"{title} features {completed_count:,}/{image_count:,}"
        case events.RetrainingDetail(epoch_counts):
            return ", ".join(f"{name} epoch {count}" for name, count in epoch_counts.items())
        case Score():
            return f"{detail.accuracy:.1%} on validation"
    return ""


def _format_search_end(search: Search) -> list[StyledLine]:
    assert search.best_trial
    state = "finished" if search.done else "out of time, and resumes when run again"
    trials = format_count(len(search.started_trials), "trial")
    return [
        (f"{search.name}: {state}. {trials} in {format_duration(search.seconds)}.", "bold"),
        (f"Best: {_format_trial(search.best_trial)}", None),
    ]


def _format_trial(trial: Trial) -> str:
    """The report has the best epoch's score if it retrains the trial, and else the last one's."""
    assert trial.score
    best_clause = ""
    if trial.selection_score != trial.score:
        best_clause = f", and {format_percent(trial.selection_score.accuracy)} at its best epoch"
    return (
        f"trial {trial.id}, {format_percent(trial.score.accuracy)} on validation after "
        f"{format_count(trial.epochs, 'epoch')}{best_clause} ({trial.summary})"
    )
