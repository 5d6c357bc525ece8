"""Follows one GPU's SM and memory clock, and the driver's reasons for lowering them."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpuwitness.evidence.clock_speeds import ClockSpeeds, ThrottleReason
from gpuwitness.sources.nvidia.nvml import Nvml, optional
from gpuwitness.sources.system import Clock
from gpuwitness.units import MS, SECOND

_IDLE = 0x1
_THROTTLING: dict[int, ThrottleReason] = {
    0x4: "power_cap",
    0x8: "hw_slowdown",
    0x10: "sync_boost",
    0x20: "thermal",
    0x40: "hw_thermal",
    0x80: "hw_power_brake",
}
"""Of NVML's clock event reasons. 0x2 and 0x100 are settings: the application clocks and the display's."""
_HW_SLOWDOWN, _ITS_CAUSES = 0x8, 0x40 | 0x80
_LATE_NS = 250 * MS
"""If a poll is later than this, the clocks are unknown until it comes."""


class ClockReader:
    """Sends a reading when it differs from the one before, and otherwise once a second."""

    def __init__(self, nvml: Nvml, clock: Clock, index: int, uuid: str, period_ns: int) -> None:
        self._nvml, self._clock, self._index = nvml, clock, index
        self._period_ns, self._longest_pause_ns = period_ns, 2 * period_ns + _LATE_NS
        self._latest = self._unknown = ClockSpeeds(uuid, 0, 0)
        """Without its times, so that two can be compared."""
        self._read_ns = self._sent_ns = 0

    def read(self) -> Iterator[ClockSpeeds]:
        reading, t_ns = self._ask(), self._clock.now_ns()
        if t_ns - self._read_ns > self._longest_pause_ns and self._latest != self._unknown:
            self._latest = self._unknown
            yield replace(self._unknown, t_ns=self._read_ns + self._period_ns)
        self._read_ns = t_ns
        if reading != self._latest or (reading != self._unknown and t_ns - self._sent_ns >= SECOND):
            self._latest, self._sent_ns = reading, t_ns
            yield replace(reading, t_ns=t_ns, valid_ns=SECOND + self._longest_pause_ns)

    def _ask(self) -> ClockSpeeds:
        nvml, index = self._nvml, self._index
        reasons = optional(nvml.clock_event_reasons, index)
        return replace(
            self._unknown,
            sm_mhz=optional(nvml.sm_mhz, index) or None,
            memory_mhz=optional(nvml.memory_mhz, index) or None,
            throttled_by=None if reasons is None else _throttling(reasons),
            idle=bool(reasons and reasons & _IDLE),
        )


def _throttling(reasons: int) -> tuple[ThrottleReason, ...]:
    if reasons & _ITS_CAUSES:
        reasons &= ~_HW_SLOWDOWN
    return tuple(name for bit, name in _THROTTLING.items() if reasons & bit)
