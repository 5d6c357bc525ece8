"""A GPU's power over time."""

import math

import numpy as np

from gpuwitness.analysis.summary.lanes.grid import Grids, Key
from gpuwitness.evidence.machine import Gauges
from gpuwitness.intervals import Interval
from gpuwitness.report.bars import Readings
from gpuwitness.units import MS, SECOND

_SHORTEST_NS = 500 * MS
"""The energy counter moves in steps, so it tells nothing of a shorter time."""
_READING_REACH_NS = 3 * SECOND


class PowerBars:
    """From each reading to the next: the rise of the energy counter, or else the later reading's watts."""

    def __init__(self, grids: Grids, period: Interval) -> None:
        self._grids, self._period = grids, period
        self._last: dict[str, Gauges] = {}

    def add(self, reading: Gauges) -> None:
        before = self._last.setdefault(reading.gpu, reading)
        if reading.t_ns <= before.t_ns:
            return
        self._last[reading.gpu] = reading
        start_ns, watts = max(before.t_ns, reading.t_ns - _READING_REACH_NS), reading.power_watts
        first, last = before.energy_millijoules, reading.energy_millijoules
        if (
            first is not None
            and last is not None
            and last >= first
            and reading.t_ns - before.t_ns >= _SHORTEST_NS
        ):
            start_ns, watts = before.t_ns, (last - first) * MS / (reading.t_ns - before.t_ns)
        start_ns, end_ns = max(start_ns, self._period.start_ns), min(reading.t_ns, self._period.end_ns)
        if watts is not None and start_ns < end_ns and math.isfinite(integral := watts * (end_ns - start_ns)):
            row = start_ns, end_ns, end_ns - start_ns, 0, float(integral)
            self._grids.add(Key("power", reading.gpu), Readings._make(np.array([each]) for each in row))
