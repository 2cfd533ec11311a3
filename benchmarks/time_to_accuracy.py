"""Time to an accurate model: catdog-tune and its peers, on the same machine and images.

    python benchmarks/time_to_accuracy.py DATA_DIRECTORY [METHOD...] [--seeds 0 1 2] [--out DIR]

DATA_DIRECTORY contains train, validation and test, with two classes for the stock peers. Each
experiment starts with an empty cache and downloaded weights, and is timed from process start to a
scored model. A finished one is never repeated, so the benchmark can run in pieces. Prints a table
and McNemar's test of each search against its baselines, and writes time_to_accuracy.svg.
"""

import argparse
import shutil
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from experiments import Experiment, Result, fetch_default_weights
from measurement import Measurement
from time_to_accuracy_report import plot_results, print_comparisons, print_results

from results.files import read_json

PEERS_DIRECTORY = Path(__file__).parent / "peers"
STOCK_SEED = 1  # stock KerasTuner treats seed=0 as unseeded


def run_peer(experiment: Experiment, script_name: str, *arguments: object) -> Measurement:
    script = PEERS_DIRECTORY / script_name
    return experiment.run_command(
        sys.executable, script, experiment.data_directory, experiment.seed, *arguments
    )


def run_scratch_with_budget(experiment: Experiment) -> list[Measurement]:
    """The budget is a tenth of stock KerasTuner's time, less a margin; the search has a quarter."""
    stock = run_experiment(replace(experiment, method="stock-scratch", seed=STOCK_SEED))
    seconds = stock["seconds"] / 10
    return experiment.search_and_report_within(0.95 * seconds, 0.25 * seconds, "scratch")


def run_optuna(experiment: Experiment) -> list[Measurement]:
    """Search for as long as our search took, then train the best configuration with `train`."""
    seconds = run_experiment(replace(experiment, method="scratch"))["steps"][0]["seconds"]
    search = run_peer(experiment, "optuna_search.py", seconds, experiment.run_directory)
    return [search, experiment.start_run("train", search.output)]


METHODS: dict[str, Callable[[Experiment], list[Measurement]]] = {
    "stock-scratch": lambda each: [run_peer(each, "stock_scratch.py")],
    "scratch": lambda each: each.search_and_report("scratch", "--max-trials", 40),
    "scratch-budget": run_scratch_with_budget,
    "scratch-first": lambda each: [each.start_run("train", "scratch-first")],
    "optuna": run_optuna,
    "forward-pass": lambda each: [run_peer(each, "forward_pass.py")],
    "mobilenetv2": lambda each: each.search_and_report("transfer", "--backbone", "mobilenetv2"),
    "transfer": lambda each: each.search_and_report("transfer"),
    "transfer-first": lambda each: [each.start_run("train", "transfer-first")],
    "stock-transfer": lambda each: [run_peer(each, "stock_transfer.py")],
}
FIXED_SEEDS = {"stock-scratch": [STOCK_SEED], "stock-transfer": [STOCK_SEED], "forward-pass": [0]}
SINGLE_SEED_METHODS = ("optuna", "scratch-first", "transfer-first")


def run_experiment(experiment: Experiment) -> Result:
    result = experiment.load_or_run(METHODS[experiment.method])
    shutil.rmtree(experiment.cache_directory, ignore_errors=True)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data_directory", type=Path)
    parser.add_argument(
        "methods", nargs="*", choices=METHODS, metavar="METHOD", help="default: %(choices)s"
    )
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2], help="of our searches")
    parser.add_argument("--out", type=Path, default=Path("runs/time-to-accuracy"))
    options = parser.parse_args()
    fetch_default_weights()
    for method in options.methods or METHODS:
        seeds = options.seeds[:1] if method in SINGLE_SEED_METHODS else options.seeds
        for seed in FIXED_SEEDS.get(method, seeds):
            run_experiment(Experiment(options.data_directory, options.out, method, seed))
    results = [read_json(path) for path in sorted(options.out.glob("*/result.json"))]
    print_results(results)
    print_comparisons(results)
    plot_results(results, options.out / "time_to_accuracy.svg")


if __name__ == "__main__":
    main()
