"""A capture's readings of its clocks, and how far off they allow its times to be."""

from array import array
from collections import defaultdict

import numpy as np

from gpuwitness.analysis.measure.clocks import GpuClock
from gpuwitness.evidence.engine import ClockPair
from gpuwitness.evidence.machine import HostClock
from gpuwitness.evidence.stream import AnyRecord
from gpuwitness.intervals import Ints
from gpuwitness.units import FOREVER, SECOND

_REACH_NS = 5 * SECOND
"""How long before its first reading and after its last a GPU's clock is taken as known."""


class GpuReadings:
    """Follows the offset that the analysis gives the stays, so that blocks line up with them."""

    def __init__(self) -> None:
        self.error_ns = 0
        """The most by which any reading allows the offset in use to be wrong."""
        self._clock, self._last_ns = GpuClock(), 0
        self._since_ns, self._offsets_ns = array("q"), array("q")

    def add(self, pair: ClockPair) -> None:
        before_ns = self._clock.offset_ns
        self._clock.add(pair)
        offset_ns, self._last_ns = self._clock.offset_ns or 0, pair.gpu_ns
        if offset_ns != before_ns:
            self._since_ns.append(pair.gpu_ns)
            self._offsets_ns.append(offset_ns)
        for used_ns in {offset_ns, offset_ns if before_ns is None else before_ns}:
            errors = (abs(pair.gpu_ns + used_ns - t_ns) for t_ns in (pair.before_ns, pair.after_ns))
            self.error_ns = max(self.error_ns, *errors)

    def covers(self, first_ns: int, last_ns: int) -> bool:
        return self._since_ns[0] - _REACH_NS <= first_ns and last_ns <= self._last_ns + _REACH_NS

    def on_host(self, gpu_ns: Ints) -> Ints:
        index = np.searchsorted(self._since_ns[1:], gpu_ns, "right")
        return gpu_ns + np.array(self._offsets_ns, np.int64)[index]


class Clocks:
    """Follows the clock records of one file."""

    def __init__(self) -> None:
        self.gpus: dict[str, GpuReadings] = defaultdict(GpuReadings)
        self._least_ns, self._most_ns = FOREVER, -FOREVER

    def add(self, record: AnyRecord) -> None:
        if isinstance(record, ClockPair):
            self.gpus[record.gpu].add(record)
        elif isinstance(record, HostClock):
            offset_ns = record.wall_ns - record.t_ns
            self._least_ns, self._most_ns = min(self._least_ns, offset_ns), max(self._most_ns, offset_ns)

    @property
    def uncertainty_ns(self) -> int | None:
        """From a GPU's clock to the monotonic one, and from there to the date."""
        if self._most_ns < self._least_ns:
            return None
        return self._most_ns - self._least_ns + max((gpu.error_ns for gpu in self.gpus.values()), default=0)
