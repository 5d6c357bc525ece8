"""Starts a monitor's sources. It does not import the analysis, which can so be loaded while they start."""

from gpuwitness.sources import platforms
from gpuwitness.sources.runner.observer import Observer, Timeouts
from gpuwitness.units import MS, SECOND

TIMEOUTS = Timeouts(restart_ns=5 * SECOND)
SHORTEST_NS = 200 * MS
"""Of an interval: the period of the driver's load samples."""


def start(interval_ns: int, reads_energy: bool = True) -> Observer:
    """Waking up is most of a monitor's cost. Every 200 ms is still enough to match pids in a namespace."""
    poll_ns = min(200 * MS, interval_ns // 2)
    samples_ns = min(interval_ns, SECOND) - poll_ns // 2
    polls = platforms.PollIntervals(
        poll_ns, samples_ns, poll_ns, clocks_ns=poll_ns, shows_idle_gpus=True, reads_energy=reads_energy
    )
    return Observer(platforms.plan(polls), TIMEOUTS)
