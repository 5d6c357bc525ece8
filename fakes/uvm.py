"""A stand-in for the Unified Memory driver, for tests with real processes.

An address space is a file named `uvm-*`. Its process initialises it by writing one blank entry, and then
appends the entries that the driver would have made. A tracker keeps the file open, as a real one does.
"""

import ctypes
import errno
import gzip
import json
import os
import re
import struct
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fakes import paths
from gpuwitness.sources.system import Devices, Files

UUID = "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f"
ENTRY = 64
_ILLEGAL_ACTION, _INVALID_ARGUMENT = 0x16, 0x1F
_LAYOUTS = {
    # first release: the size, status and version of the tracker's call, then of the table's. From `offsetof`.
    (0, 0): ((56, 48, None), (16, 12, None)),
    (550, 40, 53): ((64, 48, 52), (24, 12, None)),
    (560, 0): ((56, 52, 48), (16, 12, 8)),
    (565, 0): ((56, 48, None), (16, 8, None)),
}


def recording():
    """A real one: the CPU writes 16 MiB, a kernel changes it, and the CPU reads it."""
    path = paths.DATA / "linux" / "unified-memory-16mib.json.gz"
    recorded = json.loads(gzip.decompress(path.read_bytes()))
    return bytes.fromhex(recorded["events"]), recorded["counters"]


def as_of_now(entries):
    """With the CPU's times moved, so that the last event has just happened."""
    words = np.frombuffer(entries, "<i8").reshape(-1, 8).copy()
    kinds, is_time = words[:, 0] & 0xFF, np.zeros(words.shape, bool)
    is_time[(kinds == 1) | (kinds == 3), 2] = is_time[kinds == 2, 3:5] = True
    words[is_time] += time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW) - words[is_time].max()
    return words.tobytes()


def without_range_groups(entries):
    """Synthetic: what migrations would be if the field at 40 went with the range groups, in 610."""
    words = np.frombuffer(entries, "<i8").reshape(-1, 8).copy()
    moves = words[:, 0] & 0xFF == 2
    words[moves, 5:7], words[moves, 7] = words[moves, 6:], 0
    return words.tobytes()


def _at(address, kind, count):
    return np.frombuffer((ctypes.c_char * (np.dtype(kind).itemsize * count)).from_address(address), kind)


@dataclass
class _Tracker:
    space: int
    queue: int
    entries: int
    control: int
    read_bytes: int
    enabled: int = 0

    def deliver(self):
        data = os.pread(
            self.space, (os.fstat(self.space).st_size - self.read_bytes) & -ENTRY, self.read_bytes
        )
        self.read_bytes += len(data)
        rows = np.frombuffer(data, np.uint8).reshape(-1, ENTRY)
        (self._enqueue if self.entries else self._count)(rows)

    def _count(self, rows):
        sizes, moved = rows.view("<u8")[:, 2], rows[:, 0] == 2
        to_gpu, to_host = (sizes[moved & (rows[:, at] == 0)].sum() for at in (2, 3))
        amounts = {0: to_gpu, 1: to_host, 2: (rows[:, 0] == 1).sum(), 9: (rows[:, 0] == 3).sum()}
        for counter, amount in amounts.items():
            _at(self.control, "<u8", 10)[counter] += np.uint64(amount if self.enabled >> counter & 1 else 0)

    def _enqueue(self, rows):
        rows = rows[(self.enabled >> rows[:, 0].astype(np.int64) & 1) == 1]
        indices = _at(self.control, "<u4", 4)
        get, put = int(indices[1]), int(indices[3])
        room = (get - put - 1) % self.entries
        kept, dropped = rows[:room], np.bincount(rows[room:, 0], minlength=64).astype("<u8")
        queue = _at(self.queue, np.uint8, self.entries * ENTRY).reshape(-1, ENTRY)
        queue[(put + np.arange(len(kept))) % self.entries] = kept
        _at(self.control + 16, "<u8", 64)[:] += dropped
        indices[2:] = (put + len(kept)) % self.entries


class StandInUvm(Devices):
    def __init__(self, version="580.178.04", pumps=True, idle=None):
        """`idle` is a request, 58 or 60, that succeeds and enables nothing."""
        self._idle = idle
        release = tuple(map(int, version.split(".")))
        self._tracker_call, self._table_call = _LAYOUTS[max(first for first in _LAYOUTS if first <= release)]
        self._numbers = iter(range(1 << 20, 1 << 30))
        self._lock = threading.Lock()
        self.trackers = {}
        if pumps:
            threading.Thread(target=self._pump, daemon=True).start()

    def open(self, path, flags=os.O_RDWR):
        assert path == "/dev/nvidia-uvm-tools"
        return next(self._numbers)

    def close(self, fd):
        with self._lock:
            if tracker := self.trackers.pop(fd, None):
                os.close(tracker.space)

    def ioctl(self, fd, request, argument):
        if request == 56:
            self._answer(argument, self._tracker_call, lambda: self._make_tracker(fd, argument))
        elif request == 64:
            self._answer(argument, self._table_call, lambda: self._fill_table(argument))
        elif request == (58 if fd in self.trackers and self.trackers[fd].entries else 60):
            self.trackers[fd].enabled = 0 if request == self._idle else struct.unpack_from("<Q", argument)[0]
            struct.pack_into("<I", argument, 8, 0)
        elif request == 67:
            self.deliver()
            struct.pack_into("<I", argument, 0, 0)
        else:
            raise OSError(errno.EINVAL, "Invalid argument")

    def deliver(self):
        with self._lock:
            for tracker in self.trackers.values():
                if tracker.enabled:
                    tracker.deliver()

    def _pump(self):
        while True:
            time.sleep(0.002)
            self.deliver()

    def _answer(self, argument, layout, act):
        size, status_at, version_at = layout
        assert len(argument) >= size
        is_valid = version_at is None or struct.unpack_from("<I", argument, version_at) == (1,)
        struct.pack_into("<I", argument, status_at, act() if is_valid else _INVALID_ARGUMENT)

    def _make_tracker(self, fd, argument):
        queue, entries, control, everywhere, space = struct.unpack_from("<3Q16xII", argument)
        if not everywhere or entries & (entries - 1):
            return _INVALID_ARGUMENT
        if not (size := os.fstat(space).st_size):
            return _ILLEGAL_ACTION
        with self._lock:
            self.trackers[fd] = _Tracker(os.dup(space), queue, entries, control, size)
        Path(os.readlink(f"/proc/self/fd/{space}") + (".queued" if entries else ".counted")).touch()
        return 0

    def _fill_table(self, argument):
        _at(struct.unpack_from("<Q", argument)[0], np.uint8, 33 * 16)[16:32] = range(16)
        return 0


class StandInUvmFiles(Files):
    """The real `/proc`, in which our files pass for the device."""

    def __init__(self, version="580.178.04", is_coherent=False):
        self._version = version
        self._folders = {
            "/proc/driver/nvidia/gpus": ["0009:01:00.0"],
            "/proc/driver/nvidia/gpus/0009:01:00.0": ["information", *["numa_status"] * is_coherent],
        }

    def listdir(self, path):
        return self._folders.get(path) or super().listdir(path)

    def read(self, path):
        if path == "/proc/driver/nvidia/version":
            return self._version.encode()
        return re.sub(rb"/\S*/uvm-\w+$", b"/dev/nvidia-uvm", super().read(path), flags=re.MULTILINE)

    def readlink(self, path):
        return re.sub(r"/.*/uvm-\w+$", "/dev/nvidia-uvm", super().readlink(path))
