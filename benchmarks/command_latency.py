"""Time the commands that train nothing, their Python functions, and the import of Keras.

    python benchmarks/command_latency.py DATA_DIRECTORY RUN_DIR

RUN_DIR is a reported run on DATA_DIRECTORY. Each time is that of a whole process with warm caches.
Times under 3 seconds are the minimum of three.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MAX_REPEATED_SECONDS = 3


def time_python(*arguments: object) -> float:
    def time_process() -> float:
        start_time = time.perf_counter()
        subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
        return time.perf_counter() - start_time

    seconds = time_process()
    if seconds < MAX_REPEATED_SECONDS:
        return min(seconds, time_process(), time_process())
    return seconds


def time_commands(data_directory: str, run_directory: str, export_path: str) -> None:
    image_path = str(next(Path(data_directory).rglob("*.jpg")))
    run_option = ["--run-dir", run_directory]
    commands_and_calls = [
        (["--help"], "__all__"),
        (["status", *run_option], f"status({run_directory!r})"),
        (["report", "--json", *run_option], f"report(run_dir={run_directory!r})"),
        (["inspect", data_directory], f"inspect({data_directory!r})"),
        (["spaces"], "space('scratch', 2)"),
        (
            ["predict", image_path, *run_option],
            f"predict({image_path!r}, {run_directory!r}).__next__()",
        ),
        (
            ["export", "--format", "keras", "--out", export_path, *run_option],
            f"export('keras', {export_path!r}, {run_directory!r})",
        ),
        (["doctor", *run_option], None),
    ]
    time_python("-m", "catdog_tune", "report", *run_option)  # brings the report up to date
    print(f"import keras: {min(time_python('-c', 'import keras') for _ in range(2)):.2f} s")
    for command, call in commands_and_calls:
        line = f"{command[0]}: {time_python('-m', 'catdog_tune', *command):.2f} s"
        if call:
            seconds = time_python("-c", f"import catdog_tune; catdog_tune.{call}")
            line += f", from Python {seconds:.2f} s"
        print(line)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory")
    parser.add_argument("run_directory")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        time_commands(options.data_directory, options.run_directory, f"{directory}/model.keras")
