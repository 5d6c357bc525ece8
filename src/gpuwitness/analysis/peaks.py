"""The busiest second of any group of parties, for the display budget."""

from typing import NamedTuple

import numpy as np

from gpuwitness.analysis.load.shares import Shares
from gpuwitness.analysis.roster import Party
from gpuwitness.analysis.stays import Floats, Ints
from gpuwitness.units import MS, SECOND

_MOST_SECONDS = 4096
_ALMOST_A_SECOND_NS = SECOND - 20 * MS


class _Second(NamedTuple):
    start_ns: int
    end_ns: int
    parties: list[Party]
    loads: Floats
    """A row for each party, with its estimated share and the upper bound of that."""


class Peaks:
    """Keeps each party's share of every sliding second, since the group is known only at the end.

    In a long run neighbouring seconds are merged by their maxima. That is exact for one party, and can
    only overstate a group.
    """

    def __init__(self) -> None:
        self._seconds: list[_Second] = []
        self._stride = 1
        # The last second's slots, which the next step's sliding seconds reach back into.
        self._starts: Ints = np.empty(0, np.int64)
        self._parties: list[Party] = []
        self._times: Floats = np.empty((0, 0, 2))

    def add(self, shares: Shares) -> None:
        edges, old = shares.slots.edges, len(self._starts)
        parties, columns = _union(self._parties, shares.parties)
        starts = np.concatenate([self._starts, edges[:-1]])
        times = np.zeros((len(starts) + 1, len(parties), 2))  # the first row stays 0, for the sums
        times[1 : old + 1, : len(self._parties)] = self._times
        times[old + 1 :, columns] = np.dstack(
            [np.where(shares.unknown > 0, shares.high, shares.busy), shares.high]
        )

        first = np.maximum(starts.searchsorted(edges[1:] - _ALMOST_A_SECOND_NS, "right") - 1, 0)
        sums, length = times.cumsum(0), np.maximum(edges[1:] - starts[first], SECOND)
        loads = (sums[old + 1 :] - sums[first]) / length[:, None, None]
        for index in range(0, len(loads), stride := self._stride):
            last = min(index + stride, len(loads))
            self._keep(
                _Second(int(starts[first[index]]), int(edges[last]), parties, loads[index:last].max(0))
            )

        recent = times[first[-1] + 1 :]
        active = np.flatnonzero(recent.any((0, 2)))
        self._starts, self._times = starts[first[-1] :], recent[:, active]
        self._parties = [parties[column] for column in active]

    def percent(self, parties: set[Party], start_ns: int, end_ns: int, upper_bound: bool) -> float:
        """Over the seconds that lie mostly in the period."""
        enough_ns = min(SECOND, end_ns - start_ns) // 2
        shares = (
            float(second.loads[[party in parties for party in second.parties], int(upper_bound)].sum())
            for second in self._seconds
            if min(second.end_ns, end_ns) - max(second.start_ns, start_ns) >= enough_ns
        )
        return 100 * max(shares, default=0.0)

    def _keep(self, second: _Second) -> None:
        if len(self._seconds) == _MOST_SECONDS:
            self._seconds = list(map(_merged, self._seconds[::2], self._seconds[1::2]))
            self._stride *= 2
        self._seconds.append(second)


def _union(first: list[Party], second: list[Party]) -> tuple[list[Party], list[int]]:
    """It begins with `first`. Also gives the place of each of `second` in it."""
    places = {party: place for place, party in enumerate(dict.fromkeys([*first, *second]))}
    return list(places), [places[party] for party in second]


def _merged(first: _Second, second: _Second) -> _Second:
    parties, rows = _union(first.parties, second.parties)
    loads = np.zeros((len(parties), 2))
    loads[: len(first.parties)] = first.loads
    loads[rows] = np.maximum(loads[rows], second.loads)
    return _Second(first.start_ns, second.end_ns, parties, loads)
