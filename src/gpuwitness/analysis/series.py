"""Amounts over time, kept in bounded memory for a window whose edges are known only at the end."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate
from typing import Generic, NamedTuple, TypeVar

from gpuwitness.analysis.stays import Floats
from gpuwitness.units import SECOND

_MOST_ENTRIES = 8192
_Amount = TypeVar("_Amount", float, Floats)


class Period(NamedTuple):
    """A stretch of time on the monotonic clock."""

    start_ns: int
    end_ns: int

    @property
    def length_ns(self) -> int:
        return self.end_ns - self.start_ns

    def shared_ns(self, other: "Period") -> int:
        return max(0, min(self.end_ns, other.end_ns) - max(self.start_ns, other.start_ns))

    def touches(self, other: "Period") -> bool:
        return self.start_ns <= other.end_ns and other.start_ns <= self.end_ns

    def contains(self, other: "Period") -> bool:
        return self.start_ns <= other.start_ns and other.end_ns <= self.end_ns


class Series(Generic[_Amount]):
    """When it grows long, entries that follow each other closely are added up in pairs."""

    def __init__(self) -> None:
        self._entries: list[tuple[Period, _Amount]] = []
        self._limit = _MOST_ENTRIES

    def add(self, period: Period, amount: _Amount) -> None:
        self._entries.append((period, amount))
        if len(self._entries) >= self._limit:
            self._entries = list(self._in_pairs())
            self._limit = max(_MOST_ENTRIES, 2 * len(self._entries))

    def touching(self, period: Period) -> list[tuple[Period, _Amount]]:
        """Whole entries, also those that reach beyond the period."""
        return [entry for entry in self._entries if entry[0].touches(period)]

    def times_in(self: "Series[float]", period: Period) -> list[tuple[int, float]]:
        """For amounts that are times at work: when each starts, and the most of it that is in the period."""
        return [
            (max(when.start_ns, period.start_ns), min(ns, when.shared_ns(period)))
            for when, ns in self.touching(period)
        ]

    def forget(self, before_ns: int) -> None:
        self._entries = [entry for entry in self._entries if entry[0].end_ns >= before_ns]

    def _in_pairs(self) -> Iterator[tuple[Period, _Amount]]:
        first: tuple[Period, _Amount] | None = None
        for period, amount in self._entries:
            if first and period.start_ns - first[0].end_ns < SECOND:
                yield (
                    Period(min(first[0].start_ns, period.start_ns), max(first[0].end_ns, period.end_ns)),
                    first[1] + amount,
                )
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


class Periods:
    """A union of periods, which come in about the order of time."""

    def __init__(self) -> None:
        self._periods: list[Period] = []

    def add(self, period: Period, gap_ns: int = 0) -> None:
        """It joins the one before, if that ended at most `gap_ns` earlier."""
        if self._periods and period.start_ns <= self._periods[-1].end_ns + gap_ns:
            last = self._periods.pop()
            period = Period(min(last.start_ns, period.start_ns), max(last.end_ns, period.end_ns))
        self._periods.append(period)

    def touching(self, period: Period) -> Iterator[Period]:
        """The latest first."""
        for each in reversed(self._periods):
            if each.end_ns < period.start_ns:
                return
            if each.start_ns <= period.end_ns:
                yield each

    def forget(self, before_ns: int) -> None:
        self._periods = [period for period in self._periods if period.end_ns >= before_ns]
