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

from gpuwitness.evidence.activity import Activities, Operation, RangeMarks
from gpuwitness.sources.kernels.graphs import Span
from gpuwitness.units import FOREVER

_HEADER, _COUNT, _PROGRESS = struct.Struct("=II"), struct.Struct("=Q"), struct.Struct("=q4Q")
_LONGEST_BYTES = 32 << 20
_ROW = np.dtype(
    [(name, "i8") for name in ("start_ns", "duration_ns", "bytes", "grid", "block")]
    + [(name, "u4") for name in ("device", "stream", "name", "graph", "launch")]
    + [("kind", "u2"), ("direction", "u2")]
)
CALL = np.dtype([("end_ns", "i8"), ("launch", "i8")])
_MARK = np.dtype([("t_ns", "i8"), ("range", "i8"), ("thread", "u4"), ("is_start", "u4")])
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
    CALLS = 5
    MARKS = 6
    RANK = 7


class Progress(NamedTuple):
    """The counts are since the process began."""

    horizon_ns: int
    dropped: int = 0
    unfinished: int = 0
    uncounted: int = 0
    """How often something went wrong that may have cost records."""
    dropped_marks: int = 0


class Work(NamedTuple):
    """One message of kernels, copies and memsets."""

    device: int
    """As the process numbers it."""
    rows: NDArray[np.void]
    names: tuple[str, ...]

    def only(self, chosen: NDArray[np.bool_]) -> "Work":
        return self if chosen.all() else self._replace(rows=self.rows[chosen])

    def activities(self, gpu: str, pid: int, launches_ns: NDArray[np.int64]) -> Activities:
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
            launches_ns.tobytes() if launches_ns.any() else b"",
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
    if not 0 <= (found := Progress(*_PROGRESS.unpack(body))).horizon_ns < FOREVER:
        raise ValueError("a message has an impossible time")
    return found


def work(body: bytes) -> Iterator[Work]:
    """A batch for each GPU."""
    rows, mangled = _rows_and_names(body, _ROW)
    names = tuple(map(demangle, mangled))
    for device in np.unique(rows["device"]).tolist():
        yield Work(device, rows[rows["device"] == device], names)


def calls(body: bytes) -> NDArray[np.void]:
    return np.frombuffer(body, CALL)


def rank(body: bytes) -> int:
    return int.from_bytes(body[:4], "little")


def marks(body: bytes, pid: int) -> RangeMarks:
    rows, names = _rows_and_names(body, _MARK)
    is_start, distinct = rows["is_start"] > 0, dict[bytes, int]()
    if is_start.sum() != len(names):
        raise ValueError("a message has the wrong number of names")
    indices = np.full(len(rows), -1, np.int32)
    indices[is_start] = [distinct.setdefault(name, len(distinct)) for name in names]
    times, ranges, threads = (rows[column].tobytes() for column in ("t_ns", "range", "thread"))
    texts = tuple(name.decode(errors="replace") for name in distinct)
    return RangeMarks(pid, times, ranges, indices.tobytes(), threads, texts)


def _rows_and_names(body: bytes, row: np.dtype[np.void]) -> tuple[NDArray[np.void], list[bytes]]:
    count = int.from_bytes(body[: _COUNT.size], "little")
    if (end := _COUNT.size + count * row.itemsize) > len(body):
        raise ValueError("a message has the wrong length")
    return np.frombuffer(body, row, count, _COUNT.size), body[end:].split(b"\0")[:-1]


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
