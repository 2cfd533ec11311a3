"""One-line descriptions of the hardware and the workers."""

from collections import Counter

from results.formatting import format_count
from tuner.runtime.backend import BACKEND_TITLES
from tuner.runtime.hardware import GB, Hardware


def format_hardware(hardware: Hardware) -> str:
    gpu_counts = Counter(f"{gpu.name} ({gpu.memory_bytes / GB:.0f} GB)" for gpu in hardware.gpus)
    parts = [
        *(f"{count} × {gpu_model}" for gpu_model, count in gpu_counts.items()),
        format_count(hardware.core_count, "CPU core"),
        f"{hardware.memory_bytes / GB:.0f} GB of memory",
    ]
    return f"{BACKEND_TITLES[hardware.backend]} on {', '.join(parts)}"


def format_workers(hardware: Hardware, worker_count: int, ray_node_count: int | None) -> str:
    text = f"{format_hardware(hardware)}: {format_count(worker_count, 'worker')}"
    if ray_node_count is not None:
        text += f" on {format_count(ray_node_count, 'Ray node')}"
    return text
