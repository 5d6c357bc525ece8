"""What a timeline is made of. It knows neither the platform nor the output format."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any, Literal, NamedTuple

import numpy as np

from gpuwitness.intervals import Ints

Kind = Literal[
    "clock", "job", "window", "region", "gap", "stay", "unseen", "load", "memory", "power",
    "kernel", "graph", "copy", "memset", "cpu_fault", "gpu_fault", "migration", "launch", "block",
    "range", "wait", "idle", "sm_clock", "throttled", "energy",
]  # fmt: skip

COUNTERS: dict[Kind, str] = {"load": "%", "memory": "bytes", "power": "W", "energy": "J", "sm_clock": "MHz"}
"""Kinds that have a `value`, and its unit."""
INSTANTS: tuple[Kind, ...] = ("cpu_fault", "gpu_fault")

FIELDS = (
    "name", "pid", "driver_pid", "process", "role", "value", "low", "high", "count", "size_bytes",
    "address", "stream", "launch", "sm", "uncertainty_ns", "detail",
    "launch_ns", "waited_ns", "on_gpu_ns", "preemptions", "grid", "block", "thread", "depth",
)  # fmt: skip

Value = str | int | float | None


class Lane(NamedTuple):
    """A row of the timeline."""

    file: str
    gpu: str | None
    path: tuple[str, ...]
    """The titles of the groups that it is in, and last its own."""
    rank: int = 0
    """Its place in its group."""


@dataclass(frozen=True)
class Events:
    """Some events of one kind in one lane, in any order."""

    kind: Kind
    lane: Lane
    start_ns: Ints
    duration_ns: Ints
    fields: dict[str, Any]
    """Some of `FIELDS`: a `Value` that holds for all the events, or a list with one for each."""

    @classmethod
    def one(cls, kind: Kind, lane: Lane, start_ns: int, end_ns: int, **fields: Value) -> "Events":
        start_ns, duration_ns = _clamped(start_ns), _clamped(max(end_ns - start_ns, 0))
        return cls(kind, lane, np.array([start_ns]), np.array([duration_ns]), fields)

    def __len__(self) -> int:
        return len(self.start_ns)

    @property
    def end_ns(self) -> Ints:
        return self.start_ns + self.duration_ns

    def only(self, rows: Ints) -> "Events":
        fields = fields_of(rows, self.fields)
        return replace(self, start_ns=self.start_ns[rows], duration_ns=self.duration_ns[rows], fields=fields)

    def shifted(self, by_ns: int) -> "Events":
        fields = dict(self.fields)
        if launches := fields.get("launch_ns"):
            fields["launch_ns"] = [None if t_ns is None else t_ns + by_ns for t_ns in launches]
        return replace(self, start_ns=self.start_ns + _clamped(by_ns), fields=fields)

    def rows(self) -> Iterator[tuple[Any, ...]]:
        """Each event's values, in the order of `fields`."""
        columns = (v if isinstance(v, list) else repeat(v, len(self)) for v in self.fields.values())
        return zip(*columns, strict=True)


def fields_of(rows: Ints, fields: dict[str, Any]) -> dict[str, Any]:
    numbers = rows.tolist()
    return {
        key: [each[n] for n in numbers] if isinstance(each, list) else each for key, each in fields.items()
    }


def _clamped(ns: int) -> int:
    """A damaged file can hold any number."""
    return max(-(1 << 63), min(ns, (1 << 63) - 1))
