"""Which sources observe this machine."""

from typing import NamedTuple

from gpuwitness.sources import jetson, wsl
from gpuwitness.sources.jetson.board import is_nvgpu
from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.source import SourceSpec
from gpuwitness.units import MS, SECOND


class Pace(NamedTuple):
    """How often to ask. None means as often as a verdict needs here; a monitor has its own wishes."""

    census_ns: int | None = None
    samples_ns: int = SECOND
    drain_ns: int | None = None


def plan(pace: Pace) -> list[SourceSpec]:
    if is_nvgpu():
        return jetson.plan()
    if wsl.is_here():
        return wsl.plan(pace.census_ns or 20 * MS)
    # In a PID namespace a process is identified only by being caught alive, so we look more often.
    # Without CAP_SYS_ADMIN, so is another user's.
    procfs = Procfs()
    census_ns = 50 * MS if procfs.shares_driver_pids and procfs.is_admin() else 20 * MS
    drain_ns = 200 * MS if procfs.shares_driver_pids else 100 * MS
    census_ns, drain_ns = pace.census_ns or census_ns, pace.drain_ns or drain_ns
    return [
        SourceSpec("trace", "gpuwitness.sources.nvidia.trace:TraceSource", {"period_ns": drain_ns}),
        SourceSpec(
            "nvml",
            "gpuwitness.sources.nvidia.census:NvmlSource",
            {"period_ns": census_ns, "samples_ns": pace.samples_ns},
        ),
    ]
