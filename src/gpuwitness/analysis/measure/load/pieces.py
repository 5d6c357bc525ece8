"""Stays, cut at the edges of slots. Most stays are one piece."""

from dataclasses import dataclass

import numpy as np

from gpuwitness.analysis.measure.load.slots import Slots
from gpuwitness.analysis.measure.load.switch_costs import Costs
from gpuwitness.analysis.measure.stays import Stays
from gpuwitness.intervals import Flags, Floats, Ints


@dataclass(frozen=True)
class Pieces:
    """A column for each fact, and a row for each part of a stay that lies in one slot."""

    stay: Ints
    slot: Ints
    held: Floats
    opens: Flags
    """We saw the stay start, in this piece."""
    closes: Flags
    gap: Floats
    """The time since the stay before, where this piece opens one."""
    begin: Floats
    """Nanoseconds into the stay's work, which starts once the cost of entering is paid."""
    span: Floats
    """What entering leaves of `held`."""
    cell: Ints
    """Slot and owner as one index."""
    shape: tuple[int, int]

    @classmethod
    def cut(cls, stays: Stays, owner: Ints, owners: int, slots: Slots, costs: Costs) -> "Pieces":
        first = np.maximum(slots.edges.searchsorted(stays.start, "right") - 1, 0)
        stop = np.minimum(slots.edges.searchsorted(stays.end), len(slots))
        counts = np.maximum(stop - first, 0)
        stay = np.arange(len(stays)).repeat(counts)
        slot = np.arange(len(stay)) - (counts.cumsum() - stop)[stay]
        start, end, seen = stays.start[stay], stays.end[stay], stays.context[stay] >= 0
        since, until = np.maximum(start, slots.edges[slot]), np.minimum(end, slots.edges[1:][slot])
        opens, work_start = (since == start) & seen, start + costs.entry_ns * seen
        at_work = np.maximum(since, work_start)
        return cls(
            stay=stay,
            slot=slot,
            held=(until - since).astype(np.float64),
            opens=opens,
            closes=until == end,
            gap=np.where(opens & (stay > 0), start - stays.end[stay - 1], 0.0),
            begin=(at_work - work_start).astype(np.float64),
            span=np.maximum(until - at_work, 0.0),
            cell=slot * owners + owner[stay],
            shape=(len(slots), owners),
        )

    def by_slot(self, values: Floats) -> Floats:
        return np.bincount(self.slot, values, self.shape[0]).astype(np.float64, copy=False)

    def by_slot_and_owner(self, values: Floats) -> Floats:
        sums = np.bincount(self.cell, values, self.shape[0] * self.shape[1])
        return sums.astype(np.float64, copy=False).reshape(self.shape)
