"""One GPU's load samples, waiting for their step."""

from collections import deque

import numpy as np

from gpuwitness.analysis.measure.load.slots import Slots
from gpuwitness.evidence.engine import LoadSamples
from gpuwitness.intervals import Interval
from gpuwitness.units import FOREVER, MS

JITTER_NS = 20 * MS
_UNEVEN_NS = 4 * MS
"""Samples close within 2 ms of their period, and can be read at once."""
_BLIND_SLOT_NS = 200 * MS
_MOST_BLIND_SLOTS = 500
"""In one step, so that a silence of years costs no more than one of minutes."""


class SampleQueue:
    """Cuts the device's samples into each step's slots."""

    def __init__(self) -> None:
        self._device: deque[tuple[int, int, float]] = deque()
        self.bridged_until_ns = 0
        """The next sample is not yet due at this time. Until then the load is taken to go on as it was."""
        self._processes: list[tuple[int, int, float]] = []
        self.loaded_until_ns = -FOREVER
        """The end of the latest sample that shows load."""
        self.before_block: Interval | None = None
        """Up to a block's start, from the trace's unless the GPU is empty. `watch()` begins inside one sample
        with both only if nobody else is there, so all of that sample's load is the block's."""
        self._latest: deque[Interval] = deque(maxlen=5)

    def add(self, samples: LoadSamples) -> None:
        for sample in samples.device:
            if sample[0] < sample[1] and (not self._device or sample[1] > self._device[-1][1]):
                self._device.append(sample)
                self._latest.append(Interval(*sample[:2]))
                self.loaded_until_ns = sample[1] if sample[2] else self.loaded_until_ns
        self._processes += samples.processes

    def closed_by_ns(self, t_ns: int) -> int | None:
        """When the sample with that moment in it will have closed, by the period of the latest ones."""
        if not self._latest:
            return None
        period_ns = sorted(each.length_ns for each in self._latest)[len(self._latest) // 2]
        return t_ns + (self._latest[-1].end_ns - t_ns - _UNEVEN_NS) % period_ns + 2 * _UNEVEN_NS

    def edge_near(self, t_ns: int) -> int | None:
        """The first end of a sample at about `t_ns` or later."""
        return next((end for _, end, _ in self._device if end >= t_ns - JITTER_NS), None)

    def take_slots(self, start_ns: int, end_ns: int) -> Slots:
        rows: list[tuple[int, float, float, bool]] = []  # end, percent, period, has all its load
        t_ns, blind_ns = start_ns, max(_BLIND_SLOT_NS, (end_ns - start_ns) // _MOST_BLIND_SLOTS)
        while t_ns < end_ns:
            while self._device and self._device[0][1] <= t_ns:
                self._device.popleft()
            begin, end, percent = self._device[0] if self._device else (end_ns, end_ns, 0)
            idle = self.before_block
            has_all = bool(idle and begin < idle.start_ns and idle.end_ns < end)
            if idle and has_all and t_ns < idle.end_ns:
                t_ns = min(idle.end_ns, end_ns)
                rows.append((t_ns, np.nan, np.nan, False))
            elif begin <= t_ns:
                t_ns = min(end, end_ns)
                rows.append((t_ns, percent, end - begin, has_all))
                self.bridged_until_ns = end + 2 * (end - begin) + JITTER_NS
            else:
                t_ns = min(begin, end_ns, t_ns + blind_ns)
                rows.append((t_ns, np.nan, np.nan, False))
        ends, percents, periods, wholes = map(np.array, zip(*rows, strict=True))
        edges = np.array([start_ns, *ends])
        return Slots.of_samples(edges, percents.astype(np.float64), periods.astype(np.float64), wholes)

    def take_processes(self, end_ns: int) -> list[tuple[int, int, float]]:
        """(time, pid, percent). A process's sample is stamped a hair off the device's."""
        due = sorted(sample for sample in self._processes if sample[0] <= end_ns + JITTER_NS)
        self._processes = [sample for sample in self._processes if sample[0] > end_ns + JITTER_NS]
        return due
