"""What the library sends. `native/parts.h` has the other side."""

import ctypes
import struct
import uuid
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuwitness.evidence.activity import Activities, Operation
from gpuwitness.sources.kernels.graphs import Span

_HEADER, _COUNT, _PROGRESS = struct.Struct("=II"), struct.Struct("=Q"), struct.Struct("=q3Q")
_LONGEST_BYTES = 32 << 20
_ROW = np.dtype(
    [(name, "i8") for name in ("start_ns", "duration_ns", "bytes", "grid", "block")]
    + [(name, "u4") for name in ("device", "stream", "name", "graph", "launch")]
    + [("kind", "u2"), ("direction", "u2")]
)
_MEMSET, _KERNEL = 2, 10
_COPIES = np.array(  # by CUPTI's direction, in which an array counts as device memory
    [Operation[f"COPY_{way}"] if way else Operation.COPY for way in
     ("", "HTOD", "DTOH", "HTOD", "DTOH", "DTOD", "DTOD", "DTOD", "DTOD", "HTOH", "PTOP", "")]
)  # fmt: skip


class Kind(IntEnum):
    """The type of a message."""

    DEVICES = 1
    WORK = 2
    PROGRESS = 3
    ENDING = 4


class Progress(NamedTuple):
    """The counts are since the process began."""

    horizon_ns: int
    dropped: int = 0
    unfinished: int = 0
    uncounted: int = 0
    """How often something went wrong that may have cost records."""


class Work(NamedTuple):
    """One message of kernels, copies and memsets."""

    device: int
    """As the process numbers it."""
    rows: NDArray[np.void]
    names: tuple[str, ...]

    def activities(self, gpu: str, pid: int) -> Activities:
        rows = self.rows
        operations = _COPIES.take(rows["direction"], mode="clip").astype(np.uint8)
        operations[rows["kind"] == _KERNEL] = Operation.KERNEL
        operations[rows["kind"] == _MEMSET] = Operation.MEMSET
        columns = (rows[name].tobytes() for name in ("start_ns", "duration_ns", "name", "stream", "bytes"))
        starts, durations, indices, streams, sizes = columns
        grids, blocks = rows["grid"].tobytes(), rows["block"].tobytes()
        return Activities(
            gpu,
            pid,
            operations.tobytes(),
            starts,
            durations,
            indices,
            streams,
            sizes,
            self.names,
            grids,
            blocks,
        )

    def graph_spans(self) -> Iterable[Span]:
        """One for each run of kernels that share a launch."""
        rows = self.rows[self.rows["graph"] > 0]
        if not len(rows):
            return ()
        firsts = np.append(0, np.flatnonzero(np.diff(rows["launch"])) + 1)
        starts = np.minimum.reduceat(rows["start_ns"], firsts)
        ends = np.maximum.reduceat(rows["start_ns"] + rows["duration_ns"], firsts)
        labels = (rows[name][firsts].tolist() for name in ("launch", "graph", "stream"))
        return map(Span, *labels, starts.tolist(), ends.tolist())


def take(buffer: bytearray) -> Iterator[tuple[Kind, bytes]]:
    """Removes the messages that are whole. Like the rest here, it raises `ValueError` for nonsense."""
    while len(buffer) >= _HEADER.size:
        kind, size = _HEADER.unpack_from(buffer)
        if size > _LONGEST_BYTES:
            raise ValueError(f"a message claims {size:,} bytes")
        if len(buffer) < (end := _HEADER.size + size):
            return
        body = bytes(buffer[_HEADER.size : end])
        del buffer[:end]
        yield Kind(kind), body


def devices(body: bytes) -> list[str]:
    return [f"GPU-{uuid.UUID(bytes=body[at : at + 16])}" for at in range(0, len(body), 16)]


def progress(body: bytes) -> Progress:
    if len(body) != _PROGRESS.size:
        raise ValueError("a message has the wrong length")
    return Progress(*_PROGRESS.unpack(body))


def work(body: bytes) -> Iterator[Work]:
    """A batch for each GPU."""
    count = int.from_bytes(body[: _COUNT.size], "little")
    if _COUNT.size + count * _ROW.itemsize > len(body):
        raise ValueError("a message has the wrong length")
    rows = np.frombuffer(body, _ROW, count, _COUNT.size)
    names = tuple(map(demangle, body[_COUNT.size + rows.nbytes :].split(b"\0")[:-1]))
    for device in np.unique(rows["device"]).tolist():
        yield Work(device, rows[rows["device"] == device], names)


@lru_cache(maxsize=1 << 14)
def demangle(name: bytes) -> str:
    """It stays as it is where there is no C++ library."""
    if name.startswith(b"_Z") and (demangler := _demangler()) and (text := demangler(name, None, None, None)):
        name = ctypes.string_at(text)
        ctypes.CDLL(None).free(ctypes.c_void_p(text))
    return name.decode(errors="replace")


@cache
def _demangler() -> Callable[..., int | None] | None:
    try:
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except (OSError, AttributeError):
        return None
    function.restype = ctypes.c_void_p
    return function
