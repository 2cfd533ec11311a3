"""Compare the throughput of `predict` with its model's, and check every export format.

python benchmarks/predicting.py IMAGES --run-dir runs/default [--model NAME] [--exports]
"""

import argparse
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tuner.data.decoding import decode_image
from tuner.inference.export import export
from tuner.inference.formats import EXPORT_FORMATS
from tuner.inference.predict import CHUNK_SIZE, list_image_files
from tuner.inference.saved_model import Classifier, find_model

PREDICT_COMMAND = [Path(sysconfig.get_path("scripts"), "catdog-tune"), "predict"]
REPEAT_COUNT = 3


class ResourceUsage(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s ({self.cpu_seconds:.1f} s of CPU), {self.megabytes:.0f} MB"


def measure_process(*command: str | Path) -> ResourceUsage:
    """Use the kernel's accounting, as `measure_command` samples too rarely for a short process."""
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, wait_status, usage = os.wait4(process.pid, 0)
    if wait_status:
        sys.exit(f"Failed: {' '.join(map(str, command))}")
    seconds = time.perf_counter() - start_time
    return ResourceUsage(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def time_commands(model_path: Path, image_directory: Path, pass_count: int) -> None:
    paths = [file.path for file in list_image_files(image_directory)]
    predict = [*PREDICT_COMMAND, "--model", model_path]
    for title, command in {
        "import keras": [sys.executable, "-c", "import keras"],
        "predict on one image": [*predict, paths[0]],
    }.items():
        print(f"{title}:", min(measure_process(*command) for _ in range(REPEAT_COUNT)))
    for count in sorted({1, pass_count}):
        usage = measure_process(*predict, *[image_directory] * count, "--csv", "-")
        print(f"predict on {count * len(paths):,} images:", usage)


def measure_model_throughput(classifier: Classifier, pixels: np.ndarray) -> float:
    start_time = time.perf_counter()
    classifier.predict_probabilities(pixels)
    return len(pixels) / (time.perf_counter() - start_time)


def measure_command_throughput(model_path: Path, image_directory: Path) -> float:
    """Return images per second from the rows' arrival times, which excludes the startup."""
    command = [*PREDICT_COMMAND, image_directory, "--model", model_path, "--csv", "-"]
    environment = {**os.environ, "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment
    ) as process:
        arrival_times = [time.perf_counter() for _ in process.stdout][CHUNK_SIZE:]
    return (len(arrival_times) - 1) / (arrival_times[-1] - arrival_times[0])


def check_exports(model_path: Path, pixels: np.ndarray, expected: np.ndarray) -> None:
    batches = np.array_split(pixels, max(1, len(pixels) // 8))
    with tempfile.TemporaryDirectory() as directory:
        for name, export_format in EXPORT_FORMATS.items():
            start_time = time.perf_counter()
            result = export(name, Path(directory, f"model{export_format.suffix}"), model=model_path)
            seconds = time.perf_counter() - start_time
            predict_batch = export_format.load_model(result.path)
            actual = np.concatenate([predict_batch(batch.astype(np.float32)) for batch in batches])
            agreement = (actual.argmax(axis=1) == expected.argmax(axis=1)).mean()
            print(
                f"{name}: exported in {seconds:.0f} s; the same label for {agreement:.2%}; "
                f"largest difference {np.abs(actual - expected).max():.1e}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("images", type=Path, help="a directory of several hundred valid images")
    parser.add_argument("--run-dir", default="runs/default")
    parser.add_argument("--model", help="a name or a .keras file; default: the champion")
    parser.add_argument("--repeat", type=int, default=1, help="also pass the directory N times")
    parser.add_argument("--exports", action="store_true", help="needs the onnx and tflite extras")
    options = parser.parse_args()
    model_path, _ = find_model(options.model, options.run_dir)

    # Before the model is loaded: a child's peak memory starts from its parent's.
    time_commands(model_path, options.images, options.repeat)

    classifier = Classifier(model_path)
    size = classifier.metadata.input_size
    pixels = np.stack(
        [decode_image(file.read(), size) for file in list_image_files(options.images)]
    )
    classifier.predict_probabilities(pixels[:32])
    for _ in range(REPEAT_COUNT):  # interleaved, as a shared machine's speed drifts
        model_rate = measure_model_throughput(classifier, pixels)
        command_rate = measure_command_throughput(model_path, options.images)
        print(
            f"images per second: model alone {model_rate:.0f}, "
            f"predict {command_rate:.0f} ({command_rate / model_rate:.0%})"
        )
    if options.exports:
        check_exports(model_path, pixels, classifier.predict_probabilities(pixels))


if __name__ == "__main__":
    main()
