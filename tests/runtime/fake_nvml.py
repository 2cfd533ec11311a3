"""A stand-in for libnvidia-ml. The real `pynvml` bindings call it, and no GPU is needed."""

import ctypes
from dataclasses import dataclass

import pynvml

MB = 2**20


@dataclass(frozen=True)
class FakeGpu:
    uuid: str
    name: str
    total_mb: int = 0
    free_mb: int = 0
    compute_capability: tuple[int, int] = (8, 0)
    mig_instances: tuple = ()  # a FakeGpu or None for each index
    memory_status: int = pynvml.NVML_SUCCESS
    handle_status: int = pynvml.NVML_SUCCESS


TESLA_T4 = FakeGpu("GPU-bb22", "Tesla T4", 15360, 15000, (7, 5))


class FakeNvmlLibrary:
    """Each method is a C function: it fills its `byref` arguments, and returns a status code."""

    def __init__(self, gpus, init_status=pynvml.NVML_SUCCESS):
        self._gpus, self._init_status = gpus, init_status
        self._gpus_by_address = {}
        self.reference_count = 0

    def install(self, set_attribute=setattr):
        set_attribute(pynvml, "nvmlLib", self)
        set_attribute(pynvml, "_nvmlGetFunctionPointer_cache", {})

    def _write_handle(self, gpu, output):
        self._gpus_by_address[id(gpu)] = gpu
        ctypes.cast(output, ctypes.POINTER(ctypes.c_void_p))[0] = id(gpu)
        return gpu.handle_status

    def _get_gpu(self, handle):
        assert self.reference_count, "NVML is not initialized"
        return self._gpus_by_address[ctypes.cast(handle, ctypes.c_void_p).value]

    def nvmlInitWithFlags(self, flags):
        self.reference_count += self._init_status == pynvml.NVML_SUCCESS
        return self._init_status

    def nvmlShutdown(self):
        self.reference_count -= 1
        return pynvml.NVML_SUCCESS

    def nvmlDeviceGetCount_v2(self, output):
        output._obj.value = len(self._gpus)
        return pynvml.NVML_SUCCESS

    def nvmlDeviceGetHandleByIndex_v2(self, index, output):
        return self._write_handle(self._gpus[index.value], output)

    def nvmlDeviceGetUUID(self, handle, buffer, size):
        buffer.value = self._get_gpu(handle).uuid.encode()
        return pynvml.NVML_SUCCESS

    def nvmlDeviceGetName(self, handle, buffer, size):
        buffer.value = self._get_gpu(handle).name.encode()
        return pynvml.NVML_SUCCESS

    def nvmlDeviceGetMemoryInfo(self, handle, output):
        gpu = self._get_gpu(handle)
        output._obj.total, output._obj.free = gpu.total_mb * MB, gpu.free_mb * MB
        return gpu.memory_status

    def nvmlDeviceGetCudaComputeCapability(self, handle, major, minor):
        major._obj.value, minor._obj.value = self._get_gpu(handle).compute_capability
        return pynvml.NVML_SUCCESS

    def nvmlDeviceGetMaxMigDeviceCount(self, handle, output):
        output._obj.value = len(self._get_gpu(handle).mig_instances)
        return pynvml.NVML_SUCCESS

    def nvmlDeviceGetMigDeviceHandleByIndex(self, handle, index, output):
        instance = self._get_gpu(handle).mig_instances[index.value]
        return self._write_handle(instance, output) if instance else pynvml.NVML_ERROR_NOT_FOUND


def install_fake_gpus(monkeypatch, *gpus, **options):
    """Make `gpus` visible to this process until the test ends, and return the library."""
    library = FakeNvmlLibrary(gpus, **options)
    library.install(monkeypatch.setattr)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return library
