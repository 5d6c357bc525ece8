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


class ClockReader:
    """Sends a reading when it differs from the one before, and otherwise once a second."""

    def __init__(self, nvml: Nvml, clock: Clock, index: int, uuid: str, period_ns: int) -> None:
        self._nvml, self._clock, self._index, self._uuid = nvml, clock, index, uuid
        self._longest_pause_ns = 2 * period_ns + _LATE_NS
        self._sent = ClockSpeeds(uuid, 0, 0)
        self._read_ns = 0

    def read(self) -> Iterator[ClockSpeeds]:
        nvml, index = self._nvml, self._index
        sm_mhz, memory_mhz = optional(nvml.sm_mhz, index), optional(nvml.memory_mhz, index)
        reasons = optional(nvml.clock_event_reasons, index)
        t_ns, unknown = self._clock.now_ns(), ClockSpeeds(self._uuid, 0, 0)
        if t_ns - self._read_ns > self._longest_pause_ns and self._sent != unknown:
            yield replace(unknown, t_ns=self._read_ns + self._longest_pause_ns // 2)
            self._sent = unknown
        self._read_ns = t_ns
        throttled_by, idle = None if reasons is None else _throttling(reasons), bool((reasons or 0) & _IDLE)
        reading = ClockSpeeds(self._uuid, 0, 0, sm_mhz or None, memory_mhz or None, throttled_by, idle)
        is_due = reading != unknown and t_ns - self._sent.t_ns >= SECOND
        if is_due or reading != replace(self._sent, t_ns=0, valid_ns=0):
            timed = replace(reading, t_ns=t_ns, valid_ns=SECOND + self._longest_pause_ns)
            self._sent = unknown if reading == unknown else timed
            yield timed


def _throttling(reasons: int) -> tuple[ThrottleReason, ...]:
    if reasons & _ITS_CAUSES:
        reasons &= ~_HW_SLOWDOWN
    return tuple(name for bit, name in _THROTTLING.items() if reasons & bit)
