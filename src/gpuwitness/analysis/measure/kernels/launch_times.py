"""Keeps how long one process's launches took, and at which clocks, for each kernel and configuration."""

import itertools

import numpy as np

from gpuwitness.analysis.measure.clock_speeds import ClockSpeedLog
from gpuwitness.analysis.measure.kernels.histograms import Histograms
from gpuwitness.intervals import Flags, Ints

MOST_CONFIGURATIONS = 256
"""Of one kernel. Any further ones count together, as unknown."""

Configurations = dict[tuple[int, int], int]
"""For each packed grid and block of one kernel, the number of its histograms."""


class LaunchTimes:
    """Four histograms for each configuration. The clocks are in MHz, as each clean launch ended."""

    def __init__(self) -> None:
        self.durations, self.clean_durations = Histograms(), Histograms()
        self.sm_clocks, self.memory_clocks = Histograms(), Histograms()
        self._numbers = itertools.count()

    def number(self, known: Configurations, grid: int, block: int) -> int:
        """A new configuration is entered in `known`."""
        if (key := (grid, block)) not in known:
            key = key if len(known) < MOST_CONFIGURATIONS and grid > 0 and block > 0 else (0, 0)
            known.setdefault(key, next(self._numbers))
        return known[key]

    def add(self, numbers: Ints, start: Ints, end: Ints, clean: Flags, clocks: ClockSpeedLog) -> None:
        self.durations.add(numbers, end - start)
        numbers, start, end = numbers[clean], start[clean], end[clean]
        self.clean_durations.add(numbers, end - start)
        for histograms, mhz_at in ((self.sm_clocks, clocks.sm_mhz), (self.memory_clocks, clocks.memory_mhz)):
            known = ~np.isnan(mhz := mhz_at(end))
            histograms.add(numbers[known], mhz[known].astype(np.int64))
