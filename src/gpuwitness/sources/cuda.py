"""The thin layer over the CUDA driver library, for timing calls in this process."""

import ctypes
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p

from gpuwitness.errors import GpuwitnessError
from gpuwitness.units import MS

_NOT_READY, _L2_CACHE_SIZE = 600, 38


class Cuda:
    """Events and streams are their handles. A call that fails raises `GpuwitnessError`."""

    def __init__(self) -> None:
        try:
            self._library = ctypes.PyDLL("libcuda.so.1")  # it keeps the GIL, so no thread delays a timestamp
            self._blocking = ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            cause = f"the CUDA driver library cannot be loaded: {error}"
            raise GpuwitnessError(f"{cause}. Run gpuwitness doctor to see why.") from error
        self._check("cuInit", self._blocking.cuInit(0))

    @contextmanager
    def context(self) -> Iterator[None]:
        """This thread's context or, for a framework that works in other threads, the one primary context."""
        self._call("cuCtxGetCurrent", byref(current := c_void_p()))
        if current:
            yield
            return
        self._call("cuDeviceGetCount", byref(count := c_int()))
        if len(active := list(filter(self._is_active, range(count.value)))) != 1:
            found = "several GPUs have one; make one current" if active else "it launched no GPU work"
            raise GpuwitnessError(f"the function left this thread without a CUDA context: {found}")
        self._call("cuDevicePrimaryCtxRetain", byref(current), active[0])
        self._call("cuCtxPushCurrent_v2", current)
        try:
            yield
        finally:
            self._library.cuCtxPopCurrent_v2(byref(current))
            self._library.cuDevicePrimaryCtxRelease_v2(active[0])

    def gpu_uuid(self) -> str:
        self._call("cuDeviceGetUuid", raw := ctypes.create_string_buffer(16), self._device())
        return f"GPU-{uuid.UUID(bytes=raw.raw)}"

    def l2_cache_bytes(self) -> int:
        self._call("cuDeviceGetAttribute", byref(size := c_int()), _L2_CACHE_SIZE, self._device())
        return size.value

    def allocate(self, size: int) -> int:
        self._call("cuMemAlloc_v2", byref(address := c_uint64()), c_size_t(size))
        return address.value

    def free(self, address: int) -> None:
        self._blocking.cuMemFree_v2(c_uint64(address))

    def clear(self, address: int, size: int, stream: int) -> None:
        self._call("cuMemsetD32Async", c_uint64(address), 0, c_size_t(size // 4), c_void_p(stream))

    def create_event(self) -> int:
        self._call("cuEventCreate", byref(event := c_void_p()), 0)
        return event.value or 0

    def destroy_event(self, event: int) -> None:
        self._library.cuEventDestroy_v2(c_void_p(event))

    def record(self, event: int, stream: int) -> None:
        self._call("cuEventRecord", c_void_p(event), c_void_p(stream))

    def wait_for(self, event: int) -> None:
        """It polls, since a context that blocks would wake us late."""
        while (status := self._library.cuEventQuery(c_void_p(event))) == _NOT_READY:
            pass
        self._check("cuEventQuery", status)

    def elapsed_ns(self, start: int, end: int) -> int:
        self._call("cuEventElapsedTime", byref(elapsed := c_float()), c_void_p(start), c_void_p(end))
        return round(elapsed.value * MS)

    def synchronize(self) -> None:
        self._check("cuCtxSynchronize", self._blocking.cuCtxSynchronize())

    def _device(self) -> int:
        self._call("cuCtxGetDevice", byref(device := c_int()))
        return device.value

    def _is_active(self, device: int) -> bool:
        self._call("cuDevicePrimaryCtxGetState", device, byref(c_uint()), byref(is_active := c_int()))
        return bool(is_active.value)

    def _call(self, name: str, *arguments: object) -> None:
        self._check(name, getattr(self._library, name)(*arguments))

    def _check(self, name: str, status: int) -> None:
        if status:
            self._library.cuGetErrorString(status, byref(text := c_char_p()))
            raise GpuwitnessError(f"{name} failed: {(text.value or b'error').decode()} ({status})")
