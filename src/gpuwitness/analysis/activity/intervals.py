"""Sets of time, as sorted intervals that do not overlap."""

from typing import NamedTuple

import numpy as np

from gpuwitness.analysis.stays import Ints


class Intervals(NamedTuple):
    """Sorted, and without overlap."""

    start: Ints
    end: Ints

    @classmethod
    def union(cls, start: Ints, end: Ints) -> "Intervals":
        """Of intervals in any order. Those of no length are left out."""
        start, end = start[end > start], end[end > start]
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
