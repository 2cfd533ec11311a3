"""One method on one data set with one seed: its commands and its stored result."""

import json
import shutil
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from measurement import Measurement, measure_command

from results.files import read_json, write_json
from search_spaces.backbones import BACKBONES, fetch_weights_file

type Result = dict[str, Any]

MIN_BUDGET_SECONDS = 1


@dataclass(frozen=True)
class Experiment:
    data_directory: Path
    output_directory: Path
    method: str
    seed: int

    @property
    def directory(self) -> Path:
        return self.output_directory / f"{self.method}-{self.seed}"

    @property
    def run_directory(self) -> Path:
        return self.directory / "run"

    @property
    def cache_directory(self) -> Path:
        return self.directory / "cache"

    @property
    def result_path(self) -> Path:
        return self.directory / "result.json"

    def run_command(self, *command: object) -> Measurement:
        return measure_command(command, {"CATDOG_CACHE_DIR": str(self.cache_directory.resolve())})

    def run_cli(self, *arguments: object) -> Measurement:
        options = ["--run-dir", self.run_directory, "--json"]
        return self.run_command(sys.executable, "-m", "catdog_tune", *arguments, *options)

    def start_run(self, *arguments: object) -> Measurement:
        return self.run_cli(*arguments, "--data", self.data_directory, "--seed", self.seed)

    def search_and_report(self, *search_arguments: object) -> list[Measurement]:
        return [self.start_run(*search_arguments), self.run_cli("report")]

    def search_and_report_within(
        self, total_seconds: float, search_seconds: float, *search_arguments: object
    ) -> list[Measurement]:
        """The report's time budget is what the search leaves of `total_seconds`."""
        search = self.start_run(*search_arguments, *_format_budget(search_seconds))
        return [search, self.run_cli("report", *_format_budget(total_seconds - search.seconds))]

    def load_or_run(self, run_steps: Callable[[Experiment], list[Measurement]]) -> Result:
        """Return the stored result. If there is none, call `run_steps` with an empty cache."""
        if not self.result_path.exists():
            # An interrupted run would resume, and its time would be too low.
            shutil.rmtree(self.directory, ignore_errors=True)
            self.directory.mkdir(parents=True)
            print(f"Running {self.directory}", file=sys.stderr)
            write_json(self.result_path, self._summarize_steps(run_steps(self)))
        return read_json(self.result_path)

    def _summarize_steps(self, steps: list[Measurement]) -> Result:
        metrics = _parse_metrics(steps[-1].output)
        wall_seconds = sum(step.seconds for step in steps)
        return {
            "method": self.method,
            "seed": self.seed,
            "seconds": metrics.get("total_seconds") or wall_seconds,  # a peer may time itself
            "wall_seconds": wall_seconds,
            "peak_megabytes": max(step.peak_megabytes for step in steps),
            "val_accuracy": metrics.get("val_accuracy"),
            "test_accuracy": metrics.get("test_accuracy"),
            "model_path": metrics.get("path"),
            "steps": [asdict(step) for step in steps],
        }


def _format_budget(seconds: float) -> list[str]:
    return ["--time-budget", f"{max(MIN_BUDGET_SECONDS, seconds):.0f}s"]


def _parse_metrics(output: str) -> dict[str, Any]:
    """Return the champion of a `--json` report, or the JSON object that ends a peer's output."""
    metrics = json.loads(output[output.rfind("\n{") + 1 :])
    if "models" not in metrics:
        return metrics
    champion = metrics["models"][0]
    return {**champion, "test_accuracy": champion["test"]["accuracy"]}


def fetch_default_weights() -> None:
    """Call before the first experiment, so that no measurement includes a download."""
    for backbone in BACKBONES.values():
        fetch_weights_file(backbone)


def compute_background_load(result: Result) -> float:
    """Return the fraction of the machine's busy CPU time that other processes used."""
    busy_seconds, cpu_seconds = (
        sum(step[key] for step in result["steps"])
        for key in ("machine_busy_seconds", "cpu_seconds")
    )
    return max(0, 1 - cpu_seconds / busy_seconds) if busy_seconds else 0


def print_markdown_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for cells in (headers, ["---"] * len(headers), *rows):
        print("|", " | ".join(map(str, cells)), "|")
