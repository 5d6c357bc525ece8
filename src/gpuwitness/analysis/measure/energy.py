"""One GPU's energy counter, and its allocation to those who were at work."""

from bisect import bisect_left, bisect_right
from typing import NamedTuple

import numpy as np

from gpuwitness.analysis.measure.load.slots import Shares
from gpuwitness.evidence.machine import Gauges
from gpuwitness.intervals import Floats, Interval, Ints
from gpuwitness.units import FOREVER, SECOND

_REACH_NS = 2 * SECOND
"""For how long before the first reading and after the latest the nearest power is taken to hold."""


class Energy(NamedTuple):
    """Joules in each slot of a step. Without a load sample they are neither idle nor anyone's."""

    whole: Floats
    idle: Floats
    by_owner: Floats
    """With a column for each of the step's owners."""


class EnergyCounter:
    """The readings, between which the power is taken to be constant."""

    def __init__(self) -> None:
        self._times_ns: list[int] = []
        self._joules: list[float] = []
        self._allocated = -FOREVER, 0.0
        """Up to when, and the counter as it was estimated for then."""
        self._idle_joules_per_ns = np.inf

    def add(self, gauges: Gauges) -> None:
        if gauges.energy_millijoules is None or gauges.t_ns <= (self._times_ns or [-FOREVER])[-1]:
            return
        joules = gauges.energy_millijoules / 1000
        if self._joules and joules < self._joules[-1]:  # the driver was loaded again
            self._times_ns, self._joules, self._allocated = [], [], (-FOREVER, 0.0)
        self._times_ns.append(gauges.t_ns)
        self._joules.append(joules)

    def forget(self, before_ns: int) -> None:
        spent = max(bisect_left(self._times_ns, before_ns) - 2, 0)
        del self._times_ns[:spent], self._joules[:spent]

    def over(self, period: Interval) -> float | None:
        counter = self._at(np.array(period))
        return None if counter is None else float(counter[1] - counter[0])

    def readings_around(self, period: Interval) -> Interval:
        """The times of the nearest two that enclose it."""
        times_ns = [-FOREVER, *self._times_ns, FOREVER]
        return Interval(
            times_ns[bisect_right(times_ns, period.start_ns) - 1],
            times_ns[bisect_left(times_ns, period.end_ns)],
        )

    def allocate(self, shares: Shares) -> Energy | None:
        """Idle time costs the power of the latest stretch without load. The rest goes by busy time.

        Steps come in order. Each begins with the counter at which the last ended, so that no joule is lost
        where that was an estimate.
        """
        slots = shares.slots
        if (counter := self._at(slots.edges)) is None:
            return None
        if self._allocated[0] == slots.edges[0]:
            counter[0] = self._allocated[1]
        counter = np.maximum.accumulate(counter)
        self._allocated = int(slots.edges[-1]), float(counter[-1])
        whole, busy = np.diff(counter), shares.busy * slots.is_sampled[:, None]
        # The counter cannot tell apart the slots between two readings.
        middles = (slots.edges[:-1] + slots.edges[1:]) // 2
        reading = np.array([bisect_left(self._times_ns, t_ns) for t_ns in middles.tolist()])
        idle, by_owner = np.zeros_like(whole), np.zeros_like(busy)
        for these in ((reading == each) & slots.is_sampled for each in np.unique(reading[slots.is_sampled])):
            joules, length_ns, busy_ns = whole[these].sum(), slots.length[these].sum(), busy[these].sum()
            per_ns = joules / length_ns
            if slots.busy[these].any():
                per_ns = min(per_ns, self._idle_joules_per_ns)
            elif length_ns >= SECOND / 2 and self._are_readings_close(middles[these]):
                self._idle_joules_per_ns = per_ns
            idle[these] = per_ns * (slots.length - slots.busy)[these]
            by_owner[these] = busy[these] * (joules - idle[these].sum()) / max(busy_ns, 1)
            whole[these] = idle[these] + by_owner[these].sum(1) if busy_ns >= 1 else whole[these]
        return Energy(whole, idle, by_owner)

    def _are_readings_close(self, times_ns: Ints) -> bool:
        """Between readings that are far apart, the mean power says nothing of an idle second."""
        after = bisect_left(self._times_ns, int(times_ns[0]))
        return not (
            0 < after < len(self._times_ns) and self._times_ns[after] - self._times_ns[after - 1] > _REACH_NS
        )

    def _at(self, times_ns: Ints) -> Floats | None:
        """`times_ns` are in order."""
        known_ns = self._times_ns
        if (
            len(known_ns) < 2
            or times_ns[0] < known_ns[0] - _REACH_NS
            or times_ns[-1] > known_ns[-1] + _REACH_NS
        ):
            return None
        counter = []
        for t_ns in times_ns.tolist():
            n = min(max(bisect_left(known_ns, t_ns), 1), len(known_ns) - 1)
            share = (t_ns - known_ns[n - 1]) / (known_ns[n] - known_ns[n - 1])
            counter.append(self._joules[n - 1] + share * (self._joules[n] - self._joules[n - 1]))
        return np.array(counter)
