"""Amounts over time, kept in bounded memory for a window whose edges are known only at the end."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate
from typing import Generic, TypeVar

from gpuwitness.intervals import Floats, Interval
from gpuwitness.units import SECOND

_MOST_ENTRIES = 8192
_Amount = TypeVar("_Amount", float, Floats)


class Series(Generic[_Amount]):
    """When it grows long, entries that follow each other closely are added up in pairs."""

    def __init__(self) -> None:
        self._entries: list[tuple[Interval, _Amount]] = []
        self._limit = _MOST_ENTRIES

    def add(self, period: Interval, amount: _Amount) -> None:
        self._entries.append((period, amount))
        if len(self._entries) >= self._limit:
            self._entries = list(self._in_pairs())
            self._limit = max(_MOST_ENTRIES, 2 * len(self._entries))

    def touching(self, period: Interval) -> list[tuple[Interval, _Amount]]:
        """Whole entries, also those that reach beyond the period."""
        return [entry for entry in self._entries if entry[0].touches(period)]

    def times_in(self: "Series[float]", period: Interval) -> list[tuple[int, float]]:
        """For amounts that are times at work: when each starts, and the most of it that is in the period."""
        touching = self.touching(period)
        return [(max(t.start_ns, period.start_ns), min(ns, t.shared_ns(period))) for t, ns in touching]

    def forget(self, before_ns: int) -> None:
        self._entries = [entry for entry in self._entries if entry[0].end_ns >= before_ns]

    def _in_pairs(self) -> Iterator[tuple[Interval, _Amount]]:
        first: tuple[Interval, _Amount] | None = None
        for period, amount in self._entries:
            if first and period.start_ns - first[0].end_ns < SECOND:
                both = Interval(min(first[0].start_ns, period.start_ns), max(first[0].end_ns, period.end_ns))
                yield both, first[1] + amount
                first = None
            else:
                yield from [first] if first else ()
                first = period, amount
        yield from [first] if first else ()


def busiest_second_percent(entries: list[tuple[int, float]]) -> float:
    """`entries` are starts, in order, and times at work. Each counts in full in the second of its start."""
    starts, sums = [start_ns for start_ns, _ in entries], [0.0, *accumulate(ns for _, ns in entries)]
    seconds = (sums[bisect_left(starts, start_ns + SECOND)] - sums[n] for n, start_ns in enumerate(starts))
    return min(100, 100 * max(seconds, default=0) / SECOND)
