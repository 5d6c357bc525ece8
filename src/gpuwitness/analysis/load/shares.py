"""What a load estimate takes and gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpuwitness.analysis.roster import Party
from gpuwitness.analysis.stays import Flags, Floats, Ints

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
    def of_samples(cls, edges: Ints, percent: Floats, period: Floats) -> "Slots":
        """A sample's `period` is more than its slot where we came in half way. A full GPU reads 99."""
        length = np.diff(edges).astype(np.float64)
        return cls(
            edges,
            percent,
            busy=np.minimum(percent + 0.5 * (percent > 0), 100) / 100 * length,
            least_busy=np.fmax(length - (100 - percent + _ROUNDING_POINTS) / 100 * period, 0),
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


@dataclass(frozen=True)
class Shares:
    """Nanoseconds, with a row for each slot and a column for each party.

    `high` leaves out the time of `UNSEEN` and `RESIDENT`, which could be anyone's.
    """

    slots: Slots
    parties: list[Party]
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
        parties: list[Party],
        figures: Sequence[Floats] | Floats,
        switching: Floats | None = None,
    ) -> "Shares":
        """`figures` are busy, low and high."""
        busy, low, high = figures
        switching = np.zeros(len(slots)) if switching is None else switching
        return cls(slots, parties, busy, low, high, switching, np.zeros_like(high))

    def plus(self, party: Party, busy: Floats, high: Floats, unknown: Floats) -> "Shares":
        """With more time in each slot for one party."""
        parties = list(dict.fromkeys([*self.parties, party]))
        figures = np.zeros((4, len(self.slots), len(parties)))
        figures[:, :, : len(self.parties)] = self.busy, self.low, self.high, self.unknown
        figures[[0, 2, 3], :, parties.index(party)] += busy, high, unknown
        figures = np.minimum(figures, self.slots.length[:, None])
        return Shares(self.slots, parties, figures[0], figures[1], figures[2], self.switching, figures[3])
