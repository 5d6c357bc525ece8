"""What one GPU's own counters say of copies: how busy its links were, and how much load was not graphics."""

from collections import deque
from typing import NamedTuple

import numpy as np

from gpuwitness.analysis.measure.load.from_packets import overlap
from gpuwitness.analysis.measure.load.slots import Slots
from gpuwitness.analysis.measure.series import Series
from gpuwitness.evidence.other_engines import DeviceCounters
from gpuwitness.intervals import Flags, Floats, Interval, IntervalUnion
from gpuwitness.units import FOREVER, MS, SECOND

QUIET_SHARE = 0.01
"""A link that is busy for less of the time has no queue of copies behind it."""
_MOST_WAIT_NS = 600 * MS


class SlotCounters(NamedTuple):
    """The counters laid over a step's slots. Times are nanoseconds."""

    is_covered: Flags
    link: Floats
    """How long the link needs for the traffic in its busier direction."""
    graphics: Floats
    """The likeliest time at work of the graphics and compute engine. NaN without GPM."""
    most_graphics: Floats
    step_most_graphics: float
    """For all slots together, which is less than their sum since a reading may touch two."""


class Counters:
    """Keeps the link's traffic for the verdict, and the latest readings for the next step."""

    def __init__(self) -> None:
        self.link = Series[float]()
        """The most time that the link needs for the traffic of each reading."""
        self.missed = Series[float]()
        """The periods between readings that no reading covers, and their lengths."""
        self.quiet = IntervalUnion()
        """When no copy was going on."""
        self.pcie_bytes_per_second = 0
        self.covered = Interval(FOREVER, -FOREVER)
        """From the first reading to the last."""
        self.have_ended = False
        self._recent: deque[DeviceCounters] = deque()
        self._read_ns, self._quiet_since_ns = -FOREVER, FOREVER

    def add(self, reading: DeviceCounters) -> None:
        start_ns, end_ns, age_ns = reading.start_ns, reading.end_ns, reading.age_ns
        if end_ns <= start_ns or not reading.pcie_bytes_per_second:
            return
        if -FOREVER < self._read_ns < start_ns:
            self.missed.add(missed := Interval(self._read_ns - age_ns, start_ns), missed.length_ns)
        share, longest = _link_share(reading), Interval(start_ns - age_ns, end_ns)
        self.link.add(longest, share * longest.length_ns)
        since_ns = min(self._quiet_since_ns, start_ns) if self._read_ns == start_ns else start_ns
        self._quiet_since_ns = since_ns if share < QUIET_SHARE else FOREVER
        if self._quiet_since_ns < end_ns - age_ns:
            self.quiet.add(Interval(since_ns, end_ns - age_ns))
        self.covered = Interval(min(self.covered.start_ns, start_ns), end_ns - age_ns)
        self._read_ns, self.pcie_bytes_per_second = end_ns, reading.pcie_bytes_per_second
        self._recent.append(reading)

    def most_link_ns(self, period: Interval) -> list[tuple[int, float]]:
        """When each reading starts, and its most time in the period. Unread time counts in full."""
        ends = Interval(-FOREVER, self.covered.start_ns), Interval(self.covered.end_ns, FOREVER)
        unread = [(max(end.start_ns, period.start_ns), end.shared_ns(period)) for end in ends]
        return sorted([*self.link.times_in(period), *self.missed.times_in(period), *unread])

    def are_awaited(self, edge_ns: int, watermark_ns: int) -> bool:
        """Whether readings are coming in, and the one that covers this moment is still to come."""
        is_behind = edge_ns - SECOND < self.covered.end_ns < edge_ns
        return is_behind and not self.have_ended and watermark_ns < edge_ns + _MOST_WAIT_NS

    def take(self, slots: Slots) -> SlotCounters:
        edges, step_most = slots.edges, 0.0
        covered, link, gpm_covered, graphics, most = np.zeros((5, len(slots)))
        while self._recent and self._recent[0].end_ns <= edges[0]:
            self._recent.popleft()
        for reading in self._recent:
            start_ns, end_ns, age_ns = reading.start_ns, reading.end_ns, reading.age_ns
            if start_ns - age_ns >= edges[-1]:
                break
            likely = overlap(edges, start_ns - age_ns // 2, end_ns - age_ns // 2)
            covered += likely
            link += likely * _link_share(reading)
            if reading.graphics_percent is not None:
                share, possible = reading.graphics_percent / 100, overlap(edges, start_ns - age_ns, end_ns)
                gpm_covered += likely
                graphics += likely * share
                most += np.minimum(possible, most_ns := share * (end_ns - start_ns + age_ns))
                step_most += min(possible.sum(), most_ns)
        missing = gpm_covered < slots.length - MS
        graphics[missing] = most[missing] = np.nan
        is_covered = covered >= slots.length - MS
        return SlotCounters(is_covered, link, graphics, most, np.nan if missing.any() else step_most)

    def forget(self, before_ns: int) -> None:
        for part in (self.link, self.missed, self.quiet):
            part.forget(before_ns)


def _link_share(reading: DeviceCounters) -> float:
    capacity_bytes = reading.pcie_bytes_per_second * (reading.end_ns - reading.start_ns) / SECOND
    return min(1, max(reading.received_bytes, reading.sent_bytes) / capacity_bytes)
