"""Condenses any number of bars into a bounded number, and drops none.

Only the fullest lanes give up detail: their bars that start in the same cell of a grid become one.
A process that seldom runs keeps every stay, and a stay that is far from its process's others stays exact.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuwitness.analysis.measure.process_table import Owner
from gpuwitness.report.bars import SEVERAL_NAMES, AnyBars, Bars, Kind, Named

_LEAST_BARS_A_LANE = 2
_MOST_PARTS = 64


class Grid:
    """One lane's bars, on a grid whose cells are 2 ** `_shift` nanoseconds long."""

    def __init__(self, parts: Sequence[AnyBars] = ()) -> None:
        self._shift = 0
        self._parts = list(parts)
        self._is_joined = False

    def __len__(self) -> int:
        return len(self.bars().start)

    @property
    def cell_ns(self) -> int:
        """0 if it has all its detail."""
        return 1 << self._shift if self._shift else 0

    def add(self, bars: AnyBars) -> None:
        self._parts.append(bars)
        self._is_joined = False
        if len(self._parts) > _MOST_PARTS:
            self._join()

    def bars(self) -> AnyBars:
        if not self._is_joined:
            self._join()
        return self._parts[0]

    def shrink(self, most_bars: int) -> None:
        while len(self) > max(most_bars, _LEAST_BARS_A_LANE):
            self._shift += 1
            self._join()

    def _join(self) -> None:
        columns = [np.concatenate(column) for column in zip(*self._parts, strict=True)]
        order = columns[0].argsort(kind="stable")
        bars = type(self._parts[0])(*(column[order] for column in columns))
        start, end, *sums = bars
        is_apart = np.diff(start >> self._shift) != 0
        if isinstance(bars, Bars):  # a stay that goes on through several steps becomes one again
            is_apart &= ~((bars.stays == 0) & (bars.held_ns == end - start))[1:] | (start[1:] > end[:-1])
        first = np.flatnonzero(np.concatenate([[True], is_apart]))
        sums = [np.add.reduceat(column, first) for column in sums]
        if isinstance(bars, Named):
            least, most = np.minimum.reduceat(bars.name, first), np.maximum.reduceat(bars.name, first)
            sums[-1] = np.where(least == most, least, SEVERAL_NAMES)
        self._parts = [type(bars)(start[first], np.maximum.reduceat(end, first), *sums)]
        self._is_joined = True


class Key(NamedTuple):
    """Which lane. Ranges have no GPU and only a pid for an owner, and a GPU's readings have no owner."""

    kind: Kind
    gpu: str | None
    owner: Owner | None = None
    holder: Owner | None = None
    """Who held the engine during measured work, if that needed it and the trace saw it."""
    depth: int = 0


class Grids:
    """Lanes that share a number of bars."""

    def __init__(self, most_bars: int) -> None:
        self.by_key: dict[Key, Grid] = defaultdict(Grid)
        self._most_bars, self._added = most_bars, 0

    def add(self, key: Key, bars: AnyBars) -> None:
        if len(bars.start):
            self.by_key[key].add(bars)
            self._added += len(bars.start)
        if self._added > self._most_bars:
            self.fit()

    def fit(self) -> None:
        """Each lane gets an equal share of what the smaller ones have left."""
        grids = sorted(self.by_key.values(), key=len)
        left, self._added = self._most_bars, 0
        for done, grid in enumerate(grids):
            grid.shrink(left // (len(grids) - done))
            left -= len(grid)
