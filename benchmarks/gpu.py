"""Time both searches on this machine's GPU against stock KerasTuner, and record GPU usage.

    python benchmarks/gpu.py DATA_DIRECTORY [--out runs/gpu-benchmark] [--seed 0] [--no-stock]

DATA_DIRECTORY contains train, validation and test. Caches start cold; weights are fetched first.
Writes results.json, gpu-use.csv and gpu-use.png, and prints each target with its measurement.
"""

import argparse
import csv
import json
import math
import os
import shlex
import subprocess
import sys
import sysconfig
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import pynvml
from matplotlib.figure import Figure

from results.storage.run_directory import RunDirectory
from search_spaces.backbones import BACKBONES, fetch_weights_file
from tuner.runtime.hardware import detect_hardware, open_nvml_devices

COMMAND = Path(sysconfig.get_path("scripts"), "catdog-tune")
STOCK_SCRIPT = Path(__file__).parent / "peers" / "stock_scratch.py"
SAMPLE_INTERVAL_SECONDS = 0.5
SEARCH_OPTIONS = {
    "scratch": ["--max-trials", "40"],
    "transfer": ["--backbone", "mobilenetv2"],
}
TARGETS = {
    "scratch": (0.96, 300),
    "transfer": (0.99, 120),
}  # test accuracy, and seconds with report
TARGET_SPEEDUP = 10


class GpuSample(NamedTuple):
    stage: str
    seconds: float
    gpu_index: int
    utilization_percent: float
    memory_mb: float


def query_gpu_usage(handle: Any) -> tuple[float, float]:
    """Return the utilization in percent and the used memory in MB; NaN where NVML has no value."""
    utilization_percent = memory_mb = math.nan
    with suppress(pynvml.NVMLError):
        utilization_percent = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu
    with suppress(pynvml.NVMLError):  # version 2 excludes the memory that the driver reserves
        memory_mb = pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2).used // 2**20
    return utilization_percent, memory_mb


@contextmanager
def record_gpu_usage(stage: str, samples: list[GpuSample]) -> Iterator[None]:
    start_time, stop_event = time.perf_counter(), threading.Event()

    def collect_samples() -> None:
        with open_nvml_devices() as handles:
            while not stop_event.wait(SAMPLE_INTERVAL_SECONDS):
                seconds = round(time.perf_counter() - start_time, 2)
                for index, handle in enumerate(handles):
                    samples.append(GpuSample(stage, seconds, index, *query_gpu_usage(handle)))

    thread = threading.Thread(target=collect_samples)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def run_json_command(*command: object, **variables: str) -> Any:
    command_arguments = [str(argument) for argument in command]
    process = subprocess.run(
        command_arguments, env=os.environ | variables, stdout=subprocess.PIPE, text=True
    )
    if process.returncode:
        sys.exit(f"{process.stdout}\nFailed: {shlex.join(command_arguments)}")
    return json.loads(process.stdout[process.stdout.rfind("\n{") + 1 :])


def benchmark_search(space: str, arguments: argparse.Namespace) -> dict[str, float]:
    def run_command(*command_arguments: object) -> Any:
        run_directory = arguments.out / space
        cache_directory = str(run_directory / "cache")
        return run_json_command(
            COMMAND,
            *command_arguments,
            "--run-dir",
            run_directory,
            "--json",
            CATDOG_CACHE_DIR=cache_directory,
        )

    options = [*SEARCH_OPTIONS[space], *shlex.split(getattr(arguments, space))]
    start_time = time.perf_counter()
    run_command(space, "--data", arguments.data_directory, "--seed", arguments.seed, *options)
    search_seconds = time.perf_counter() - start_time
    best_model = run_command("report")["models"][0]
    seconds = time.perf_counter() - start_time
    image_count = count_trained_images(arguments.out / space, arguments.data_directory)
    return {
        "test_accuracy": best_model["test"]["accuracy"],
        "seconds": seconds,
        "search_seconds": search_seconds,
        "train_images_per_second": image_count / search_seconds,
    }


def count_trained_images(run_directory: Path, data_directory: Path) -> int:
    """Return the sum over all epochs. An epoch of an expensive configuration has fewer images."""
    from tuner.search.planning import read_space_source
    from tuner.training.costs import compute_epoch_size

    (log,) = RunDirectory(run_directory).read_search_logs()
    search, space = log.search, read_space_source(log).load_space()
    splits = run_json_command(COMMAND, "inspect", data_directory, "--json")["splits"]
    image_count = min(sum(splits["train"].values()), search.settings.max_image_count)
    return sum(
        trial.epochs * compute_epoch_size(image_count, trial.macs, space)
        for trial in search.trials.values()
    )


def plot_samples(samples: list[GpuSample], path: Path) -> None:
    stages = list(dict.fromkeys(stage for stage, *_ in samples))
    figure = Figure(figsize=(5 * len(stages), 5), layout="constrained")
    grid = figure.subplots(2, len(stages), sharex="col", sharey="row", squeeze=False)
    for stage, (utilization_axes, memory_axes) in zip(stages, grid.T, strict=True):
        for gpu_index in sorted({sample.gpu_index for sample in samples}):
            rows = [row for row in samples if (row.stage, row.gpu_index) == (stage, gpu_index)]
            seconds = [row.seconds for row in rows]
            utilizations = [row.utilization_percent for row in rows]
            utilization_axes.plot(seconds, utilizations, label=f"GPU {gpu_index}")
            memory_axes.plot(seconds, [row.memory_mb / 1024 for row in rows])
        utilization_axes.set(title=stage, ylabel="Utilization (%)", ylim=(0, 102))
        memory_axes.set(xlabel="Seconds", ylabel="Memory (GB)")
    grid[0, 0].legend()
    figure.savefig(path)


def print_results(results: dict[str, Any]) -> None:
    print(results["devices"])
    for space, (accuracy, seconds) in TARGETS.items():
        measured = results[space]
        is_met = measured["test_accuracy"] >= accuracy and measured["seconds"] <= seconds
        print(
            f"{space}: {measured['test_accuracy']:.2%} in {measured['seconds']:.0f} s, "
            f"GPU utilization {measured['mean_utilization_percent']:.0f}% "
            f"(target: {accuracy:.0%} in {seconds} s, {'met' if is_met else 'missed'})"
        )
    if "stock" in results:
        speed, stock_speed = (
            results[name]["train_images_per_second"] for name in ("scratch", "stock")
        )
        speedup = speed / stock_speed
        print(
            f"training: {speed:,.0f} images/s, {speedup:.1f} times stock's {stock_speed:,.0f} "
            f"(target: {TARGET_SPEEDUP}, {'met' if speedup >= TARGET_SPEEDUP else 'missed'})"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/gpu-benchmark"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-stock", action="store_true", help="skip the stock search")
    for space in SEARCH_OPTIONS:
        parser.add_argument(f"--{space}", default="", metavar="OPTIONS", help="extra CLI options")
    arguments = parser.parse_args()
    if arguments.out.exists():
        sys.exit(f"{arguments.out} exists, and its runs would resume. Pass another --out.")

    checks = run_json_command(COMMAND, "doctor", "--json", "--run-dir", arguments.out)["checks"]
    results: dict[str, Any] = {
        "devices": next(c["detail"] for c in checks if c["name"] == "devices")
    }
    if not detect_hardware().gpus:
        sys.exit(f"This benchmark needs an NVIDIA GPU, and found {results['devices']}")
    fetch_weights_file(BACKBONES["mobilenetv2"])
    arguments.out.mkdir(parents=True)

    samples: list[GpuSample] = []
    for stage in [*SEARCH_OPTIONS, *([] if arguments.no_stock else ["stock"])]:
        with record_gpu_usage(stage, samples):
            if stage == "stock":
                results[stage] = run_json_command(
                    sys.executable, STOCK_SCRIPT, arguments.data_directory, arguments.seed
                )
            else:
                results[stage] = benchmark_search(stage, arguments)
        results[stage]["mean_utilization_percent"] = mean(
            row.utilization_percent for row in samples if row.stage == stage
        )
        (arguments.out / "results.json").write_text(json.dumps(results, indent=2))
        with (arguments.out / "gpu-use.csv").open("w", newline="") as file:
            csv.writer(file).writerows([GpuSample._fields, *samples])
        plot_samples(samples, arguments.out / "gpu-use.png")
    print_results(results)


if __name__ == "__main__":
    main()
