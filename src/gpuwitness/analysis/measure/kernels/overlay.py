"""The recent stays on one GPU, kept until the kernels that ran in them are known."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuwitness.analysis.measure.clock_speeds import ClockSpeedLog
from gpuwitness.analysis.measure.kernels.preemption import saves
from gpuwitness.analysis.measure.load.switch_costs import UNKNOWN_COSTS
from gpuwitness.analysis.measure.process_table import UNSEEN, Owner
from gpuwitness.analysis.measure.totals import Step
from gpuwitness.intervals import Flags, Intervals, Ints
from gpuwitness.units import SECOND, US

LONGEST_WAIT_NS = 10 * SECOND
"""Stays are kept for this long, because work that starts later may have waited for them."""
CLOCK_ERROR_NS = 100 * US
"""Between a profiler's times and the trace's."""


class Overlay(NamedTuple):
    """Who held the engine during each of some intervals."""

    untraced: Flags
    """We could not see all of it, or saw nobody at all where work must have run."""
    held_ns: dict[Owner, Ints]
    """0 where it is untraced."""
    stays: dict[Owner, Ints]
    clean: Flags
    """It lies in a single stay."""


class Residency:
    """Each owner's stays, and the latest that is known of the clocks and the cost of a switch."""

    def __init__(self) -> None:
        self.costs = UNKNOWN_COSTS
        self.clock_speeds = ClockSpeedLog()
        self._stays: dict[Owner, Intervals] = {}

    def add(self, step: Step) -> None:
        """A stay that goes on through several steps becomes one again."""
        for owner, (start, end) in step.stays.items():
            start, end = np.maximum(start, step.start_ns), np.minimum(end, step.end_ns)
            if earlier := self._stays.get(owner):
                start, end = np.append(earlier.start, start), np.append(earlier.end, end)
            self._stays[owner] = Intervals.union(start, end)

    def forget(self, before_ns: int) -> None:
        self._stays = {
            owner: Intervals(start[first:], end[first:])
            for owner, (start, end) in self._stays.items()
            if (first := end.searchsorted(before_ns)) < len(end)
        }

    def overlay(self, start: Ints, end: Ints) -> Overlay:
        overlaps = {owner: stays.overlap(start, end) for owner, stays in self._stays.items()}
        stays = sum((met for _, met in overlaps.values()), np.zeros(len(start), np.int64))
        traced = stays > 0
        if unseen := overlaps.pop(UNSEEN, None):
            traced &= unseen[1] == 0
        # Work that seems to reach a little beyond its only stay ran all the same.
        outside = end - start - sum(held_ns for held_ns, _ in overlaps.values())
        clean = traced & (stays == 1) & (outside <= CLOCK_ERROR_NS)
        return Overlay(
            ~traced,
            {owner: (held + outside * clean * met) * traced for owner, (held, met) in overlaps.items()},
            {owner: met * traced for owner, (_, met) in overlaps.items()},
            clean,
        )

    def within(self, start: Ints, end: Ints) -> Iterator[tuple[Owner, Intervals]]:
        """Each owner's stays that lie wholly in one of the intervals."""
        order = start.argsort()
        reach = np.maximum.accumulate(end[order])
        for owner, stays in self._stays.items() if len(order) else ():
            before = start[order].searchsorted(stays.start) - 1
            if (inside := (before >= 0) & (stays.end < reach[before])).any():
                yield owner, Intervals(stays.start[inside], stays.end[inside])

    def saves(self, owner: Owner, start: Ints, end: Ints) -> tuple[Ints, Ints]:
        return saves(self._stays[owner], self.costs, start, end)
