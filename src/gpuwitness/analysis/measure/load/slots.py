"""What a load estimate takes and gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpuwitness.analysis.measure.process_table import UNSEEN, Owner
from gpuwitness.intervals import Flags, Floats, Interval, Ints

_ROUNDING_POINTS = 0.25
"""How far a sample may be off beyond being cut off."""


@dataclass(frozen=True)
class Slots:
    """Consecutive stretches of time, each inside one sample of the device's load or without any."""

    edges: Ints
    percent: Floats
    """The sample. NaN where there is none."""
    busy: Floats
    """The likeliest busy time, switching included. NaN without a sample."""
    least_busy: Floats
    most_busy: Floats

    @classmethod
    def of_samples(
        cls, edges: Ints, percent: Floats, period: Floats, has_all: Flags | bool = False
    ) -> "Slots":
        """A sample's `period` is more than its slot where we came in half way, unless the slot `has_all` its
        load. A full GPU reads 99.
        """
        length = np.diff(edges).astype(np.float64)
        counted = np.where(has_all, period, length)
        return cls(
            edges,
            percent,
            busy=np.minimum((percent + 0.5 * (percent > 0)) / 100 * counted, length),
            least_busy=np.fmax(counted - (100 - percent + _ROUNDING_POINTS) / 100 * period, 0).clip(
                max=length
            ),
            most_busy=np.fmin((percent + 1 + _ROUNDING_POINTS) / 100 * period, length),
        )

    def __len__(self) -> int:
        return len(self.percent)

    @cached_property
    def length(self) -> Floats:
        return (self.edges[1:] - self.edges[:-1]).astype(np.float64)

    @cached_property
    def is_sampled(self) -> Flags:
        return ~np.isnan(self.percent)

    def sampled_around(self, t_ns: int) -> Interval | None:
        """The slot with that moment inside it, if it has a sample."""
        (found,) = np.nonzero(self.is_sampled & (self.edges[:-1] < t_ns) & (t_ns < self.edges[1:]))
        return Interval(*self.edges[found[0] : found[0] + 2].tolist()) if len(found) else None


@dataclass(frozen=True)
class Shares:
    """Nanoseconds, with a row for each slot and a column for each owner.

    `high` leaves out the time of `UNSEEN` and `RESIDENT`, which could be anyone's.
    """

    slots: Slots
    owners: list[Owner]
    busy: Floats
    low: Floats
    high: Floats
    switching: Floats
    """For each slot. It belongs to nobody."""
    unknown: Floats
    """The part of `high` for which `busy` is a mere guess, since no sample says how much work there was."""

    @classmethod
    def of(
        cls,
        slots: Slots,
        owners: list[Owner],
        figures: Sequence[Floats] | Floats,
        switching: Floats | None = None,
    ) -> "Shares":
        """`figures` are busy, low and high."""
        busy, low, high = figures
        switching = np.zeros(len(slots)) if switching is None else switching
        return cls(slots, owners, busy, low, high, switching, np.zeros_like(high))

    def plus(self, owner: Owner, busy: Floats, high: Floats, unknown: Floats) -> "Shares":
        """With more time in each slot for one owner."""
        owners = list(dict.fromkeys([*self.owners, owner]))
        figures = np.zeros((4, len(self.slots), len(owners)))
        figures[:, :, : len(self.owners)] = self.busy, self.low, self.high, self.unknown
        figures[[0, 2, 3], :, owners.index(owner)] += busy, high, unknown
        figures = np.minimum(figures, self.slots.length[:, None])
        return Shares(self.slots, owners, figures[0], figures[1], figures[2], self.switching, figures[3])


def from_samples(slots: Slots, weights: Mapping[Owner, float]) -> Shares:
    """Per-process samples name whoever was resident, not who worked, so they give a guess and no bound."""
    owners = [*weights, UNSEEN]
    total = sum(weights.values())
    fractions = [weight / total for weight in weights.values()] + [0.0] if total else [1.0]
    busy = np.outer(np.nan_to_num(slots.busy), fractions)
    high = np.zeros_like(busy)
    high[:, -1] = slots.most_busy
    return Shares.of(slots, owners, (busy, np.zeros_like(busy), high))
