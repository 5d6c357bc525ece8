"""One GPU's time as lanes of bars, few enough to draw. Points in time are Unix nanoseconds.

Bars are in order of time. Each is one thing, or reaches from the first to the last of several and has their
sums.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from gpuwitness.intervals import Floats, Ints
from gpuwitness.report import Period, ProcessReport

SEVERAL_NAMES = -1


class Bars(NamedTuple):
    """Stays."""

    start: Ints
    end: Ints
    held_ns: Ints
    stays: Ints
    """Those that begin in it."""


class Work(NamedTuple):
    """Time at work, and its bounds."""

    start: Ints
    end: Ints
    busy_ns: Ints
    low_ns: Ints
    high_ns: Ints
    unknown_ns: Ints
    """The part of `high_ns` for which no sample says how much work there was."""


class Named(NamedTuple):
    """Kernels, copies or ranges."""

    start: Ints
    end: Ints
    covered_ns: Ints
    """Time in which several overlap counts for the first."""
    counts: Ints
    name: Ints
    """Into the lane's `names`, or `SEVERAL_NAMES`."""


class Readings(NamedTuple):
    """A quantity over time. Between the bars it is unknown."""

    start: Ints
    end: Ints
    known_ns: Ints
    throttled_ns: Ints
    integral: Floats
    """The quantity times `known_ns`."""


AnyBars = Bars | Work | Named | Readings
Kind = Literal[
    "held", "sampled", "estimated", "measured", "kernels", "copies", "ranges", "load", "clock", "power"
]
"""`held` has `Bars`. `Work` is `sampled` without a trace, `estimated` from the trace and the samples, or
`measured` from kernels and copies. The next three are `Named`, and the last three the GPU's `Readings`."""


class Lane(NamedTuple):
    """Bars of one kind, of one process or of the whole GPU."""

    kind: Kind
    process: ProcessReport | None
    bars: AnyBars
    cell_ns: int = 0
    """If the lane is condensed: what starts in the same stretch of this length has become one bar."""
    names: Sequence[str] = ()
    depth: int = 0
    """Of nested ranges."""
    missing: Sequence[Period] = ()
    """Where the process's profiler was off, or may have lost records."""


class Timeline(NamedTuple):
    """One GPU's lanes, and the periods without a trace."""

    lanes: list[Lane]
    untraced: list[Period]
    unseen: Sequence[Period] = ()
    """In which the trace does not say who held the engine. That can begin long before the gap's cause."""
