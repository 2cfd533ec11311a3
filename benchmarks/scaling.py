"""Time and memory of a search and its report at 5,000 and 50,000 images, or over 200 trials.

    python benchmarks/scaling.py images [--out runs/scaling] [--epochs 3] [OPTIONS FOR scratch...]
    python benchmarks/scaling.py trials [--out runs/scaling]

The images are synthetic, and are generated once in the output directory. Caches start empty.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from measurement import measure_command

from tuner.demo.synthetic_pets import draw_pets

SMALL_MODEL_OPTIONS = ["--set", "input_size=32", "--max-epochs", "3"]


def prepare_dataset(output_directory: Path, image_count: int) -> Path:
    directory = output_directory / f"pets-{image_count}"
    if not directory.exists():
        partial_directory = directory.with_suffix(".partial")
        draw_pets(partial_directory, image_count // 2)
        partial_directory.rename(directory)
    return directory


def time_commands(title: str, output_directory: Path, *commands: list[object]) -> None:
    with tempfile.TemporaryDirectory(dir=output_directory) as directory:
        for arguments in commands:
            measurement = measure_command(
                [sys.executable, "-m", "catdog_tune", *arguments, "--run-dir", f"{directory}/run"],
                {"CATDOG_CACHE_DIR": f"{directory}/cache"},
            )
            peaks = ", ".join(f"{peak:,.0f}" for peak in measurement.peak_megabytes_by_quarter)
            seconds = measurement.seconds
            print(f"{title}, {arguments[0]}: {seconds:.0f} s; peak MB by quarter: {peaks}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("dimension", choices=["images", "trials"])
    parser.add_argument("--out", type=Path, default=Path("runs/scaling"))
    parser.add_argument("--epochs", type=int, default=3, help="of the retraining")
    options, search_options = parser.parse_known_args()
    if options.dimension == "trials":
        search = ["scratch", "--data", prepare_dataset(options.out, 400), *SMALL_MODEL_OPTIONS]
        time_commands("200 trials", options.out, [*search, "--max-trials", 200])
        return
    for image_count in (5_000, 50_000):
        search = ["scratch", "--data", prepare_dataset(options.out, image_count), *search_options]
        report = ["report", "--epochs", options.epochs]
        time_commands(f"{image_count:,} images", options.out, search, report)


if __name__ == "__main__":
    main()
