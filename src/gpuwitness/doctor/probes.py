"""Probes that may hang or crash, each in a process of its own: `python -m gpuwitness.doctor.probes NAME`."""

import ctypes
import struct
import subprocess
import sys
from collections.abc import Callable, Iterator

from gpuwitness.sources.faults.descriptors import copy_descriptor
from gpuwitness.sources.system import Devices

_ENUMERATE_ADAPTERS, _QUERY_STATISTICS, _CLOSE_ADAPTER = 0xC0104714, 0xC3284743, 0xC0044715
_ADAPTER = struct.Struct("<I8s8x")
"""Handle and LUID."""
_MOST_ADAPTERS, _STATISTICS_BYTES, _RESULT_OFFSET = 16, 808, 24


def libcuda() -> Iterator[str]:
    """The files that a CUDA program would load. CUDA itself is not started."""
    ctypes.CDLL("libcuda.so.1")
    with open("/proc/self/maps", errors="replace") as maps:
        yield from sorted({line[line.index("/") :].strip() for line in maps if "/libcuda.so" in line})


def pidfd_getfd() -> Iterator[str]:
    """Tries to copy a child's file descriptor, as `run --faults` does with the job's."""
    command = [sys.executable, "-S", "-c", "import os; os.read(0, 1)"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as child:
        copy_descriptor(child.pid, 0)
    yield "allowed"


def adapters(devices: Devices | None = None) -> Iterator[str]:
    """A line for each adapter that Windows offers to WSL2, with its answer to a request for statistics."""
    devices = devices or Devices()
    fd = devices.open("/dev/dxg")
    entries = ctypes.create_string_buffer(_MOST_ADAPTERS * _ADAPTER.size)
    request = bytearray(struct.pack("<I4xQ", _MOST_ADAPTERS, ctypes.addressof(entries)))
    devices.ioctl(fd, _ENUMERATE_ADAPTERS, request)
    (count,) = struct.unpack_from("<I", request)
    for handle, luid in _ADAPTER.iter_unpack(entries.raw[: count * _ADAPTER.size]):
        query = bytearray(struct.pack("<I8s", 0, luid).ljust(_STATISTICS_BYTES, b"\0"))
        try:
            devices.ioctl(fd, _QUERY_STATISTICS, query)
            _, engines, resets = struct.unpack_from("<II8xI", query, _RESULT_OFFSET)
            yield f"{engines} engines and {resets} timeout resets"
        except OSError as error:
            yield f"refused ({error.strerror})"
        devices.ioctl(fd, _CLOSE_ADAPTER, bytearray(struct.pack("<I", handle)))
    devices.close(fd)


_PROBES: dict[str, Callable[[], Iterator[str]]] = {
    "libcuda": libcuda,
    "borrowing": pidfd_getfd,  # bundles store the reading under this name
    "adapters": adapters,
}

if __name__ == "__main__":
    try:
        print(*_PROBES[sys.argv[1]](), sep="\n")
    except OSError as error:
        sys.exit(str(error))
