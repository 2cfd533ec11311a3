"""Detects a machine's cores, memory and NVIDIA GPUs, without a backend or a CUDA context."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import loky
import psutil
import pynvml

from tuner.runtime.backend import BACKEND_TITLES, get_backend_name

GB = 2**30
GPU_INSTALL_COMMANDS = {
    "tensorflow": "pip install 'tensorflow[and-cuda]'",
    "jax": "pip install 'jax[cuda12]'",
}
CGROUP_ROOT = Path("/sys/fs/cgroup")
PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")
CPU_INFO_FILE = Path("/proc/cpuinfo")
PCI_DEVICES_DIRECTORY = Path("/sys/bus/pci/devices")
NVIDIA_PCI_VENDOR = "0x10de"
DISPLAY_PCI_CLASS = "0x03"

HalfPrecision = Literal["bfloat16", "float16"] | None


@dataclass(frozen=True)
class Gpu:
    id: str  # the value of CUDA_VISIBLE_DEVICES that selects it
    name: str
    memory_bytes: int
    free_bytes: int
    half_precision: HalfPrecision


@dataclass(frozen=True)
class Device:
    """The device that one worker computes on."""

    kind: Literal["cpu", "gpu"]
    memory_bytes: int  # the device's memory divided by its number of workers
    half_precision: HalfPrecision  # the 16-bit dtype that is faster than float32 on it, if any


@dataclass(frozen=True)
class Hardware:
    backend: str
    core_count: int
    memory_bytes: int
    gpus: tuple[Gpu, ...] = ()  # a pool's hardware lists only those that the backend can use
    cpu_half_precision: HalfPrecision = None
    gpu_problem: str | None = None  # why an installed GPU is unused, and the fix

    @property
    def kind(self) -> Literal["cpu", "gpu"]:
        return "gpu" if self.gpus else "cpu"

    @property
    def has_half_precision(self) -> bool:
        return bool(self.gpus or self.cpu_half_precision)

    def exclude_gpu(self, gpu: Gpu, reason: str) -> Self:
        """Return a copy without `gpu`, on which the backend failed with `reason`."""
        problem = (
            f"{BACKEND_TITLES[self.backend]} cannot use the {gpu.name} ({reason}). To fix it, run "
            f"{GPU_INSTALL_COMMANDS[self.backend]} and check that the NVIDIA driver is recent."
        )
        other_gpus = tuple(other for other in self.gpus if other != gpu)
        return replace(self, gpus=other_gpus, gpu_problem=problem)


def detect_hardware() -> Hardware:
    """Return the hardware that this process may use. Workers verify the GPUs when they start."""
    backend, memory_bytes = get_backend_name(), _detect_memory_bytes()
    gpus, gpu_problem = _detect_visible_gpus(memory_bytes)
    half_precision = _detect_cpu_half_precision(backend)
    return Hardware(backend, _detect_core_count(), memory_bytes, gpus, half_precision, gpu_problem)


_worker_device: Device | None = None


def set_worker_device(device: Device) -> None:
    global _worker_device
    _worker_device = device


def get_worker_device() -> Device:
    """Return the device that the pool assigned to this worker; in any other process, the CPU."""
    return _worker_device or Device(
        "cpu", _detect_memory_bytes(), _detect_cpu_half_precision(get_backend_name())
    )


@contextmanager
def open_nvml_devices() -> Iterator[list[Any]]:
    """Initialize NVML, which creates no CUDA context, and yield each accessible GPU's handle."""
    pynvml.nvmlInit()
    try:
        handles = []
        for index in range(pynvml.nvmlDeviceGetCount()):
            # The count includes GPUs that this process may not access, which CUDA does not number.
            with suppress(pynvml.NVMLError_NoPermission):
                handles.append(pynvml.nvmlDeviceGetHandleByIndex(index))
        yield handles
    finally:
        pynvml.nvmlShutdown()


def _detect_core_count() -> int:
    # loky reads the affinity mask and a container's quota, but not a service's or a Slurm job's.
    limits = [limit.split() for limit in _read_cgroup_limits("", "cpu.max")]
    quota_counts = [math.ceil(int(quota) / int(period)) for quota, period in limits]
    return int(min([loky.cpu_count(), *quota_counts]))


def _detect_memory_bytes() -> int:
    limits = _read_cgroup_limits("", "memory.max")
    limits += _read_cgroup_limits("memory", "memory.limit_in_bytes")
    return int(min([psutil.virtual_memory().total, *map(int, limits)]))


def _read_cgroup_limits(controller: str, file_name: str) -> list[str]:
    """Return the limits of this process's cgroup and its ancestors. `controller` is "" for v2."""
    limits = []
    for line in _read_system_file(PROCESS_CGROUP_FILE).splitlines():
        _, controllers, cgroup = line.split(":", 2)
        if controllers == controller:
            cgroup_path = Path(cgroup.lstrip("/"))
            limits += [
                _read_system_file(CGROUP_ROOT / controller / directory / file_name)
                for directory in (cgroup_path, *cgroup_path.parents)
            ]
    return [limit for limit in limits if limit[:1].isdigit()]


def _read_system_file(path: Path) -> str:
    """Return the text of `path`, or "" if it is missing or unreadable."""
    with suppress(OSError):
        return path.read_text()
    return ""


def _detect_cpu_half_precision(backend: str) -> HalfPrecision:
    has_bfloat16 = re.search(r"\b(avx512_bf16|amx_bf16)\b", _read_system_file(CPU_INFO_FILE))
    uses_onednn = backend == "tensorflow" and os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"
    return "bfloat16" if has_bfloat16 and uses_onednn else None


def _detect_visible_gpus(host_memory_bytes: int) -> tuple[tuple[Gpu, ...], str | None]:
    """Return the GPUs that CUDA_VISIBLE_DEVICES selects, and `Hardware.gpu_problem`."""
    selection = os.environ.get("CUDA_VISIBLE_DEVICES")
    if selection is not None and selection.strip() in ("", "-1", "NoDevFiles"):
        return (), None
    gpus, mig_instances = [], []
    try:
        with open_nvml_devices() as handles:
            for handle in handles:
                half_precision = _query_half_precision(handle)
                gpus.append(_query_gpu(handle, half_precision, host_memory_bytes))
                if selection and "MIG-" in selection:
                    mig_instances += [
                        _query_gpu(mig_handle, half_precision, host_memory_bytes)
                        for mig_handle in _list_mig_handles(handle)
                    ]
    except pynvml.NVMLError as error:
        if not _has_nvidia_pci_device():
            return (), None
        return (), (
            f"This machine has an NVIDIA GPU, but querying it with NVML failed ({error}). Install "
            "or update the NVIDIA driver and reboot; start a container with --gpus all."
        )
    if selection is None:
        return tuple(gpus), None
    selected_gpus = _select_gpus(selection, gpus, mig_instances)
    if gpus and not selected_gpus:
        return (), (
            f"CUDA_VISIBLE_DEVICES={selection} matches none of this machine's GPUs. "
            "Unset it, or choose from those that nvidia-smi -L lists."
        )
    return selected_gpus, None


def _select_gpus(selection: str, gpus: list[Gpu], mig_instances: list[Gpu]) -> tuple[Gpu, ...]:
    """Resolve each comma-separated entry of `selection`: an index, or a unique prefix of a UUID."""
    selected_gpus = []
    for entry in dict.fromkeys(entry.strip() for entry in selection.split(",")):
        if "-" in entry:
            matches = [gpu for gpu in [*gpus, *mig_instances] if gpu.id.startswith(entry)]
        else:
            matches = [gpu for index, gpu in enumerate(gpus) if str(index) == entry]
        if len(matches) != 1:
            break  # CUDA also ignores an invalid entry and all that follow it
        selected_gpus.append(replace(matches[0], id=entry))
    return tuple(selected_gpus)


def _query_gpu(handle: Any, half_precision: HalfPrecision, host_memory_bytes: int) -> Gpu:
    total_bytes = free_bytes = host_memory_bytes
    # A GPU that uses host memory does not support this query. In MIG mode it needs privileges.
    with suppress(pynvml.NVMLError_NotSupported, pynvml.NVMLError_NoPermission):
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        total_bytes, free_bytes = memory.total, memory.free
    uuid, name = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
    return Gpu(uuid, name, total_bytes, free_bytes, half_precision)


def _query_half_precision(handle: Any) -> HalfPrecision:
    """Tensor cores compute in float16 from compute capability 7, and in bfloat16 from 8."""
    with suppress(pynvml.NVMLError):
        major_version, _ = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
        if major_version >= 7:
            return "bfloat16" if major_version >= 8 else "float16"
    return None


def _list_mig_handles(handle: Any) -> list[Any]:
    mig_handles = []
    with suppress(pynvml.NVMLError_NotSupported):
        for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
            # An index may have no instance, or one that this process may not access.
            with suppress(pynvml.NVMLError_NotFound, pynvml.NVMLError_NoPermission):
                mig_handles.append(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, index))
    return mig_handles


def _has_nvidia_pci_device() -> bool:
    return any(
        _read_system_file(device / "vendor").startswith(NVIDIA_PCI_VENDOR)
        and _read_system_file(device / "class").startswith(DISPLAY_PCI_CLASS)
        for device in PCI_DEVICES_DIRECTORY.glob("*")
    )
