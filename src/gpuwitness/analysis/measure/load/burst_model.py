"""The lengths of each context's bursts of work and of its pauses, learnt from its recent stays."""

from dataclasses import dataclass
from math import exp
from typing import NamedTuple

import numpy as np

from gpuwitness.intervals import Floats, Ints
from gpuwitness.units import MS, SECOND, US

_MEMORY_NS = SECOND
"""What was learnt fades by 1/e in this time."""
_FEWEST_CYCLES = 3
_MOST_JITTER = 0.25
"""The deviation of a loop's cycles, over their mean. For random bursts it is about 0.7."""


class BurstCounts(NamedTuple):
    """The evidence for a `BurstModel`. Counts are expected values, so not whole."""

    stops: Floats
    work_ns: Floats
    starts: Floats
    pause_ns: Floats
    kernel_ends: Floats
    followed: Floats
    repeated: Floats
    cycles: Floats
    cycle_ns: Floats
    cycle_squares: Floats


_PRIOR = np.array([[0.5, 1 * MS, 1, 50 * MS, 4, 0.4, 0.4, 0, 0, 0]]).T
"""Counts that real ones soon outweigh: bursts of 2 ms, pauses of 50 ms, few trains, few repeats."""


@dataclass(frozen=True)
class BurstModel:
    """A context is either in a burst of work or pausing."""

    stop: Floats
    """Bursts that end, per nanosecond of work."""
    go: Floats
    """Bursts that begin, per nanosecond of pause."""
    follow: Floats
    """The chance that a kernel is followed at once by another of the same burst."""
    repeat: Floats
    """The chance that a stay that ends with its kernel is as long as a recent one."""
    period_ns: Floats
    """From the start of one burst to the next, for a loop that keeps time; else 0."""

    @classmethod
    def fit(cls, counts: Floats) -> "BurstModel":
        """`counts` has a row for each field of `BurstCounts`."""
        seen = BurstCounts(*counts + _PRIOR)
        is_even = seen.cycles * seen.cycle_squares < (1 + _MOST_JITTER**2) * seen.cycle_ns**2
        return cls(
            stop=seen.stops / seen.work_ns,
            go=seen.starts / seen.pause_ns,
            follow=seen.followed / seen.kernel_ends,
            repeat=seen.repeated / seen.kernel_ends,
            period_ns=(is_even & (seen.cycles > _FEWEST_CYCLES)) * seen.cycle_ns / np.maximum(seen.cycles, 1),
        )

    def __getitem__(self, rows: Ints) -> "BurstModel":
        return BurstModel(*(values[rows] for values in vars(self).values()))

    def change_from(self, other: "BurstModel") -> Floats:
        """Roughly, the part by which the length of a burst or of a pause differs."""
        change: Floats = np.maximum(abs(np.log(self.stop / other.stop)), abs(np.log(self.go / other.go)))
        return change


class BurstHistory:
    """The counts of the contexts that ran lately."""

    def __init__(self) -> None:
        self._tallies: dict[int, Floats] = {}

    def recall(self, contexts: Ints, elapsed_ns: int) -> Floats:
        fade, nothing = exp(-elapsed_ns / _MEMORY_NS), np.zeros(len(BurstCounts._fields))
        self._tallies = {key: x * fade for key, x in self._tallies.items() if BurstCounts(*x).work_ns > US}
        return np.array([self._tallies.get(key, nothing) for key in contexts.tolist()]).T

    def keep(self, contexts: Ints, counts: Floats) -> None:
        self._tallies.update(zip(contexts.tolist(), counts.T, strict=True))
