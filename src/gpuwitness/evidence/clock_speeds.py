"""How fast a GPU's clocks ran, and what held them back."""

from typing import Annotated, Literal

import msgspec

from gpuwitness.evidence.record import Record, Time

ThrottleReason = Literal["power_cap", "thermal", "hw_thermal", "hw_power_brake", "hw_slowdown", "sync_boost"]
Megahertz = Annotated[int, msgspec.Meta(gt=0, le=1 << 32)]


class ClockSpeeds(Record, tag="clock_speeds", frozen=True):
    """One reading of a GPU's clocks. It holds until the next, and at most for `valid_ns`. None is unknown."""

    gpu: str
    t_ns: Time
    valid_ns: Time
    sm_mhz: Megahertz | None = None
    memory_mhz: Megahertz | None = None
    throttled_by: tuple[ThrottleReason, ...] | None = None
    idle: bool = False
    """The driver says that nothing is running, and lowers the clocks for that reason."""
