"""The template context and the charts of the report's Search section."""

import math
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection

from results.html_report.charts import (
    BLUE,
    GREY,
    ORANGE,
    RED,
    Chart,
    create_axes,
    render_chart,
    set_integer_ticks,
    set_percent_ticks,
)
from results.records import Search, Trial
from results.reporting.importance import HyperparameterEffect, compute_importance
from results.reporting.status import format_search_progress, format_trial_failures

CHART_WIDTH, CHART_HEIGHT = 4.3, 2.6  # inches
MAX_STRIP_PLOTS = 6


def build_search_context(search: Search) -> dict[str, Any]:
    ranked_trials, importance = search.rank_trials(), compute_importance(search)
    ranked_ids = {trial.id for trial in ranked_trials}
    return {
        "name": search.name,
        "done": search.done,
        "progress": format_search_progress(search),
        "screening": search.screening,
        "failures": format_trial_failures(search),
        "trials": ranked_trials
        + [trial for trial in search.started_trials if trial.id not in ranked_ids],
        "charts": (
            [_plot_optimization_history(search), _plot_trial_curves(search)]
            if ranked_trials
            else []
        ),
        "importance": importance,
        "strip_plots": {
            effect.name: _build_strip_plot(effect)
            for effect in importance.effects[:MAX_STRIP_PLOTS]
        },
    }


def _plot_optimization_history(search: Search) -> Chart:
    seconds, accuracies = np.transpose(
        sorted(
            (epoch.search_seconds, epoch.validation.balanced_accuracy)
            for trial in search.trials.values()
            for epoch in trial.history
            if epoch.validation
        )
    )
    unit, times = ("Minutes", seconds / 60) if seconds[-1] >= 180 else ("Seconds", seconds)
    axes = create_axes(unit, "Balanced accuracy", CHART_WIDTH, CHART_HEIGHT)
    axes.plot(times, accuracies, ".", color=GREY, alpha=0.5, markeredgewidth=0, ms=6)
    best_accuracies = np.fmax.accumulate(accuracies)
    axes.plot(times, best_accuracies, color=BLUE, drawstyle="steps-post", clip_on=False)
    axes.set_xlim(left=0)
    axes.set_ylim(max(0, axes.get_ylim()[0]), min(1, axes.get_ylim()[1]))
    set_percent_ticks(axes.yaxis)
    caption = "On validation images. If the line still rises at the end, a longer search may help."
    return render_chart(axes, "Best so far", caption, [("best so far", BLUE), ("one epoch", GREY)])


def _plot_trial_curves(search: Search) -> Chart:
    curves = {
        trial.id: curve for trial in search.trials.values() if (curve := _get_loss_curve(trial))
    }
    losses = [loss for curve in curves.values() for _, loss in curve] or [1]
    # Losses are clipped, because a diverged trial would compress all the other curves.
    loss_limit = 2.5 * float(np.quantile(losses, 0.75)) or 1
    best_trial = search.best_trial
    axes = create_axes("Epoch", "Validation loss", CHART_WIDTH, CHART_HEIGHT)
    lines_by_entry: dict[tuple[str, str], list[Any]] = {}
    for trial_id, curve in curves.items():
        trial = search.trials[trial_id]
        if trial is best_trial:
            entry = (f"best: trial {trial_id}", BLUE)
        elif trial.state == "failed":
            entry = ("failed", RED)
        elif best_trial and trial.epochs == best_trial.epochs:
            entry = ("as many epochs", ORANGE)
        else:
            entry = ("fewer epochs", GREY)
        lines_by_entry.setdefault(entry, []).append(np.minimum(curve, [math.inf, loss_limit]))
    legend = sorted(lines_by_entry, key=lambda entry: [BLUE, ORANGE, RED, GREY].index(entry[1]))
    for name, colour in reversed(legend):
        lines = lines_by_entry[name, colour]
        alpha, width = (1, 2) if colour == BLUE else (0.6, 0.9)
        axes.add_collection(LineCollection(lines, colors=colour, alpha=alpha, linewidths=width))
        endpoints = np.transpose([line[-1] for line in lines])
        axes.plot(*endpoints, "o", color=colour, alpha=alpha, markeredgewidth=0, markersize=4.5)
    set_integer_ticks(axes.xaxis)
    caption = "A dot marks each trial's last epoch."
    if max(losses) > loss_limit:
        caption += " Much higher losses are clipped to the top edge."
    return render_chart(axes, "Every trial", caption, legend)


def _get_loss_curve(trial: Trial) -> list[tuple[int, float]]:
    return [
        (epoch.number, epoch.validation.loss)
        for epoch in trial.history
        if epoch.validation and math.isfinite(epoch.validation.loss)
    ]


def _build_strip_plot(effect: HyperparameterEffect) -> list[dict[str, Any]]:
    """Return a strip for each value. A position is the rank of a trial's loss, scaled to [0, 1]."""
    all_losses = np.unique(np.concatenate(list(effect.losses_by_value.values())))
    max_rank = max(1, len(all_losses) - 1)
    return [
        {
            "value": value,
            "positions": (np.searchsorted(all_losses, losses) / max_rank).tolist(),
            "median": float(np.median(losses)),
        }
        for value, losses in effect.losses_by_value.items()
    ]
