"""The results of time_to_accuracy.py: a table, significance tests and a chart."""

from itertools import groupby
from pathlib import Path

from experiments import Result, compute_background_load, print_markdown_table
from matplotlib import rc_context
from matplotlib.figure import Figure

from results.metrics import compare_predictions
from results.storage.model_directory import ModelDirectory
from results.storage.predictions import Predictions

PEER_METHODS = ("stock-scratch", "stock-transfer", "optuna")
METHODS_LABELED_ABOVE = ("mobilenetv2", "transfer", "scratch", "scratch-first")  # avoids overlaps
BASELINES = {"scratch": ("scratch-first", "optuna"), "mobilenetv2": ("transfer-first",)}


def print_results(results: list[Result]) -> None:
    headers = ["Method", "Seed", "Seconds", "Peak MB", "Validation", "Test", "Background load"]
    rows = [
        [
            result["method"],
            result["seed"],
            f"{result['seconds']:,.0f}",
            f"{result['peak_megabytes']:,.0f}",
            *(f"{result[k]:.2%}" if result[k] else "" for k in ("val_accuracy", "test_accuracy")),
            f"{compute_background_load(result):.0%}",
        ]
        for result in results
    ]
    print_markdown_table(headers, rows)


def print_comparisons(results: list[Result]) -> None:
    """Print McNemar's test of each search's champion against its baselines of the same seed."""
    results_by_key = {(result["method"], result["seed"]): result for result in results}
    for (method, seed), result in results_by_key.items():
        for baseline in BASELINES.get(method, ()):
            if baseline_result := results_by_key.get((baseline, seed)):
                test = compare_predictions(*map(load_predictions, (result, baseline_result)))
                print(
                    f"{method} against {baseline}, seed {seed}: "
                    f"{100 * test['difference']:+.2f} points, p = {test['p_value']:.2g}"
                )


def load_predictions(result: Result) -> Predictions:
    return Predictions.load(ModelDirectory(Path(result["model_path"]).parent).predictions_path)


def plot_results(results: list[Result], path: Path) -> None:
    figure = Figure(figsize=(7.5, 3.8), layout="constrained")
    axes = figure.subplots()
    scored_results = [result for result in results if result["test_accuracy"]]
    for method, group in groupby(scored_results, key=lambda result: result["method"]):
        points = [(result["seconds"] / 60, 100 * result["test_accuracy"]) for result in group]
        color = "#777777" if method in PEER_METHODS else "#1a66cc"
        axes.scatter(*zip(*points, strict=True), color=color, zorder=3)
        offset = (0, 7 if method in METHODS_LABELED_ABOVE else -14)
        axes.annotate(
            method, points[0], offset, textcoords="offset points", ha="center", color=color
        )
    axes.set(xlabel="Minutes from process start to a scored model", ylabel="Test accuracy (%)")
    axes.margins(0.12)
    axes.set_xlim(left=-0.05 * axes.get_xlim()[1])  # leaves space for the leftmost labels
    axes.set_ylim(top=102)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "time_to_accuracy"}):
        figure.savefig(path, metadata={"Date": None})
