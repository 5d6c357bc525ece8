"""Evidence about the copy and video engines, which the context-switch trace does not show."""

from typing import Literal

from gpuwitness.evidence.processes import ProcessKey
from gpuwitness.evidence.record import Count, Percent, Record, Time
from gpuwitness.units import MS

OtherEngine = Literal["copy", "video"]

GPM_AGE_NS = 200 * MS
"""GPM's counters are renewed every 100 ms, and a reading has been up to 190 ms behind."""


class EngineWork(Record, tag="engine_work", frozen=True):
    """Work on a copy or video engine, from a driver that says whose it was."""

    gpu: str
    engine: OtherEngine
    rows: list[tuple[int, Time, Time, Time]]
    """(pid as in the trace, start, end, time at work between the two)."""
    lost: tuple[Time, Time] | None = None
    """A period from which rows are missing."""


class DeviceCounters(Record, tag="device_counters", frozen=True):
    """What the whole GPU's counters gained between two readings."""

    gpu: str
    start_ns: Time
    end_ns: Time
    received_bytes: Count
    sent_bytes: Count
    """Both over PCIe and NVLink together."""
    pcie_bytes_per_second: Count
    """The most that PCIe can carry in one direction."""
    graphics_percent: Percent | None = None
    """The load of the graphics and compute engine alone."""
    age_ns: Time = 0
    """Each of the two readings may be this much older than its time."""


class ThreadActivity(Record, tag="thread_activity", frozen=True):
    """Whether the processes that hold a context ran on a CPU. Of one in neither list nothing is known."""

    start_ns: Time
    end_ns: Time
    awake: tuple[ProcessKey, ...] = ()
    asleep: tuple[ProcessKey, ...] = ()
    """No thread ran but the driver's own, so they have submitted nothing."""


OtherEngineRecord = EngineWork | DeviceCounters | ThreadActivity
