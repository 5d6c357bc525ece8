"""Each owner's busy time over the course of a job, for a window whose edges are known only at the end."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from gpuwitness.analysis.measure.load.slots import Shares
from gpuwitness.analysis.measure.process_table import Owner
from gpuwitness.analysis.measure.series import Series
from gpuwitness.analysis.measure.totals import Step, Use
from gpuwitness.intervals import Floats, Interval, Ints
from gpuwitness.units import MS, SECOND


class UseOverTime:
    """An entry for each slot in which an owner may have worked, from its first moment there to its last."""

    def __init__(self) -> None:
        self._series: dict[Owner, Series[Floats]] = defaultdict(Series)

    def add(self, step: Step) -> None:
        shares = step.shares
        figures = np.dstack([shares.busy, shares.low, shares.high, shares.unknown])
        for column, owner in enumerate(shares.owners):
            slots = np.flatnonzero(shares.high[:, column] + shares.busy[:, column])
            since, until = shares.slots.edges[slots], shares.slots.edges[slots + 1]
            if owner in step.stays and owner != step.copy_owner:
                start, end = step.stays[owner]
                first = np.minimum(end.searchsorted(since, "right"), len(end) - 1)
                since, until = np.clip((start[first], end[start.searchsorted(until) - 1]), since, until)
            for slot, *period in zip(slots.tolist(), since.tolist(), until.tolist(), strict=True):
                self._series[owner].add(Interval(*period), figures[slot, column].copy())

    def within(self, owner: Owner, window: Interval) -> Use:
        """Where an edge of the window cuts an entry, the work may have been on either side."""
        use = Use()
        for period, figures in self._series[owner].touching(window) if owner in self._series else ():
            busy_ns, low_ns, high_ns, unknown_ns = figures.tolist()
            inside_ns = period.shared_ns(window)
            use.busy_ns += busy_ns * inside_ns / max(period.length_ns, 1)
            use.low_ns += max(0, low_ns - (period.length_ns - inside_ns))
            use.high_ns += min(high_ns, inside_ns)
            use.unknown_ns += min(unknown_ns, inside_ns)
        return use


_MOST_SECONDS = 4096
_ALMOST_A_SECOND_NS = SECOND - 20 * MS


class _Second(NamedTuple):
    """The loads in one sliding second, or the highest in several."""

    start_ns: int
    end_ns: int
    owners: list[Owner]
    loads: Floats
    """A row for each owner, with its estimated share and the upper bound of that."""


class Peaks:
    """Keeps each owner's share of every sliding second, since the group is known only at the end.

    In a long run neighbouring seconds are merged by their maxima. That is exact for one owner, and can
    only overstate a group.
    """

    def __init__(self) -> None:
        self._seconds: list[_Second] = []
        self._stride = 1
        # The last second's slots, which the next step's sliding seconds reach back into.
        self._starts: Ints = np.empty(0, np.int64)
        self._owners: list[Owner] = []
        self._times: Floats = np.empty((0, 0, 2))

    def add(self, shares: Shares) -> None:
        edges, old = shares.slots.edges, len(self._starts)
        owners, columns = _union(self._owners, shares.owners)
        starts = np.concatenate([self._starts, edges[:-1]])
        times = np.zeros((len(starts) + 1, len(owners), 2))  # the first row stays 0, for the sums
        times[1 : old + 1, : len(self._owners)] = self._times
        busy = np.where(shares.unknown > 0, shares.high, shares.busy)
        times[old + 1 :, columns] = np.dstack([busy, shares.high])

        first = np.maximum(starts.searchsorted(edges[1:] - _ALMOST_A_SECOND_NS, "right") - 1, 0)
        sums, length = times.cumsum(0), np.maximum(edges[1:] - starts[first], SECOND)
        loads = (sums[old + 1 :] - sums[first]) / length[:, None, None]
        for index in range(0, len(loads), stride := self._stride):
            last = min(index + stride, len(loads))
            self._keep(_Second(int(starts[first[index]]), int(edges[last]), owners, loads[index:last].max(0)))

        recent = times[first[-1] + 1 :]
        active = np.flatnonzero(recent.any((0, 2)))
        self._starts, self._times = starts[first[-1] :], recent[:, active]
        self._owners = [owners[column] for column in active]

    def percent(self, owners: set[Owner], start_ns: int, end_ns: int, upper_bound: bool) -> float:
        """Over the seconds that lie mostly in the period."""
        enough_ns = min(SECOND, end_ns - start_ns) // 2
        shares = (
            float(second.loads[[owner in owners for owner in second.owners], int(upper_bound)].sum())
            for second in self._seconds
            if min(second.end_ns, end_ns) - max(second.start_ns, start_ns) >= enough_ns
        )
        return 100 * max(shares, default=0.0)

    def _keep(self, second: _Second) -> None:
        if len(self._seconds) == _MOST_SECONDS:
            self._seconds = list(map(_merged, self._seconds[::2], self._seconds[1::2]))
            self._stride *= 2
        self._seconds.append(second)


def _union(first: list[Owner], second: list[Owner]) -> tuple[list[Owner], list[int]]:
    """It begins with `first`. Also gives the place of each of `second` in it."""
    places = {owner: place for place, owner in enumerate(dict.fromkeys([*first, *second]))}
    return list(places), [places[owner] for owner in second]


def _merged(first: _Second, second: _Second) -> _Second:
    owners, rows = _union(first.owners, second.owners)
    loads = np.zeros((len(owners), 2))
    loads[: len(first.owners)] = first.loads
    loads[rows] = np.maximum(loads[rows], second.loads)
    return _Second(first.start_ns, second.end_ns, owners, loads)
