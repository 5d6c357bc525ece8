"""Which sources observe this machine."""

from typing import NamedTuple

from gpuwitness.sources import jetson, wsl
from gpuwitness.sources.jetson.board import is_nvgpu
from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.source import SourceSpec
from gpuwitness.units import MS, SECOND


class PollIntervals(NamedTuple):
    """How often to ask. None means as often as a verdict needs here; a monitor has its own wishes."""

    census_ns: int | None = None
    samples_ns: int = SECOND
    drain_ns: int | None = None
    clocks_ns: int = 100 * MS
    job_is_new: bool = False
    """The job is yet to be started, so a GPU that has only earlier holders needs less attention."""
    shows_idle_gpus: bool = False
    """There is no job, and gauges and clocks are wanted of every GPU alike."""
    alone_samples_ns: int = 0
    """For samples and energy while the job stays the only holder. Each call stalls its allocations."""
    awaits_counters: bool = True
    """The final poll waits until GPM's counters, which lag, cover the moment at which it was asked for."""
    reads_energy: bool = True
    """It is the slowest of NVML's calls, so it is left out where nothing shows it."""


def plan(poll: PollIntervals) -> list[SourceSpec]:
    if is_nvgpu():
        return jetson.plan()
    if wsl.is_here():
        return wsl.plan(poll.census_ns or 20 * MS)
    # In a PID namespace a process is identified only by being caught alive, so we look more often.
    # Without CAP_SYS_ADMIN, so is another user's.
    procfs = Procfs()
    census_ns = 50 * MS if procfs.in_host_pid_namespace and procfs.is_admin() else 20 * MS
    drain_ns = 200 * MS if procfs.in_host_pid_namespace else 100 * MS
    census_ns, drain_ns = poll.census_ns or census_ns, poll.drain_ns or drain_ns
    nvml = poll._asdict() | {"period_ns": census_ns}
    del nvml["census_ns"], nvml["drain_ns"]
    return [
        SourceSpec("trace", "gpuwitness.sources.nvidia.trace:TraceSource", {"period_ns": drain_ns}),
        SourceSpec("nvml", "gpuwitness.sources.nvidia.census:NvmlSource", nvml),
    ]
