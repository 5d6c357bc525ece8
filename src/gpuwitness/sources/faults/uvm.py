"""The tools interface of the Unified Memory driver.

The layouts are those of `uvm_ioctl.h` and `uvm_types.h` in NVIDIA's open kernel modules, 515 to 595.
The calls are the same up to 615 at least. A later driver gets the newest layout: `Tracker` notices an answer
in another place, and `plausibility` checks the entries.
"""

import ctypes
import mmap
import struct
import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

from gpuwitness.sources.system import Devices

TOOLS_DEVICE = "/dev/nvidia-uvm-tools"
OLDEST_DRIVER = 515
ENTRY_BYTES = 64
PROCESSOR_SLOTS = 33
CPU_FAULT, MIGRATION, GPU_FAULT = 1, 2, 3
DEFAULT_ENTRIES = 1 << 17

_MAKE_TRACKER, _ENABLE_EVENTS, _ENABLE_COUNTERS, _PROCESSORS, _FLUSH = 56, 58, 60, 64, 67
_EVENTS = CPU_FAULT, MIGRATION, GPU_FAULT
_COUNTERS = 2, 9, 0, 1
"""In the order of `Counts`."""
_ILLEGAL_ACTION = 0x16
_UNANSWERED = 0xFFFFFFFF
_ARGUMENT_BYTES = 64
"""Room for the longest layout. The driver copies only as much as its own has."""


class Layout(NamedTuple):
    """Offsets in the two calls that have changed. Version 1 of the entries is there in every release."""

    tracker_status: int
    tracker_version: int | None
    table_status: int
    table_version: int | None


def layout_of(major: int) -> Layout | None:
    if major < OLDEST_DRIVER:
        return None
    if major < 550:
        return Layout(48, None, 12, None)
    if major < 560:
        return Layout(48, 52, 12, None)
    return Layout(52, 48, 12, 8) if major < 565 else Layout(48, None, 8, None)


class UvmError(Exception):
    """The Unified Memory driver refused a call."""


class NotAnAddressSpace(UvmError):
    """The descriptor is not initialised yet, or is the second one that CUDA opens, which never will be."""


class Counts(NamedTuple):
    """One reading of a tracker's counters."""

    cpu_faults: int = 0
    gpu_faults: int = 0
    to_gpu_bytes: int = 0
    to_host_bytes: int = 0


class Tracker:
    """The counters of one address space and, unless `entries` is 0, its events.

    Until it is closed it keeps that address space alive, with all its GPU memory.
    """

    def __init__(self, devices: Devices, layout: Layout, fd: int, entries: int = DEFAULT_ENTRIES) -> None:
        self._devices, self._layout, self._fd, self._entries = devices, layout, fd, entries
        self._counters, self._control = _pages(1), _pages(1)
        with ExitStack() as stack:
            self._enable(stack, _ENABLE_COUNTERS, _COUNTERS, 0, 0, _address(self._counters))
            if entries:
                self._queue = _pages(entries * ENTRY_BYTES)
                buffers = _address(self._queue), entries, _address(self._control)
                self._enable(stack, _ENABLE_EVENTS, _EVENTS, *buffers)
            self.close = stack.pop_all().close

    def counts(self) -> Counts:
        counters = memoryview(self._counters).cast("Q")
        return Counts(*(counters[number] for number in _COUNTERS))

    def dropped(self) -> int:
        dropped = memoryview(self._control)[16:].cast("Q")
        return sum(dropped[kind] for kind in _EVENTS)

    def drain(self) -> bytes:
        if not self._entries:
            return b""
        indices = memoryview(self._control).cast("I")  # get ahead, get behind, put ahead, put behind
        get, put = indices[1], indices[3]
        start, end = get * ENTRY_BYTES, put * ENTRY_BYTES
        wrapped = self._queue[:end] if put < get else b""
        entries = self._queue[start : self._entries * ENTRY_BYTES if put < get else end] + wrapped
        indices[0] = indices[1] = put
        return entries

    def flush(self) -> None:
        """Makes the driver look for completed migrations, which enter the queue only when it does."""
        if self._entries:
            self._call(self._fd, _FLUSH, b"", 0)

    def gpus(self) -> Iterator[tuple[int, str]]:
        """The numbers that events give to the GPUs which the process has in use now, and their UUIDs."""
        table, layout = _pages(16 * PROCESSOR_SLOTS), self._layout
        address = struct.pack("<Q", _address(table))
        self._call(self._fd, _PROCESSORS, address, layout.table_status, layout.table_version)
        for number in range(1, PROCESSOR_SLOTS):
            if any(raw := table[16 * number : 16 * number + 16]):
                yield number, f"GPU-{uuid.UUID(bytes=raw)}"

    def _enable(self, stack: ExitStack, request: int, bits: tuple[int, ...], *buffers: int) -> None:
        tools, layout = self._devices.open(TOOLS_DEVICE), self._layout
        stack.callback(self._devices.close, tools)
        fields = struct.pack("<3Q16xII", *buffers, True, self._fd)  # on all processors
        self._call(tools, _MAKE_TRACKER, fields, layout.tracker_status, layout.tracker_version)
        self._call(tools, request, struct.pack("<Q", sum(1 << bit for bit in bits)), 8)

    def _call(
        self, fd: int, request: int, fields: bytes, status_at: int, version_at: int | None = None
    ) -> None:
        argument = bytearray(fields.ljust(_ARGUMENT_BYTES, b"\0"))
        struct.pack_into("<I", argument, status_at, _UNANSWERED)
        if version_at is not None:
            struct.pack_into("<I", argument, version_at, 1)
        self._devices.ioctl(fd, request, argument)
        (status,) = struct.unpack_from("<I", argument, status_at)
        if status == _UNANSWERED:
            raise UvmError(f"the driver answers call {request} in a layout that we do not know")
        if status:
            kind = NotAnAddressSpace if (request, status) == (_MAKE_TRACKER, _ILLEGAL_ACTION) else UvmError
            raise kind(f"the driver refused call {request} with status {status:#x}")


def _pages(size: int) -> mmap.mmap:
    return mmap.mmap(-1, -(-size // mmap.PAGESIZE) * mmap.PAGESIZE, mmap.MAP_PRIVATE)


def _address(memory: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))
