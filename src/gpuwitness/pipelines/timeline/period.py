"""Keeps the events of a period."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from gpuwitness.pipelines.timeline.events import Events, Kind, Lane
from gpuwitness.report import Period

_READINGS: tuple[Kind, ...] = ("memory", "power", "energy", "sm_clock")
"""Each holds until the next."""
_INDIVISIBLE: tuple[Kind, ...] = (
    "kernel",
    "graph",
    "copy",
    "memset",
    "migration",
    "launch",
    "block",
    "region",
    "range",
    "wait",
)
"""A part of one would give a false duration."""


def cut(timeline: Iterable[Events], period: Period) -> Iterator[Events]:
    """Stays and gaps end at its edges, as in the report. Work that touches it stays whole."""
    standing: dict[Lane, Events] = {}
    for events in timeline:
        start, end = events.start_ns, events.end_ns
        if events.kind in _READINGS and (earlier := np.flatnonzero(start < period.start_ns)).size:
            standing[events.lane] = events.only(earlier[-1:])
        inside = (start < period.end_ns) & ((end > period.start_ns) | (start >= period.start_ns))
        if inside.any():
            kept = events if inside.all() else events.only(np.flatnonzero(inside))
            yield kept if events.kind in _INDIVISIBLE else _clipped(kept, period)
    # A process that had left by then reads 0, and needs no lane.
    yield from (_clipped(reading, period) for reading in standing.values() if reading.fields["value"])


def _clipped(events: Events, period: Period) -> Events:
    start, end = (times.clip(period.start_ns, period.end_ns) for times in (events.start_ns, events.end_ns))
    return replace(events, start_ns=start, duration_ns=end - start)
