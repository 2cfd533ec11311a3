"""Compare `transfer` and `report` with a linear probe on several data sets, in error and time.

    python benchmarks/transfer_suite.py DATA_DIRECTORY... --probe-command 'PYTHON SCRIPT'
        [--budgets 0.3 0.2] [--autogluon-command 'PYTHON SCRIPT'] [--out runs/transfer-suite]

Each DATA_DIRECTORY contains train, validation and test. The methods run one after another on each
data set, each with an empty CATDOG_CACHE_DIR. Weights and converted models are stored outside it.

A peer's command receives the data directory as its last argument; AutoGluon's also receives the
seconds that our default run took. Its last line of stdout must be JSON with `test_accuracy` and
`total_seconds`. Time ratios use `total_seconds` for a peer, and the wall time for catdog-tune.

OUT/DATA_SET/METHOD-SEED keeps each result, run directory and cache. A finished experiment is never
repeated, so the suite can run in pieces. Delete that directory to measure it again.
"""

import argparse
import shlex
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean

from experiments import (
    Experiment,
    Result,
    compute_background_load,
    fetch_default_weights,
    print_markdown_table,
)
from measurement import Measurement


def run_dataset(data_directory: Path, options: argparse.Namespace) -> list[Result]:
    """Return each method's result, the probe's first."""

    def run_method(method: str, run_steps: Callable[[Experiment], list[Measurement]]) -> Result:
        output_directory = options.out / data_directory.name
        experiment = Experiment(data_directory, output_directory, method, options.seed)
        return experiment.load_or_run(run_steps)

    def run_peer(method: str, command: list[str], *arguments: object) -> Result:
        return run_method(
            method, lambda each: [each.run_command(*command, data_directory, *arguments)]
        )

    def run_with_budget(fraction: float) -> Result:
        total_seconds = fraction * probe["seconds"]
        search_seconds = options.search_fraction * total_seconds
        return run_method(
            f"transfer-budget-{fraction:g}",
            lambda each: each.search_and_report_within(total_seconds, search_seconds, *search),
        )

    search = ["transfer", *options.transfer_options]
    probe = run_peer("probe", options.probe_command)
    default = run_method("transfer", lambda each: each.search_and_report(*search))
    results = [probe, default, *map(run_with_budget, options.budgets)]
    if options.autogluon_command:
        results.append(run_peer("autogluon", options.autogluon_command, round(default["seconds"])))
    return results


def compute_ratios(result: Result, probe: Result) -> tuple[float | None, float]:
    """Return the test error and the time over the probe's. The first is None if an error is 0."""
    error, probe_error = (1 - each["test_accuracy"] for each in (result, probe))
    error_ratio = error / probe_error if error and probe_error else None
    return error_ratio, result["seconds"] / probe["seconds"]


def print_results(results_by_dataset: dict[str, list[Result]]) -> None:
    rows, error_ratios, time_ratios = [], defaultdict(list), defaultdict(list)
    for dataset_name, results in results_by_dataset.items():
        for result in results:
            error_ratio, time_ratio = compute_ratios(result, results[0])
            error_ratios[result["method"]] += [error_ratio] if error_ratio else []
            time_ratios[result["method"]].append(time_ratio)
            rows.append(
                [
                    dataset_name,
                    result["method"],
                    f"{100 * result['test_accuracy']:.2f}",
                    f"{error_ratio:.2f}" if error_ratio else "",
                    f"{result['seconds']:,.0f}",
                    f"{time_ratio:.2f}",
                    f"{result['peak_megabytes']:,.0f}",
                    f"{compute_background_load(result):.0%}",
                ]
            )
    for method in list(time_ratios)[1:]:
        ratios = error_ratios[method]
        error_cell = f"{geometric_mean(ratios):.2f}" if ratios else ""
        if ratios and len(ratios) < len(results_by_dataset):
            error_cell += f" ({len(ratios)} of {len(results_by_dataset)} data sets)"
        time_cell = f"{geometric_mean(time_ratios[method]):.2f}"
        rows.append(["Geometric mean", method, "", error_cell, "", time_cell, "", ""])
    headers = ["Data set", "Method", "Test %", "Error / probe's", "Seconds", "Time / probe's"]
    print_markdown_table([*headers, "Peak MB", "Background load"], rows)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data_directories", type=Path, nargs="+", metavar="DATA_DIRECTORY")
    parser.add_argument("--probe-command", type=shlex.split, required=True, metavar="COMMAND")
    parser.add_argument("--autogluon-command", type=shlex.split, metavar="COMMAND")
    parser.add_argument(
        "--budgets",
        type=float,
        nargs="+",
        default=[],
        metavar="FRACTION",
        help="also run with time budgets of these fractions of the probe's time",
    )
    parser.add_argument(
        "--search-fraction",
        type=float,
        default=0.6,
        help="of a time budget, for the search; the report has the rest (default: %(default)s)",
    )
    parser.add_argument(
        "--transfer-options",
        type=shlex.split,
        default=[],
        metavar="OPTIONS",
        help="extra options of `transfer`, such as --transfer-options='--max-trials 4'",
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("runs/transfer-suite"))
    options = parser.parse_args()
    options.data_directories = [path.resolve() for path in options.data_directories]
    names = [path.name for path in options.data_directories]
    for path in options.data_directories:
        if not path.is_dir():
            parser.error(f"DATA_DIRECTORY {path} is not a directory")
        if names.count(path.name) > 1:
            parser.error(f"results are stored by directory name, and {path.name!r} is not unique")
    if any(fraction <= 0 for fraction in options.budgets):
        parser.error(f"--budgets must be positive, got {options.budgets}")
    if not 0 < options.search_fraction < 1:
        parser.error(f"--search-fraction must be between 0 and 1, got {options.search_fraction}")
    return options


def main() -> None:
    options = parse_options()
    fetch_default_weights()
    print_results({path.name: run_dataset(path, options) for path in options.data_directories})


if __name__ == "__main__":
    main()
