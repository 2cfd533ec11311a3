import os
from dataclasses import replace

import pynvml
import pytest
from runtime.fake_nvml import TESLA_T4, FakeGpu, install_fake_gpus

from tuner.runtime import hardware
from tuner.runtime.hardware import GB, detect_hardware, get_worker_device

A100 = FakeGpu("GPU-aa11", "NVIDIA A100-SXM4-40GB", 40960, 39936, (8, 0))
TESLA_P100 = FakeGpu("GPU-bc33", "Tesla P100", 16384, 16000, (6, 0))
GPUS = A100, TESLA_T4, TESLA_P100


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def test_detects_memory_and_half_precision_of_each_gpu(monkeypatch):
    library = install_fake_gpus(monkeypatch, *GPUS)
    gpus = detect_hardware().gpus
    assert [(gpu.id, gpu.memory_bytes // GB, gpu.half_precision) for gpu in gpus] == [
        ("GPU-aa11", 40, "bfloat16"),
        ("GPU-bb22", 15, "float16"),
        ("GPU-bc33", 16, None),
    ]
    assert gpus[0].free_bytes == 39 * GB
    assert library.reference_count == 0


@pytest.mark.parametrize(
    ("selection", "expected_gpus", "has_problem"),
    [
        ("2,1", [("2", "Tesla P100"), ("1", "Tesla T4")], False),
        (" 1, 1", [("1", "Tesla T4")], False),
        ("GPU-bb", [("GPU-bb", "Tesla T4")], False),
        ("1,7,2", [("1", "Tesla T4")], False),
        ("", [], False),
        ("-1", [], False),
        ("7", [], True),
        ("GPU-b", [], True),
    ],
)
def test_cuda_visible_devices_selects_gpus(monkeypatch, selection, expected_gpus, has_problem):
    install_fake_gpus(monkeypatch, *GPUS)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", selection)
    detected = detect_hardware()
    assert [(gpu.id, gpu.name) for gpu in detected.gpus] == expected_gpus
    assert bool(detected.gpu_problem) == has_problem


def test_inaccessible_gpu_has_no_index(monkeypatch):
    inaccessible_gpu = replace(A100, handle_status=pynvml.NVML_ERROR_NO_PERMISSION)
    install_fake_gpus(monkeypatch, inaccessible_gpu, TESLA_T4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert [gpu.name for gpu in detect_hardware().gpus] == ["Tesla T4"]


def test_mig_instance_has_its_own_memory(monkeypatch):
    instance = FakeGpu("MIG-dd44", "NVIDIA A100-SXM4-40GB MIG 2g.10gb", 10240, 9216)
    parent = replace(
        A100, mig_instances=(None, instance, None), memory_status=pynvml.NVML_ERROR_NO_PERMISSION
    )
    install_fake_gpus(monkeypatch, TESLA_T4, parent)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-dd44")
    (gpu,) = detect_hardware().gpus
    assert (gpu.id, gpu.memory_bytes, gpu.free_bytes) == ("MIG-dd44", 10 * GB, 9 * GB)
    assert gpu.half_precision == "bfloat16"


def test_gpu_without_dedicated_memory_reports_host_memory(monkeypatch):
    gpu = FakeGpu("GPU-ee55", "NVIDIA GB10", memory_status=pynvml.NVML_ERROR_NOT_SUPPORTED)
    install_fake_gpus(monkeypatch, gpu)
    detected = detect_hardware()
    assert detected.gpus[0].memory_bytes == detected.memory_bytes


def test_nvml_error_is_a_problem_only_if_a_gpu_is_installed(tmp_path, monkeypatch):
    install_fake_gpus(monkeypatch, init_status=pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
    monkeypatch.setattr(hardware, "PCI_DEVICES_DIRECTORY", tmp_path / "pci")
    assert detect_hardware().gpu_problem is None
    write_files(tmp_path, {"pci/0/vendor": "0x10de\n", "pci/0/class": "0x030200\n"})
    problem = detect_hardware().gpu_problem
    assert "Driver Not Loaded" in problem and "NVIDIA driver" in problem


@pytest.mark.parametrize(
    "files",
    [
        {
            "cgroup": "0::/job/step\n",
            "job/step/memory.max": "max\n",
            "job/step/cpu.max": "max 100000\n",
            "job/memory.max": f"{GB}\n",
            "job/cpu.max": "150000 100000\n",
        },
        {"cgroup": "0::/\n", "memory.max": f"{GB}\n", "cpu.max": "200000 100000\n"},
        {
            "cgroup": "4:memory:/docker/1f\n0::/\n",
            "memory/memory.limit_in_bytes": f"{GB}\n",
            "cpu.max": "200000 100000\n",
        },
    ],
    ids=["slurm-job", "container", "cgroup-v1"],
)
def test_cgroups_limit_cores_and_memory(tmp_path, monkeypatch, files):
    write_files(tmp_path, files)
    monkeypatch.setattr(hardware, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(hardware, "PROCESS_CGROUP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr("loky.cpu_count", lambda: 64)
    detected = detect_hardware()
    assert (detected.core_count, detected.memory_bytes) == (2, GB)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no CPU affinity on this system")
def test_cpu_affinity_limits_cores():
    allowed_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed_cores)})
    try:
        assert detect_hardware().core_count == 1
    finally:
        os.sched_setaffinity(0, allowed_cores)


@pytest.mark.parametrize(
    ("backend", "flags", "expected"),
    [
        ("tensorflow", "avx2 avx512_bf16", "bfloat16"),
        ("tensorflow", "amx_bf16 amx_tile", "bfloat16"),
        ("tensorflow", "avx2 avx512f", None),
        ("jax", "amx_bf16", None),
    ],
)
def test_cpu_bfloat16_requires_native_instructions_and_tensorflow(
    tmp_path, monkeypatch, backend, flags, expected
):
    write_files(tmp_path, {"cpuinfo": f"flags\t: fpu {flags}\n"})
    monkeypatch.setattr(hardware, "CPU_INFO_FILE", tmp_path / "cpuinfo")
    monkeypatch.setattr(hardware, "get_backend_name", lambda: backend)
    assert get_worker_device().half_precision == expected
