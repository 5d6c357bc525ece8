"""Sifts a trace's events: GPU work into columns, and the rest for whose work it was."""

import re
from array import array
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from typing import Any, TypeVar

import msgspec
import numpy as np

from gpuwitness.evidence.activity import DIRECTIONS, UNKNOWN_SIZE, Dimensions, Operation, pack_dimensions
from gpuwitness.intervals import Ints
from gpuwitness.storage.input_files import Unreadable
from gpuwitness.storage.profile import CHUNK_ROWS
from gpuwitness.units import SECOND

_NULL = msgspec.Raw(b"null")
_T = TypeVar("_T")
_COLUMNS, _OPERATION = 9, 3
_WORK = {
    "kernel": Operation.KERNEL,
    "gpu_memcpy": Operation.COPY,
    "gpu_memset": Operation.MEMSET,
    # until 2022:
    "Kernel": Operation.KERNEL,
    "Memcpy": Operation.COPY,
    "Memset": Operation.MEMSET,
}
_LAUNCHES = {"cuda_runtime", "cuda_driver", "Runtime"}
_KERNEL_LAUNCH = re.compile(rb"Launch(?!HostFunc)")
_LONGEST_START_NS = 60 * SECOND
"""A trace whose times count from its own start has its second event within this."""
_OPERATORS = {"cpu_op", "Operator", "user_annotation", "python_function"}
_DIRECTIONS = {name: operation for operation, name in DIRECTIONS.items()}


class Event(msgspec.Struct, gc=False):
    """Most events are of no use to us, so their fields stay undecoded."""

    ph: str | None = None
    cat: str | None = None
    name: msgspec.Raw = _NULL
    pid: msgspec.Raw = _NULL
    ts: msgspec.Raw = _NULL
    dur: msgspec.Raw = _NULL
    args: msgspec.Raw = _NULL


class _Arguments(msgspec.Struct, gc=False):
    """What we use of an event's `args`."""

    device: int | None = None
    stream: int | None = None
    bytes: int | None = None
    name: Any = None
    grid: msgspec.Raw = _NULL
    block: msgspec.Raw = _NULL


_arguments = msgspec.json.Decoder(_Arguments | None, strict=False).decode
_decimal = msgspec.json.Decoder(Decimal).decode
_NO_ARGUMENTS = _Arguments()


class Sieve:
    """Keeps what we use of a trace's events. `add` each batch, and then `finish`."""

    def __init__(self) -> None:
        self.tables: list[Ints] = []
        """In the columns of `importers.activities`. The owner is the number of the device."""
        self.names: list[str] = []
        self.bounds_ns: list[int] = []
        self.has_events = self.has_launches = self.has_counter_ranges = False
        self.untimed = 0
        """The number of kernels, copies and memsets that are left out for having no time."""
        self.launchers: set[bytes] = set()
        self.operators: set[bytes] = set()
        self._ends_from_zero_ns: list[int] = []
        self._process_names: dict[bytes, Any] = {}
        self._known: dict[bytes, tuple[int, Operation]] = {}
        self._cells = array("q")

    def add(self, events: list[Event]) -> None:
        self.has_events |= bool(events)
        try:
            # Not every trace has an event for its whole length, and to decode each time would be slow.
            for ordered in (events, reversed(events)):
                operators = (each for each in ordered if each.cat in _OPERATORS and each.ph == "X")
                for event in islice(operators, 1):
                    self.bounds_ns.append(_nanoseconds(event.ts))
            for event in events:
                if event.ph == "X":
                    self._add_span(event)
                elif event.ph == "M" and bytes(event.name) == b'"process_name"':
                    self._process_names[bytes(event.pid)] = _lenient(event.args, _Arguments).name
        except (ValueError, ArithmeticError, msgspec.DecodeError) as error:
            kind = event.cat or "metadata"
            raise Unreadable(f"is damaged: a {kind} event cannot be read ({error})") from error
        if len(self._cells) >= CHUNK_ROWS * _COLUMNS:
            self._flush()

    def finish(self) -> None:
        """Kineto writes 0 for a time that CUPTI did not give it. Only near the other times is 0 a time."""
        self._flush()
        starts_ns = [int(own.min()) for table in self.tables if (own := table[0][table[0] != 0]).size]
        bounds_ns = [t_ns for t_ns in self.bounds_ns if t_ns]
        if min([*starts_ns, *bounds_ns], default=0) <= _LONGEST_START_NS:
            self.bounds_ns += self._ends_from_zero_ns
            return
        self.bounds_ns = bounds_ns
        for number, table in enumerate(self.tables):
            if untimed := int((table[0] == 0).sum()):
                self.untimed += untimed
                self.tables[number] = table[:, table[0] != 0]
        self.tables = [table for table in self.tables if table.size]

    @property
    def has_kernels(self) -> bool:
        return any((table[_OPERATION] == Operation.KERNEL).any() for table in self.tables)

    def process(self) -> tuple[int | None, str | None]:
        """Whose trace it is. On GPU events `pid` is the device, so the host's events have to tell."""
        pids = self.launchers or self.operators
        digits = min(pids).strip(b'"').removesuffix(b".0") if len(pids) == 1 else b""
        if not digits.isdigit() or len(digits) > 10:
            return None, None
        name = self._process_names.get(min(pids))
        return int(digits), name if isinstance(name, str) else None

    def _flush(self) -> None:
        if self._cells:
            self.tables.append(np.array(self._cells, np.int64).reshape(-1, _COLUMNS).T)
            self._cells = array("q")

    def _add_span(self, event: Event) -> None:
        if event.cat in _OPERATORS:
            self.operators.add(bytes(event.pid))
        elif event.cat in _LAUNCHES:
            self.launchers.add(bytes(event.pid))
            self.has_launches = self.has_launches or bool(_KERNEL_LAUNCH.search(bytes(event.name)))
        elif event.cat in _WORK:
            self._add_work(event, _WORK[event.cat])
        elif event.cat == "Trace":
            start_ns = _nanoseconds(event.ts)
            end_ns = start_ns + max(0, _nanoseconds(event.dur))
            (self.bounds_ns if start_ns else self._ends_from_zero_ns).extend((start_ns, end_ns))
        elif event.cat == "cuda_profiler_range":
            self.has_counter_ranges = True

    def _add_work(self, event: Event, operation: Operation) -> None:
        arguments = _arguments(event.args) or _NO_ARGUMENTS
        name, direction = self._known.get(bytes(event.name)) or self._learn(event.name)
        device = int(_decimal(event.pid)) if arguments.device is None else arguments.device
        operation = direction if operation is Operation.COPY else operation
        size = UNKNOWN_SIZE if arguments.bytes is None else arguments.bytes
        times = _nanoseconds(event.ts), _nanoseconds(event.dur)
        grid, block = _dimensions(bytes(arguments.grid)), _dimensions(bytes(arguments.block))
        self._cells.extend((*times, device, operation, name, arguments.stream or 0, size, grid, block))

    def _learn(self, raw: msgspec.Raw) -> tuple[int, Operation]:
        """A copy's direction is only in its name. An A there is a CUDA array, which is on the device."""
        name = "" if bytes(raw) == b"null" else _lenient(raw, str)
        direction = _DIRECTIONS.get(name.removeprefix("Memcpy ")[:4].replace("A", "D"), Operation.COPY)
        known = self._known[bytes(raw)] = len(self.names), direction
        self.names.append(name)
        return known


def _nanoseconds(microseconds: msgspec.Raw) -> int:
    """As a decimal: a float cannot hold the nanoseconds of a Unix time."""
    number = _decimal(microseconds)
    if number.adjusted() > 15:
        raise ValueError("its time is out of range")
    return int(number * 1000)


@lru_cache(maxsize=1 << 12)
def _dimensions(raw: bytes) -> int:
    """Unknown, unless it is a list of three numbers."""
    try:
        return pack_dimensions(*msgspec.json.decode(raw, type=Dimensions, strict=False))
    except (ValueError, msgspec.DecodeError):
        return 0


def _lenient(raw: msgspec.Raw, kind: type[_T]) -> _T:
    """Names need not be UTF-8."""
    return msgspec.json.decode(bytes(raw).decode(errors="replace"), type=kind)
