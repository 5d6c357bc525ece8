"""Puts Windows' clock on the distro's, which is reported to run up to 8% fast."""

from collections import deque
from statistics import median_low
from typing import NamedTuple

from gpuwitness.units import FOREVER, MS

_PROMPT_NS = 20 * MS
"""A slower answer could hide a jump of the clock, so the next is compared with an earlier one."""
_SHORTEST_SPAN_NS = 100 * MS
"""Between readings that are closer together, the round trips' error would swamp the drift."""
_MOST_DRIFT = 0.1


class _Reading(NamedTuple):
    """What to add to Windows' time at one moment, and how much that grows in each of its nanoseconds."""

    theirs_ns: int
    offset_ns: int
    drift: float


class WindowsClock:
    """The offset follows the usual drift of the last few readings, and leaves it only as far as it must."""

    def __init__(self) -> None:
        self.jumped_ns = 0
        """The least by which the last reading shows the clocks to have moved, beyond their drift."""
        self._readings: deque[_Reading] = deque(maxlen=64)
        self._drifts: deque[float] = deque([0.0], maxlen=5)
        self._range_ns = -FOREVER, FOREVER

    def add(self, before_ns: int, theirs_ns: int, after_ns: int) -> None:
        """Windows read its clock between two readings of ours."""
        low, high = before_ns - theirs_ns, after_ns - theirs_ns
        last = self._readings[-1] if self._readings else _Reading(theirs_ns, low, 0)
        span_ns = theirs_ns - last.theirs_ns
        drifted_ns = round(last.drift * span_ns)
        offset_ns = min(max(last.offset_ns + drifted_ns, low), high)
        if (
            span_ns >= _SHORTEST_SPAN_NS
            and abs(drift := (offset_ns - last.offset_ns) / span_ns) <= _MOST_DRIFT
        ):
            self._drifts.append(drift)
        self._readings.append(_Reading(theirs_ns, offset_ns, median_low(self._drifts)))
        was_low, was_high = self._range_ns = self._range_ns[0] + drifted_ns, self._range_ns[1] + drifted_ns
        self.jumped_ns = max(low - was_high, was_low - high, 0)
        if self.jumped_ns or high - low < max(was_high - was_low, _PROMPT_NS):
            self._range_ns = low, high

    def local_ns(self, theirs_ns: int) -> int:
        """The earlier of what the readings on either side say: the later could be past the job's end."""
        after = self._readings[-1]
        for before in reversed(self._readings):
            if before.theirs_ns <= theirs_ns:
                break
            after = before
        return theirs_ns + min(
            each.offset_ns + round(after.drift * (theirs_ns - each.theirs_ns)) for each in (before, after)
        )
