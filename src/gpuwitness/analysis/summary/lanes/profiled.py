"""The lanes that come from profilers inside processes, and whether each process's are complete."""

from collections import defaultdict

from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.kernels.buffer import NOBODY_NAMED
from gpuwitness.analysis.measure.kernels.overlay import Residency
from gpuwitness.analysis.measure.process_table import Owner
from gpuwitness.analysis.summary.lanes.grid import Grids, Key
from gpuwitness.analysis.summary.lanes.kernels import KernelBars
from gpuwitness.analysis.summary.lanes.names import Names
from gpuwitness.analysis.summary.lanes.ranges import RangeBars
from gpuwitness.evidence.activity import Activities, RangeMarks
from gpuwitness.intervals import Interval


class ProfiledBars:
    """Hands each batch to its process."""

    def __init__(self, analysis: Analysis, grids: Grids, period: Interval) -> None:
        self._analysis, self._grids, self._period = analysis, grids, period
        self._kernels: dict[str, dict[Owner, KernelBars]] = defaultdict(dict)
        self._pids: dict[Owner, int | None] = {}
        self._ranges: dict[int | None, RangeBars] = {}
        self._names: dict[int | None, Names] = defaultdict(Names)

    def add(self, batch: Activities | RangeMarks, t_ns: int) -> None:
        grids, period, pid, names = self._grids, self._period, batch.pid, self._names[batch.pid]
        if isinstance(batch, RangeMarks):
            self._ranges.setdefault(pid, RangeBars(grids, period, pid, names)).add(batch)
            return
        owner = NOBODY_NAMED if pid is None else self._analysis.process_table.listed(pid, t_ns)
        if owner not in (of_gpu := self._kernels[batch.gpu]):
            of_gpu[owner], self._pids[owner] = KernelBars(grids, period, batch.gpu, owner, names), pid
        of_gpu[owner].add(batch)

    def on(self, gpu: str, key: Key) -> Key | None:
        """Ranges show on each GPU on which their process worked."""
        if key.gpu is not None:
            return key if key.gpu == gpu else None
        owners = (owner for owner in reversed(self._kernels[gpu]) if Owner(self._pids[owner]) == key.owner)
        return next((key._replace(owner=owner) for owner in owners), None)

    def names(self, owner: Owner) -> list[str]:
        return list(self._names[self._pids[owner]])

    def settle(self, gpu: str, until_ns: int, residency: Residency) -> None:
        for kernels in self._kernels[gpu].values():
            kernels.settle(until_ns, residency)
        for ranges in self._ranges.values():
            ranges.settle(until_ns)

    def finish(self, end_ns: int) -> None:
        for ranges in self._ranges.values():
            ranges.finish(end_ns)

    def missing(self, owner: Owner, period: Interval) -> list[Interval]:
        """A loss has no time, so it may be anywhere."""
        kernels, pid = self._analysis.kernels, self._pids[owner]
        pauses = kernels.pauses.get(pid or 0, [])
        is_refused = not pauses and any(each.pid in (None, pid) for each in kernels.refusals)
        if is_refused or any(each.pid in (None, pid) for each in kernels.losses):
            return [period]
        cut = (Interval(max(p.from_ns, period.start_ns), min(p.to_ns, period.end_ns)) for p in pauses)
        return [each for each in cut if each.length_ns > 0]
