"""The lanes that come from profilers inside processes, and whether each process's are complete."""

from collections import defaultdict

from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.kernels.buffer import NOBODY_NAMED
from gpuwitness.analysis.measure.kernels.overlay import Residency
from gpuwitness.analysis.measure.process_table import Owner
from gpuwitness.analysis.summary.lanes.grid import Grids
from gpuwitness.analysis.summary.lanes.kernels import KernelBars
from gpuwitness.analysis.summary.lanes.names import Names
from gpuwitness.analysis.summary.lanes.ranges import RangeBars
from gpuwitness.evidence.activity import Activities, RangeMarks
from gpuwitness.intervals import Interval


class ProfiledBars:
    """Hands each batch to its process."""

    def __init__(self, analysis: Analysis, grids: Grids, period: Interval) -> None:
        self.names: dict[Owner | None, Names] = defaultdict(Names)
        self._analysis, self._grids, self._period = analysis, grids, period
        self._kernels: dict[str, dict[Owner, KernelBars]] = defaultdict(dict)
        self._ranges: dict[Owner, RangeBars] = {}

    def add(self, batch: Activities | RangeMarks, t_ns: int) -> None:
        owner = NOBODY_NAMED if batch.pid is None else self._analysis.process_table.listed(batch.pid, t_ns)
        grids, period, names = self._grids, self._period, self.names[owner]
        if isinstance(batch, Activities):
            if owner not in (of_gpu := self._kernels[batch.gpu]):
                of_gpu[owner] = KernelBars(grids, period, batch.gpu, owner, names)
            of_gpu[owner].add(batch)
        else:
            self._ranges.setdefault(owner, RangeBars(grids, period, owner, names)).add(batch)

    def settle(self, gpu: str, until_ns: int, residency: Residency) -> None:
        for kernels in self._kernels[gpu].values():
            kernels.settle(until_ns, residency)
        for ranges in self._ranges.values():
            ranges.settle(until_ns)

    def finish(self, end_ns: int) -> None:
        for ranges in self._ranges.values():
            ranges.finish(end_ns)

    def missing(self, pid: int | None, period: Interval) -> list[Interval]:
        """A loss has no time, so it may be anywhere."""
        kernels = self._analysis.kernels
        pauses = kernels.pauses.get(pid or 0, [])
        is_refused = not pauses and any(each.pid in (None, pid) for each in kernels.refusals)
        if is_refused or any(each.pid in (None, pid) for each in kernels.losses):
            return [period]
        cut = (Interval(max(p.from_ns, period.start_ns), min(p.to_ns, period.end_ns)) for p in pauses)
        return [each for each in cut if each.length_ns > 0]
