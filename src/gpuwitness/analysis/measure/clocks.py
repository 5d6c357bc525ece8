"""Puts the GPU's clock and the calendar on the monotonic clock, and notices when they jump."""

from gpuwitness.evidence.coverage import Gap
from gpuwitness.evidence.engine import ClockPair
from gpuwitness.evidence.machine import HostClock
from gpuwitness.units import MS, SECOND, US, format_duration

_PLAY_NS = 5 * US
_GPU_JUMP_NS = 20 * MS
_HOST_JUMP_NS = SECOND // 2
_SLEW = 0.001
"""NTP may run the host's clock this much fast or slow."""


class GpuClock:
    """The offset from one GPU's clock to the monotonic clock."""

    def __init__(self) -> None:
        self.offset_ns: int | None = None
        """Add it to a GPU time."""
        self._read_ns = 0

    def add(self, pair: ClockPair) -> Gap | None:
        """Keeps the offset while readings agree with it: each new one would bend a stay by its own error."""
        low, high = pair.before_ns - pair.gpu_ns, pair.after_ns - pair.gpu_ns
        error_ns = 0 if self.offset_ns is None else max(low - self.offset_ns, self.offset_ns - high)
        if self.offset_ns is None:
            self.offset_ns = (low + high) // 2
        elif error_ns > _PLAY_NS:  # the middle of a reading that was kept waiting is far from the truth
            margin_ns = min((high - low) // 2, 2 * _PLAY_NS)
            self.offset_ns = min(max(self.offset_ns, low + margin_ns), high - margin_ns)
        previous_ns, self._read_ns = self._read_ns, pair.after_ns
        if error_ns <= _GPU_JUMP_NS + _SLEW * abs(pair.after_ns - previous_ns):
            return None
        detail = f"the GPU's clock jumped by {format_duration(error_ns)}"
        return Gap(pair.gpu, "clock_jump", previous_ns, pair.after_ns, detail)


class WallClock:
    """The offset from the monotonic clock to Unix time."""

    def __init__(self) -> None:
        self._last: HostClock | None = None

    def unix_ns(self, t_ns: int) -> int:
        """By the latest reading, so that every time in one report is on the same footing."""
        return t_ns + (self._last.wall_ns - self._last.t_ns if self._last else 0)

    def add(self, clock: HostClock, minds_date: bool = True) -> Gap | None:
        previous, self._last = self._last, clock
        if previous is None:
            return None
        elapsed_ns = clock.t_ns - previous.t_ns
        if (asleep_ns := clock.boot_ns - previous.boot_ns - elapsed_ns) > _HOST_JUMP_NS:
            detail = f"the machine was suspended for {format_duration(asleep_ns)}"
        elif minds_date and (step_ns := abs(clock.wall_ns - previous.wall_ns - elapsed_ns)) > _HOST_JUMP_NS:
            detail = f"the date was set by {format_duration(step_ns)}"
        else:
            return None
        return Gap(None, "clock_jump", previous.t_ns, clock.t_ns, detail)
