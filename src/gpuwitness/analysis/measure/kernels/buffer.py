"""Holds activities back until the stays around them are settled, and stays until the activities have come."""

from collections import defaultdict
from collections.abc import Callable, Mapping

from gpuwitness.analysis.measure.device import Device
from gpuwitness.analysis.measure.kernels.overlay import LONGEST_WAIT_NS, Residency
from gpuwitness.analysis.measure.kernels.ranges import Ranges
from gpuwitness.analysis.measure.kernels.totals import KernelTotals
from gpuwitness.analysis.measure.load.switch_costs import UNKNOWN_COSTS
from gpuwitness.analysis.measure.process_table import Owner, ProcessTable
from gpuwitness.analysis.measure.totals import Step, Totals
from gpuwitness.evidence import activity
from gpuwitness.evidence.stream import Frame
from gpuwitness.intervals import Interval
from gpuwitness.units import FOREVER, SECOND

_SETTLE_EVERY_NS = SECOND
"""Much of what settling costs does not depend on how much there is to settle."""
NOBODY_NAMED = Owner(None)
"""Whose work it was, where the recording does not say."""


class KernelBuffer:
    """Every process's recorded work on every GPU, and what is missing from it."""

    def __init__(self, process_table: ProcessTable) -> None:
        self.gpus: dict[str, dict[Owner, KernelTotals]] = defaultdict(dict)
        self.losses: list[activity.ActivityLoss] = []
        self.refusals: list[activity.ActivitiesUnavailable] = []
        self.pauses: dict[int, list[Totals]] = defaultdict(list)
        """For a pid, what the trace shows of each stretch in which its profiler was off."""
        self.ranks: dict[int | None, int] = {}
        self.counts_loss = True
        self._ranges: dict[int | None, Ranges] = {}
        self._unrecorded: dict[int | None, list[Interval]] = defaultdict(list)
        self._process_table = process_table
        self.listeners: list[Callable[[str, int, Residency], None]] = []
        """Get a GPU, the time up to which its activities and stays have come, and those stays."""
        self._residencies: dict[str, Residency] = defaultdict(Residency)
        self._delivered_ns: dict[str, int] = {}
        """For each source that has activities."""
        self._settled_ns: dict[str, int] = {}

    def add(self, record: activity.ActivityRecord, frame: Frame, totals: Totals) -> None:
        self._delivered_ns.setdefault(frame.source, -FOREVER)
        match record:
            case activity.ActivityCoverage():
                self.counts_loss &= record.counts_loss
            case activity.ActivityLoss():
                self.losses.append(record)
            case activity.ActivitiesUnavailable():
                self.refusals.append(record)
                if record.pid in self.pauses:  # up to here --kernels recorded its work, which must count once
                    self.pauses[record.pid] = [
                        Totals(max(pause.from_ns, frame.t_ns), pause.to_ns)
                        for pause in self.pauses[record.pid]
                    ]
                    self._unrecorded[record.pid][:] = (
                        Interval(p.from_ns, p.to_ns) for p in self.pauses[record.pid]
                    )
            case activity.ActivityPause():
                period = max(record.start_ns, totals.from_ns), min(record.end_ns, totals.to_ns)
                self.pauses[record.pid].append(Totals(*period))
                self._unrecorded[record.pid].append(Interval(*period))
            case activity.ProcessRank():
                self.ranks[record.pid] = record.rank
            case activity.RangeMarks():
                self._ranges_of(record.pid, totals).add(record)
            case activity.Activities():
                pid = record.pid
                owner = NOBODY_NAMED if pid is None else self._process_table.listed(pid, frame.t_ns)
                if owner not in (workloads := self.gpus[record.gpu]):
                    ranges, pauses = self._ranges_of(pid, totals), self._unrecorded[pid]
                    workloads[owner] = KernelTotals(totals.from_ns, totals.to_ns, ranges, pauses)
                workloads[owner].add(record)

    def on(self, gpu: str) -> dict[Owner, KernelTotals]:
        """Those with any work in the period."""
        return {owner: each for owner, each in self.gpus.get(gpu, {}).items() if each.sums}

    def add_step(self, step: Step) -> None:
        if self._delivered_ns:
            self._residencies[step.gpu].add(step)
        for pause in (each for pauses in self.pauses.values() for each in pauses):
            pause.add(step)

    def settle(self, frame: Frame, devices: Mapping[str, Device]) -> None:
        """After each frame."""
        if frame.source in self._delivered_ns:
            horizons = (each.t_ns for each in frame.records if isinstance(each, activity.ActivityHorizon))
            self._delivered_ns[frame.source] = FOREVER if frame.last else min(horizons, default=frame.t_ns)
            for ranges in self._ranges.values():
                ranges.settle(min(self._delivered_ns.values()))
        for uuid, device in devices.items() if self._delivered_ns else ():
            until_ns = min(device.settled_ns, *self._delivered_ns.values())
            if until_ns >= self._settled_ns.get(uuid, -FOREVER) + _SETTLE_EVERY_NS:
                self._settle(uuid, until_ns, device)

    def finish(self, devices: Mapping[str, Device], end_ns: int) -> None:
        for ranges in self._ranges.values():
            ranges.finish(end_ns)
        if any(t_ns < FOREVER for t_ns in self._delivered_ns.values()):
            self.losses.append(activity.ActivityLoss(None, None, "Their source broke off."))
        for uuid in self.gpus:
            self._settle(uuid, FOREVER, devices.get(uuid))

    def _ranges_of(self, pid: int | None, totals: Totals) -> Ranges:
        if pid not in self._ranges:
            self._ranges[pid] = Ranges(totals.from_ns, totals.to_ns)
        return self._ranges[pid]

    def _settle(self, uuid: str, until_ns: int, device: Device | None) -> None:
        residency, workloads = self._residencies[uuid], self.gpus.get(uuid, {}).values()
        residency.costs = (device and device.costs) or UNKNOWN_COSTS
        if device:
            residency.clock_speeds = device.clock_speeds
        for listener in self.listeners:
            listener(uuid, until_ns, residency)
        for work in workloads:
            work.settle(until_ns, residency)
        residency.forget(min([until_ns, *(work.earliest_pending_ns for work in workloads)]) - LONGEST_WAIT_NS)
        self._settled_ns[uuid] = until_ns
