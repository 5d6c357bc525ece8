"""Quantiles of any number of values, in memory that grows only with their range."""

import math
from collections.abc import Iterable

import numpy as np

from gpuwitness.analysis.medians import count_outside
from gpuwitness.intervals import Ints

_DIGITS = 10
"""Each doubling has 1,024 bins, so none is wider than 0.1% of its values."""
_BIN_BITS = 16
_LEAST_MERGED = 1 << 14
_KEY, _COUNT, _SUM = range(3)


class Histogram:
    """Values in order. Each stands for the mean of those in its bin."""

    def __init__(self, bins: Ints) -> None:
        self._bins, self._ranks = bins, bins[_COUNT].cumsum()
        self.count, self.sum = int(bins[_COUNT].sum()), int(bins[_SUM].sum())

    def quantile(self, fraction: float) -> int | None:
        if not self.count:
            return None
        share, rank = math.modf(fraction * (self.count - 1))
        return round((1 - share) * self._at(rank) + share * self._at(rank + (share > 0)))

    def median_interval(self) -> tuple[int, int] | tuple[None, None]:
        if (outside := count_outside(self.count)) is None:
            return None, None
        return round(self._at(outside)), round(self._at(self.count - 1 - outside))

    def deviation(self) -> int | None:
        """The standard deviation."""
        if self.count < 2:
            return None
        counts = self._bins[_COUNT]
        return round(math.sqrt(np.cov(self._bins[_SUM] / counts, fweights=counts)))

    def _at(self, rank: float) -> float:
        _, count, total = self._bins[:, self._ranks.searchsorted(rank, "right")].tolist()
        return float(total / count)


class Histograms:
    """Numbered histograms of whole numbers that are not negative. Only the bins in use are kept."""

    def __init__(self) -> None:
        self._bins: Ints = np.zeros((3, 0), np.int64)
        """In the order of their keys, which are a histogram's number and then the bin's."""
        self._pending: list[Ints] = []
        self._pending_count = 0

    def add(self, numbers: Ints, values: Ints) -> None:
        """Each value goes into the histogram of its number."""
        shift = (np.frexp(values)[1].astype(np.int64) - _DIGITS - 1).clip(0)
        keys = numbers << _BIN_BITS | (shift << _DIGITS) + (values >> shift)
        if len(keys):
            self._pending.append(_added_up(np.array([keys, np.ones_like(keys), values])))
            self._pending_count += self._pending[-1].shape[1]
        if self._pending_count > max(self._bins.shape[1], _LEAST_MERGED):
            self._merge()

    def of(self, numbers: Iterable[int]) -> Histogram:
        """Those together."""
        self._merge()
        spans = (self._bins[_KEY].searchsorted([n << _BIN_BITS, n + 1 << _BIN_BITS]) for n in numbers)
        bins = np.hstack([self._bins[:, :0], *(self._bins[:, first:last] for first, last in spans)])
        bins[_KEY] %= 1 << _BIN_BITS
        return Histogram(_added_up(bins))

    def _merge(self) -> None:
        if self._pending:
            self._bins = np.hstack([self._bins, *self._pending])
            self._pending, self._pending_count = [], 0
            self._bins = _added_up(self._bins)


def _added_up(bins: Ints) -> Ints:
    """One for each key, in order."""
    order = bins[_KEY].argsort(kind="stable")
    firsts = np.flatnonzero(np.diff(bins[_KEY, order], prepend=-1))
    sums = (np.add.reduceat(row[order], firsts) for row in bins[_COUNT:])
    return np.array([bins[_KEY, order[firsts]], *sums])
