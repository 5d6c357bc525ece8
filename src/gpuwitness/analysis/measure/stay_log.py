"""Every single stay on one GPU. They are kept only for a job with regions, whose edges can be anywhere."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from gpuwitness.analysis.measure.process_table import Owner
from gpuwitness.analysis.measure.totals import Step
from gpuwitness.intervals import Intervals, Ints
from gpuwitness.units import FOREVER


class OwnStays(NamedTuple):
    """When one owner held the engine, and when it came on to it."""

    held: Intervals
    starts_ns: Ints


class StayLog:
    """Takes each step's stays, from `since_ns` on."""

    def __init__(self) -> None:
        self.since_ns = FOREVER
        self._parts: dict[Owner, list[tuple[Ints, Ints, Ints]]] = defaultdict(list)

    def add(self, step: Step) -> None:
        self.since_ns = min(self.since_ns, step.start_ns)
        for owner in step.stays:
            bars = step.stays_in(owner, step.start_ns, step.end_ns)
            if len(bars.start):
                self._parts[owner].append((bars.start, bars.end, bars.start[bars.stays > 0]))

    def by_owner(self) -> dict[Owner, OwnStays]:
        columns = {
            owner: map(np.concatenate, zip(*parts, strict=True)) for owner, parts in self._parts.items()
        }
        return {p: OwnStays(Intervals.merge(start, end), begun) for p, (start, end, begun) in columns.items()}
