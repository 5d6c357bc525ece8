"""One self-timing kernel, through the CUDA driver library alone."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path

from gpuwitness.errors import GpuwitnessError
from gpuwitness.sources.jetson.board import Board
from gpuwitness.sources.system import Files


class Spinner:
    """Launches kernels that spin for a given time, in a new CUDA context on the first visible GPU."""

    def __init__(self) -> None:
        try:
            self._cuda = ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            raise GpuwitnessError(f"the CUDA driver library cannot be loaded: {error}") from error
        self._tick_ns = Board(Files()).tick_ns()  # 1, except on a Jetson Nano or TX1
        device, context, module = c_int(), c_void_p(), c_void_p()
        self._kernel, self._truth, self._wanted = c_void_p(), c_uint64(), c_uint64()
        self._call("cuInit", 0)
        self._call("cuDeviceGet", byref(device), 0)
        self._call("cuCtxCreate_v2", byref(context), 0, device)
        self._call("cuModuleLoadData", byref(module), Path(__file__).with_name("spin.ptx").read_bytes())
        self._call("cuModuleGetFunction", byref(self._kernel), module, b"spin")
        self._call("cuMemAlloc_v2", byref(self._truth), c_size_t(16))
        self._call("cuMemcpyHtoD_v2", self._truth, bytes(16), c_size_t(16))
        self._arguments = (c_void_p * 2)(ctypes.addressof(self._wanted), ctypes.addressof(self._truth))
        self.spin(0)  # loads the kernel now, so that the first real launch does not include loading

    def spin(self, busy_ns: int, kernels: int = 1) -> None:
        """Runs kernels of that length back to back, and waits for them."""
        self._wanted.value = round(busy_ns / self._tick_ns)
        for _ in range(kernels):
            self._call("cuLaunchKernel", self._kernel, 1, 1, 1, 1, 1, 1, 0, None, self._arguments, None)
        self._call("cuCtxSynchronize")

    def truth(self) -> tuple[int, int]:
        """How long all kernels so far really ran, and how often they were switched out."""
        counters = (c_uint64 * 2)()
        self._call("cuMemcpyDtoH_v2", counters, self._truth, c_size_t(16))
        return round(counters[0] * self._tick_ns), counters[1]

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._cuda, name)(*arguments):
            text = c_char_p()
            self._cuda.cuGetErrorString(status, byref(text))
            raise GpuwitnessError(f"{name} failed: {(text.value or b'error').decode()} ({status})")
