"""Intervals of time, singly and as arrays, and the array types that everything shares."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


class Intervals(NamedTuple):
    """Sorted, and without overlap."""

    start: Ints
    end: Ints

    @classmethod
    def union(cls, start: Ints, end: Ints) -> "Intervals":
        """Of intervals in any order. Those of no length are left out."""
        return cls.merge(start[end > start], end[end > start])

    @classmethod
    def merge(cls, start: Ints, end: Ints) -> "Intervals":
        order = start.argsort(kind="stable")
        start, reach = start[order], np.maximum.accumulate(end[order])
        opens = np.ones(len(start), bool)
        opens[1:] = start[1:] > reach[:-1]
        return cls(start[opens], reach[np.roll(opens, -1)])

    @property
    def length_ns(self) -> int:
        return int((self.end - self.start).sum())

    def complement(self, start_ns: int, end_ns: int) -> "Intervals":
        """The holes, of a period that holds all of these."""
        return Intervals(np.append(start_ns, self.end), np.append(self.start, end_ns))

    def sum_but_last(self, values: Ints, start: Ints, end: Ints) -> Ints:
        """For each of the given intervals: the sum of `values` over those that it meets, but for the last."""
        first, stop = self.end.searchsorted(start, "right"), self.start.searchsorted(end, "left")
        sums = np.append(0, values.cumsum())
        between: Ints = sums[np.maximum(stop - 1, first)] - sums[first]
        return between

    def overlap(self, start: Ints, end: Ints) -> tuple[Ints, Ints]:
        """For each of the given intervals: how much of it these cover, and how many of these it meets."""
        first, stop = self.end.searchsorted(start, "right"), self.start.searchsorted(end, "left")
        met = np.maximum(stop - first, 0)
        if not len(self.start):
            return met, met
        lengths = np.append(0, (self.end - self.start).cumsum())
        before = np.maximum(start - self.start.take(first, mode="clip"), 0)
        after = np.maximum(self.end.take(stop - 1, mode="clip") - end, 0)
        return np.where(met > 0, lengths[stop] - lengths[first] - before - after, 0), met


class Interval(NamedTuple):
    """A stretch of time on the monotonic clock."""

    start_ns: int
    end_ns: int

    @property
    def length_ns(self) -> int:
        return self.end_ns - self.start_ns

    def shared_ns(self, other: "Interval") -> int:
        return max(0, min(self.end_ns, other.end_ns) - max(self.start_ns, other.start_ns))

    def touches(self, other: "Interval") -> bool:
        return self.start_ns <= other.end_ns and other.start_ns <= self.end_ns

    def contains(self, other: "Interval") -> bool:
        return self.start_ns <= other.start_ns and other.end_ns <= self.end_ns


class IntervalUnion:
    """A union of periods, which come in about the order of time."""

    def __init__(self) -> None:
        self._periods: list[Interval] = []

    def add(self, period: Interval, gap_ns: int = 0) -> None:
        """It joins the one before, if that ended at most `gap_ns` earlier."""
        if self._periods and period.start_ns <= self._periods[-1].end_ns + gap_ns:
            last = self._periods.pop()
            period = Interval(min(last.start_ns, period.start_ns), max(last.end_ns, period.end_ns))
        self._periods.append(period)

    def touching(self, period: Interval) -> Iterator[Interval]:
        """The latest first."""
        for each in reversed(self._periods):
            if each.end_ns < period.start_ns:
                return
            if each.start_ns <= period.end_ns:
                yield each

    def forget(self, before_ns: int) -> None:
        self._periods = [period for period in self._periods if period.end_ns >= before_ns]


def holes(covered: Iterable[tuple[int, int]], period: Interval) -> Iterator[Interval]:
    """The parts of the period that none of the given starts and ends covers."""
    t_ns = period.start_ns
    for start_ns, end_ns in [*sorted(covered), period[::-1]]:
        if t_ns < min(start_ns, period.end_ns):
            yield Interval(t_ns, min(start_ns, period.end_ns))
        t_ns = max(t_ns, start_ns, end_ns)
