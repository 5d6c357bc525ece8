"""One GPU's SM and memory clock over time."""

from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpuwitness.analysis.measure.load.slots import Slots
from gpuwitness.evidence.clock_speeds import ClockSpeeds, ThrottleReason
from gpuwitness.intervals import Floats, Interval, IntervalUnion, Ints, holes
from gpuwitness.units import FOREVER, MS, SECOND

_EXACT_NS = 300 * SECOND
"""Single readings are kept for at least this long."""
_NEXT_SAMPLE_NS = 400 * MS
"""An idle GPU is taken to stay so for this long, unless a sample says otherwise."""


class ClockState(NamedTuple):
    """What a reading says, without its time."""

    sm_mhz: int | None
    memory_mhz: int | None
    throttled_by: tuple[ThrottleReason, ...] | None
    idle: bool


class ClockSpeedLog:
    """The recent readings. Of older ones it keeps the time in each state from one mark to the next."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._ends: list[int] = []
        self._states: list[ClockState] = []
        self._unloaded, self._unloaded_until_ns = IntervalUnion(), -FOREVER
        self._marks_ns: list[int] = []
        self._sums: list[tuple[Interval, Counter[ClockState]]] = []

    def add(self, reading: ClockSpeeds) -> None:
        if self._starts:
            if reading.t_ns < self._starts[-1]:
                return
            self._ends[-1] = min(self._ends[-1], reading.t_ns)
        self._starts.append(reading.t_ns)
        self._ends.append(reading.t_ns + max(reading.valid_ns, 0))
        self._states.append(
            ClockState(reading.sm_mhz, reading.memory_mhz, reading.throttled_by, reading.idle)
        )
        if reading.t_ns - self._starts[0] > 2 * _EXACT_NS:
            self._add_up(bisect_right(self._starts, reading.t_ns - _EXACT_NS) - 1)

    def add_load(self, slots: Slots) -> None:
        """A GPU without load is idle, whatever reasons the driver gives for its clocks."""
        if not self._ends or slots.edges[0] >= self._ends[-1]:
            return
        for (start_ns, end_ns), percent in zip(pairwise(slots.edges.tolist()), slots.percent, strict=True):
            if not np.isnan(percent):
                self._unloaded_until_ns = end_ns + _NEXT_SAMPLE_NS if percent == 0 else -FOREVER
            if end_ns <= self._unloaded_until_ns:
                self._unloaded.add(Interval(start_ns, end_ns))

    def mark(self, t_ns: int) -> None:
        """A period that is asked for later may start or end here."""
        insort(self._marks_ns, t_ns)

    def sm_mhz(self, times_ns: Ints) -> Floats:
        """The reading that held at each time, or NaN."""
        return self._held(times_ns, [state.sm_mhz for state in self._states])

    def memory_mhz(self, times_ns: Ints) -> Floats:
        return self._held(times_ns, [state.memory_mhz for state in self._states])

    def time_by_state(self, period: Interval) -> Counter[ClockState]:
        """Time without a reading is left out. An old sum counts if most of its time is in the period."""
        times = self._recent(period)
        for covered, summed in self._sums:
            if 2 * covered.shared_ns(period) > covered.length_ns:
                times.update(summed)
        return times

    def throttled(self, period: Interval) -> Iterator[tuple[Interval, tuple[ThrottleReason, ...]]]:
        """Each recent stretch in which the GPU was at work and held back, with the reasons."""
        unloaded = list(self._unloaded.touching(period))
        for n in range(bisect_right(self._ends, period.start_ns), bisect_left(self._starts, period.end_ns)):
            if (reasons := self._states[n].throttled_by) and not self._states[n].idle:
                read = Interval(max(self._starts[n], period.start_ns), min(self._ends[n], period.end_ns))
                yield from ((stretch, reasons) for stretch in holes(unloaded, read))

    def forget(self, before_ns: int) -> None:
        self._sums = [each for each in self._sums if each[0].end_ns >= before_ns]
        self._marks_ns = [t_ns for t_ns in self._marks_ns if t_ns >= before_ns]

    def _held(self, times_ns: Ints, values: list[int | None]) -> Floats:
        ends, mhz = np.array([-FOREVER, *self._ends]), np.array([None, *values], np.float64)
        latest = np.array(self._starts, np.int64).searchsorted(times_ns, "right")
        return np.where(times_ns < ends[latest], mhz[latest], np.nan)

    def _recent(self, period: Interval) -> Counter[ClockState]:
        times = self._as_read(period)
        for start_ns, end_ns in self._unloaded.touching(period):
            unloaded = Interval(max(start_ns, period.start_ns), min(end_ns, period.end_ns))
            for state, ns in self._as_read(unloaded).items():
                times[state] -= ns
                times[state._replace(idle=True)] += ns
        return +times

    def _as_read(self, period: Interval) -> Counter[ClockState]:
        times = Counter[ClockState]()
        for n in range(bisect_right(self._ends, period.start_ns), bisect_left(self._starts, period.end_ns)):
            times[self._states[n]] += period.shared_ns(Interval(self._starts[n], self._ends[n]))
        return times

    def _add_up(self, count: int) -> None:
        """Replaces the oldest readings by sums."""
        first_ns, last_ns, marks = self._starts[0], self._starts[count], self._marks_ns
        inside = marks[bisect_right(marks, first_ns) : bisect_left(marks, last_ns)]
        for start_ns, end_ns in pairwise([first_ns, *inside, last_ns] if first_ns < last_ns else []):
            times = self._recent(Interval(start_ns, end_ns))
            if self._sums and start_ns == first_ns and first_ns not in marks:
                (start_ns, _), earlier = self._sums.pop()
                times.update(earlier)
            self._sums.append((Interval(start_ns, end_ns), times))
        del self._starts[:count], self._ends[:count], self._states[:count]
        del marks[: bisect_left(marks, last_ns)]
        self._unloaded.forget(last_ns)
