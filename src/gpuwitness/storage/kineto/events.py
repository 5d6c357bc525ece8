"""Sifts a trace's events: GPU work and annotations into columns, and the rest for whose work it was."""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from gpuwitness.evidence.activity import DIRECTIONS, UNKNOWN_SIZE, Operation
from gpuwitness.intervals import Ints
from gpuwitness.storage.calls import Calls
from gpuwitness.storage.input_files import Unreadable
from gpuwitness.storage.kineto import fields
from gpuwitness.storage.kineto.fields import NULL
from gpuwitness.storage.profile import CHUNK_ROWS, DELAY, OWNER, UNKNOWN_DELAY
from gpuwitness.units import SECOND

_OPERATION = 3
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
    name: msgspec.Raw = NULL
    pid: msgspec.Raw = NULL
    tid: msgspec.Raw = NULL
    ts: msgspec.Raw = NULL
    dur: msgspec.Raw = NULL
    args: msgspec.Raw = NULL


class Sieve:
    """Keeps what we use of a trace's events. `add` each batch, and then `finish`."""

    def __init__(self) -> None:
        self.tables: list[Ints] = []
        """In the columns of `profile.records`. The owner is the number of the device."""
        self.ranges: list[Ints] = []
        """In the columns of `profile.marks_of`, all of the process whose trace it is."""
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
        self._calls = Calls()
        self._pending: list[Ints] = []

    def add(self, events: list[Event]) -> None:
        self.has_events |= bool(events)
        spans: dict[str | None, list[Event]] = defaultdict(list)
        for event in events:
            if event.ph == "X":
                spans[event.cat].append(event)
            elif event.ph == "M" and bytes(event.name) == b'"process_name"':
                spans["metadata"].append(event)
        for category, these in spans.items():
            try:
                self._add(category, these)
            except fields.ERRORS as error:
                cause = re.sub(r" - at `\$\[\d+\]`|\[\d+\]", "", str(error))  # counted in our batch
                raise Unreadable(f"is damaged: a {category} event cannot be read ({cause})") from error

    def finish(self) -> None:
        self._flush()
        self._drop_untimed()
        for table in self.tables:  # until here, that column has the correlation ids
            is_one_process = len(self.launchers) == 1
            table[DELAY] = self._calls.delays_ns(table[DELAY], table[0]) if is_one_process else UNKNOWN_DELAY
        if self.ranges:
            ranges = np.hstack(self.ranges)
            ranges = ranges[:, (ranges[1] >= 0) & (ranges[OWNER] == self.process()[0])]
            ranges = ranges[:, np.lexsort((-ranges[1], ranges[0]))]  # of two that start at once, the outer
            ranges = np.vstack([ranges, np.arange(ranges.shape[1])])
            self.ranges = [ranges[:, at : at + CHUNK_ROWS] for at in range(0, ranges.shape[1], CHUNK_ROWS)]

    @property
    def has_kernels(self) -> bool:
        return any((table[_OPERATION] == Operation.KERNEL).any() for table in self.tables)

    def process(self) -> tuple[int | None, str | None]:
        """Whose trace it is. On GPU events `pid` is the device, so the host's events have to tell."""
        pids = self.launchers or self.operators
        pid = fields.identifier(min(pids)) if len(pids) == 1 else None
        if pid is None or not 0 <= pid < 10**10:
            return None, None
        name = self._process_names.get(min(pids))
        return pid, name if isinstance(name, str) else None

    def _drop_untimed(self) -> None:
        """Kineto writes 0 for a time that CUPTI did not give it. Only near the other times is 0 a time."""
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
        self.ranges = [table[:, table[0] != 0] for table in self.ranges]

    def _add(self, category: str | None, events: list[Event]) -> None:
        if category in _OPERATORS:
            self.operators.update([bytes(each.pid) for each in events])
            # Not every trace has an event for its whole length, and to decode each time would be slow.
            self.bounds_ns += fields.nanoseconds([events[0].ts, events[-1].ts]).tolist()
            if category == "user_annotation":
                _as_far_as_readable(self._add_ranges, events)
        elif category in _LAUNCHES:
            self.launchers.update([bytes(each.pid) for each in events])
            self.has_launches = self.has_launches or any(_KERNEL_LAUNCH.search(each.name) for each in events)
            _as_far_as_readable(self._add_calls, events)
        elif category in _WORK:
            self._add_work(events, _WORK[category])
        elif category == "Trace":
            for start_ns, length_ns in _times(events).T.tolist():
                bounds_ns = self.bounds_ns if start_ns else self._ends_from_zero_ns
                bounds_ns += start_ns, start_ns + max(0, length_ns)
        elif category == "cuda_profiler_range":
            self.has_counter_ranges = True
        elif category == "metadata":
            for each in events:
                self._process_names[bytes(each.pid)] = fields.lenient(each.args, fields.Arguments).name

    def _add_calls(self, events: list[Event]) -> None:
        ids = fields.correlations([each.args for each in events])
        starts_ns, durations_ns = _times(events)
        known = (ids != 0) & (starts_ns != 0) & (durations_ns >= 0)
        self._calls.add(ids[known], (starts_ns + durations_ns)[known])

    def _add_ranges(self, events: list[Event]) -> None:
        pids = [fields.identifier(bytes(each.pid)) or 0 for each in events]
        threads = [fields.identifier(bytes(each.tid)) or 0 for each in events]
        self.ranges.append(np.vstack([_times(events), pids, threads, self._named(events)[0]]))

    def _add_work(self, events: list[Event], operation: Operation) -> None:
        arguments, (names, directions) = fields.arguments([each.args for each in events]), self._named(events)
        pairs = zip(events, arguments, strict=True)
        columns = [
            [fields.integer(event.pid) if each.device is None else each.device for event, each in pairs],
            directions if operation is Operation.COPY else [int(operation)] * len(events),
            names,
            [each.stream or 0 for each in arguments],
            [UNKNOWN_SIZE if each.bytes is None else each.bytes for each in arguments],
            [fields.dimensions(bytes(each.grid)) for each in arguments],
            [fields.dimensions(bytes(each.block)) for each in arguments],
            [each.correlation or 0 for each in arguments],
        ]
        self._pending.append(np.vstack([_times(events), np.array(columns, np.int64)]))
        if sum(each.shape[1] for each in self._pending) >= CHUNK_ROWS:
            self._flush()

    def _flush(self) -> None:
        if self._pending:
            self.tables.append(np.hstack(self._pending))
            self._pending = []

    def _named(self, events: list[Event]) -> tuple[tuple[int, ...], ...]:
        """The number of each one's name, and its direction if it is a copy."""
        raws = [bytes(each.name) for each in events]
        return tuple(zip(*[self._known.get(raw) or self._learn(raw) for raw in raws], strict=True))

    def _learn(self, raw: bytes) -> tuple[int, Operation]:
        """A copy's direction is only in its name. An A there is a CUDA array, which is on the device."""
        name = "" if raw == b"null" else fields.lenient(raw, str)
        direction = _DIRECTIONS.get(name.removeprefix("Memcpy ")[:4].replace("A", "D"), Operation.COPY)
        known = self._known[raw] = len(self.names), direction
        self.names.append(name)
        return known


def _times(events: list[Event]) -> Ints:
    """Their starts and durations."""
    starts, durations = [each.ts for each in events], [each.dur for each in events]
    return np.array([fields.nanoseconds(starts), fields.nanoseconds(durations)])


def _as_far_as_readable(add: Callable[[list[Event]], None], events: list[Event]) -> None:
    """A trace's work is worth reading without one of the host's events."""
    try:
        add(events)
    except fields.ERRORS:
        for event in events:
            with suppress(*fields.ERRORS):
                add([event])
