"""Time `inspect` against Keras's loader, also with ten times the images and at 12 megapixels.

python benchmarks/reading.py IMAGES [--scratch DIR]

IMAGES contains JPEGs in split and class directories. Each needs about 1 MB of scratch space.
"""

import argparse
import io
import json
import statistics
import sys
import tempfile
from pathlib import Path

from measurement import Measurement, measure_command
from PIL import ExifTags, Image

from tuner.data.decoding import BASE_SIZE

ORIENTATION_COUNT = 8
SCALE_FACTOR = 10
PHONE_SIZE, PHONE_IMAGE_COUNT = (4000, 3000), 24
KERAS_SCRIPT = """
import sys, time, keras
start_time = time.perf_counter()
for _ in keras.utils.image_dataset_from_directory(
    sys.argv[2], labels=None, image_size=(int(sys.argv[1]),) * 2, shuffle=False, verbose=False
):
    pass
print(time.perf_counter() - start_time)
"""


def write_variants(jpeg: bytes, path: Path, count: int) -> None:
    """Write eight distinct images by changing the EXIF orientation; more are near-duplicates."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = index % ORIENTATION_COUNT + 1
        exif[ExifTags.Base.ImageDescription] = str(index)
        tags = exif.tobytes()
        segment = b"\xff\xe1" + (len(tags) + 2).to_bytes(2) + tags
        path.with_stem(f"{path.stem}-{index}").write_bytes(jpeg[:2] + segment + jpeg[2:])


def write_phone_images(images: list[Path], directory: Path) -> None:
    """Upscale and add noise, so that the file size is typical of a phone camera."""
    noise = Image.merge("RGB", [Image.effect_noise(PHONE_SIZE, 40) for _ in range(3)])
    for image in images[:: len(images) // PHONE_IMAGE_COUNT][:PHONE_IMAGE_COUNT]:
        large = Image.open(image).convert("RGB").resize(PHONE_SIZE, Image.Resampling.BILINEAR)
        buffer = io.BytesIO()
        Image.blend(large, noise, 0.15).save(buffer, "JPEG", quality=92)
        write_variants(
            buffer.getvalue(), directory / image.parent.name / image.name, ORIENTATION_COUNT
        )


def time_inspect(title: str, directory: Path, scratch: Path, repeat_count: int) -> float:
    """Time a cold and a warm `inspect` process, and return the cold one's median seconds."""
    command = [sys.executable, "-m", "catdog_tune", "inspect", directory, "--json"]
    cold_runs, warm_runs = [], []
    for _ in range(repeat_count):
        with tempfile.TemporaryDirectory(dir=scratch) as cache:
            cold_runs.append(measure_command(command, {"CATDOG_CACHE_DIR": cache}))
            warm_runs.append(measure_command(command, {"CATDOG_CACHE_DIR": cache}))
    sizes = [file.stat().st_size for file in directory.rglob("*.jpg")]
    kilobytes = statistics.mean(sizes) / 1e3
    duplicate_count = len(json.loads(cold_runs[0].output)["duplicates"])
    print(f"{title}: {len(sizes):,} images of {kilobytes:,.0f} kB, {duplicate_count:,} duplicates")
    print(
        f"  cold cache: {format_runs(cold_runs)}\n  warm cache: {format_runs(warm_runs)}",
        flush=True,
    )
    return statistics.median(run.seconds for run in cold_runs)


def format_runs(runs: list[Measurement]) -> str:
    times = ", ".join(f"{run.seconds:.2f}" for run in runs)
    busy = statistics.median(run.machine_busy_seconds for run in runs)
    peak = max(run.peak_megabytes for run in runs)
    return f"{times} s; the machine's cores were busy for {busy:.1f} s; {peak:.0f} MB"


def time_keras(directory: Path, inspect_seconds: float, repeat_count: int) -> None:
    runs = [
        measure_command([sys.executable, "-c", KERAS_SCRIPT, BASE_SIZE, directory])
        for _ in range(repeat_count)
    ]
    process_seconds = statistics.median(run.seconds for run in runs)
    pass_seconds = statistics.median(float(run.output) for run in runs)
    process_ratio, pass_ratio = process_seconds / inspect_seconds, pass_seconds / inspect_seconds
    print(f"  Keras, whole process: {format_runs(runs)}; {process_ratio:.2f}x our time")
    print(f"  Keras, the pass alone: {pass_seconds:.2f} s; {pass_ratio:.2f}x our time", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("images", type=Path)
    parser.add_argument("--scratch", type=Path, help="default: the system's temporary directory")
    options = parser.parse_args()
    images = sorted(options.images.rglob("*.jpg"))
    with tempfile.TemporaryDirectory(dir=options.scratch) as name:
        scratch = Path(name)
        original_seconds = time_inspect("Original", options.images, scratch, repeat_count=3)
        time_keras(options.images, original_seconds, repeat_count=3)

        write_phone_images(images, scratch / "phone")
        phone_seconds = time_inspect("12 megapixels", scratch / "phone", scratch, repeat_count=1)
        time_keras(scratch / "phone", phone_seconds, repeat_count=1)

        for image in images:
            path = scratch / "many" / image.relative_to(options.images)
            write_variants(image.read_bytes(), path, SCALE_FACTOR)
        many_seconds = time_inspect("Ten times as many", scratch / "many", scratch, repeat_count=1)
        print(f"  {many_seconds / original_seconds:.1f}x the time of the original images")


if __name__ == "__main__":
    main()
