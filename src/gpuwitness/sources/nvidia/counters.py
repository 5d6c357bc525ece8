"""One GPU's counters of link traffic and graphics load: GPM's from Hopper on, and else PCIe's byte counts."""

import os
from collections.abc import Iterator
from contextlib import suppress

from gpuwitness.evidence.other_engines import GPM_AGE_NS, DeviceCounters
from gpuwitness.sources.nvidia.nvml import LinkCounts, Nvml, NvmlError
from gpuwitness.sources.system import Clock
from gpuwitness.units import MS, SECOND

_GPM_PERIOD_NS = 190 * MS
_FULL_PERCENT, _FULL_PERIOD_NS = 90, 390 * MS
"""So much graphics load leaves no room for load that is only copies, which is all that a monitor asks."""
_PCIE_WRAP_BYTES = 1 << 32


def open_counters(
    nvml: Nvml, clock: Clock, index: int, uuid: str, is_monitor: bool
) -> "GpmCounters | PcieCounters | None":
    """None if the GPU has neither kind. `GPUWITNESS_NO_GPM=1` leaves GPM unused."""
    if os.environ.get("GPUWITNESS_NO_GPM") != "1":
        with suppress(NvmlError):
            return GpmCounters(nvml, clock, index, uuid, is_monitor)
    with suppress(NvmlError):
        return PcieCounters(nvml, clock, index, uuid)
    return None


class GpmCounters:
    """The driver's GPU Performance Monitoring. It gives rates since the reading before."""

    longest_period_ns, age_ns = SECOND, GPM_AGE_NS

    def __init__(self, nvml: Nvml, clock: Clock, index: int, uuid: str, is_monitor: bool) -> None:
        self._nvml, self._clock, self._index, self._uuid = nvml, clock, index, uuid
        self._is_monitor, self._period_ns = is_monitor, _GPM_PERIOD_NS
        self._capacity = nvml.pcie_bytes_per_second(index)
        nvml.gpm_rates(index)
        self._read_ns = clock.now_ns()

    def read(self, final: bool) -> Iterator[DeviceCounters]:
        if not final and self._clock.now_ns() - self._read_ns < self._period_ns:
            return
        rates = self._nvml.gpm_rates(self._index)
        start_ns, self._read_ns = self._read_ns, self._clock.now_ns()
        is_full = rates and rates.graphics_percent >= _FULL_PERCENT
        self._period_ns = _FULL_PERIOD_NS if is_full and self._is_monitor else _GPM_PERIOD_NS
        if rates:
            seconds = (self._read_ns - start_ns) / SECOND
            traffic = round(rates.received * seconds), round(rates.sent * seconds)
            period = start_ns, self._read_ns
            yield DeviceCounters(
                self._uuid, *period, *traffic, self._capacity, rates.graphics_percent, GPM_AGE_NS
            )


class PcieCounters:
    """Byte counts that wrap at 32 bits, so that a reading which comes too late says nothing."""

    age_ns = 0

    def __init__(self, nvml: Nvml, clock: Clock, index: int, uuid: str) -> None:
        self._nvml, self._clock, self._index, self._uuid = nvml, clock, index, uuid
        self._capacity = nvml.pcie_bytes_per_second(index)
        self._wrap_ns = _PCIE_WRAP_BYTES * SECOND // self._capacity
        self.longest_period_ns = self._wrap_ns // 3
        self._before_ns = self._after_ns = clock.now_ns()
        self._counts: LinkCounts = nvml.link_counts(index)

    def read(self, final: bool) -> Iterator[DeviceCounters]:
        before_ns, counts = self._clock.now_ns(), self._nvml.link_counts(self._index)
        after_ns = self._clock.now_ns()
        earlier, self._counts = self._counts, counts
        start_ns, self._after_ns = self._after_ns, after_ns
        longest_ns, self._before_ns = after_ns - self._before_ns, before_ns
        if longest_ns < self._wrap_ns:
            received = (counts.pcie_received - earlier.pcie_received) % _PCIE_WRAP_BYTES
            sent = (counts.pcie_sent - earlier.pcie_sent) % _PCIE_WRAP_BYTES
            received += abs(counts.nvlink_received - earlier.nvlink_received)
            sent += abs(counts.nvlink_sent - earlier.nvlink_sent)
            yield DeviceCounters(self._uuid, start_ns, after_ns, received, sent, self._capacity)
