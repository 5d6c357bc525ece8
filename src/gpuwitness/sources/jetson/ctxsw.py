"""nvgpu's context-switch device. The numbers and layouts are those of its uapi headers, R32 to R36."""

import mmap
import os
import struct
from contextlib import ExitStack, suppress
from enum import IntEnum
from typing import NamedTuple

from gpuwitness.sources.jetson.nodes import READ_ONLY, Nodes

TRACE_NODES = ("/dev/nvgpu/igpu0/ctxsw", "/dev/nvhost-ctxsw-gpu")
_CONTROL_NODES = ("/dev/nvgpu/igpu0/ctrl", "/dev/nvhost-ctrl-gpu")
_ENABLE, _DISABLE, _POLL, _GET_GPU_TIME = 0x4301, 0x4302, 0x4306, 0xC0104719

_ENTRY = struct.Struct("<BxHIQQ")
_HEADER = struct.Struct("<5I")  # magic, version, capacity, entry size, entries dropped
_MAGIC = 0x7000FADE
_READ_BYTES = 2048 * _ENTRY.size


class Event(IntEnum):
    """The steps of one switch, in order. The last two name the incoming context."""

    REQUESTED = 0x01
    STOPPED = 0x02
    STOPPED_IDLE = 0x0A
    PREEMPTED_GRAPHICS = 0x0B
    PREEMPTED_BLOCK = 0x0C
    PREEMPTED_INSTRUCTION = 0x0D
    SAVED = 0x03
    RESTORING = 0x04
    STARTED = 0x05
    ENGINE_RESET = 0xFE


class Entry(NamedTuple):
    """One entry of nvgpu's ring."""

    event: int
    number: int
    context: int
    pid: int
    ticks: int


class Drain(NamedTuple):
    """What one read of the ring gave."""

    entries: list[Entry]
    dropped: int
    """Lost after these entries, since a full ring refuses the newest."""


class UnknownLayout(Exception):
    """The driver is not one that we know."""


class CtxswDevice:
    """Only one process can have it open. Raises `OSError` and `UnknownLayout`."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes, self._enabled = nodes, False
        with ExitStack() as stack:
            self.path, self._trace = self._open(TRACE_NODES, READ_ONLY, stack)
            _, self._control = self._open(_CONTROL_NODES, os.O_RDWR, stack)
            self._header = stack.enter_context(nodes.map(self._trace, mmap.PAGESIZE))
            magic, version, self._capacity, size, self._dropped = _HEADER.unpack_from(self._header)
            if (magic, version, size) != (_MAGIC, 0, _ENTRY.size):
                raise UnknownLayout(f"its ring has magic {magic:#x}, version {version}, {size}-byte entries")
            self._opened = stack.pop_all()

    def ticks(self) -> int:
        """Reading the timer powers the GPU on."""
        self._nodes.ioctl(self._control, _GET_GPU_TIME, answer := bytearray(16))
        return int.from_bytes(answer[:8], "little")

    def start(self) -> None:
        """Also starts afresh, which makes the driver discard what the hardware still holds."""
        self.ticks()  # on a GPU that is powered off, enabling fails without a word
        self._stop()
        self._nodes.ioctl(self._trace, _ENABLE, bytearray())
        self._enabled = True

    def drain(self) -> Drain:
        self._nodes.ioctl(self._trace, _POLL, bytearray())
        data = bytearray()
        with suppress(BlockingIOError):
            while len(data) < self._capacity * _ENTRY.size and (
                more := self._nodes.read(self._trace, _READ_BYTES)
            ):
                data += more
        if len(data) % _ENTRY.size:
            raise UnknownLayout(f"it gave {len(data)} bytes, which is no whole number of entries")
        before, self._dropped = self._dropped, _HEADER.unpack_from(self._header)[-1]
        return Drain(list(map(Entry._make, _ENTRY.iter_unpack(data))), (self._dropped - before) % (1 << 32))

    def close(self) -> None:
        """From R35 on, closing the device while it is enabled can deadlock the driver."""
        with self._opened, suppress(OSError):
            self._stop()

    def _stop(self) -> None:
        if self._enabled:
            self._nodes.ioctl(self._trace, _DISABLE, bytearray())
            self._enabled = False

    def _open(self, paths: tuple[str, str], flags: int, stack: ExitStack) -> tuple[str, int]:
        try:
            fd = self._nodes.open(path := paths[0], flags)
        except FileNotFoundError:
            fd = self._nodes.open(path := paths[1], flags)
        stack.callback(self._nodes.close, fd)
        return path, fd
