"""What one file's lanes and processes are called."""

from functools import cached_property
from typing import Any, NamedTuple

from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.process_table import COPIES, HIDDEN, KERNEL, Owner
from gpuwitness.analysis.measure.totals import GpuTotals
from gpuwitness.analysis.summary.build import judges_of
from gpuwitness.analysis.summary.processes import Rows
from gpuwitness.analysis.verdict.decide import Judge
from gpuwitness.pipelines.timeline import from_steps
from gpuwitness.pipelines.timeline.events import Events, Lane
from gpuwitness.pipelines.timeline.raw_events import RawEvents

CLOCK, JOB, GAPS = "Clock", "Job", "Gaps in coverage"
_ORDER = (
    CLOCK,
    JOB,
    from_steps.ENGINE,
    from_steps.UNSEEN_LANE,
    GAPS,
    from_steps.LOAD,
    from_steps.NO_LOAD,
    "Memory",
    "Power",
)
_NOT_A_PROCESS = {
    COPIES: "copies, owner unknown",
    HIDDEN: "other users",
    KERNEL: "kernel or unknown context",
    Owner(None): "unnamed process",
}


class _Who(NamedTuple):
    name: str
    pid: int | None
    driver_pid: int | None
    process: str | None
    role: str | None


class Names:
    """Ask it only once the analysis is over."""

    def __init__(self, file: str, analysis: Analysis, is_profile: bool) -> None:
        self._file, self._analysis, self._is_profile = file, analysis, is_profile
        self._known: dict[tuple[str | None, Owner], _Who] = {}

    @cached_property
    def judges(self) -> dict[str, Judge]:
        """By the UUID of their GPU, in the report's order."""
        return {judge.resolver.uuid: judge for judge in judges_of(self._analysis)}

    def lane(self, gpu: str | None, *path: str) -> Lane:
        groups = (self._file,) if gpu is None else (self._file, self._title(gpu))
        rank = _ORDER.index(path[-1]) if path[-1] in _ORDER else len(_ORDER)
        return Lane(self._file, gpu, (*groups, *path), rank)

    def events(self, raw: RawEvents) -> Events:
        who: dict[str, Any] = {}
        path: tuple[str, ...] = (raw.lane,)
        if isinstance(raw.owner, list):
            known = {owner: self.who(raw.gpu, owner) for owner in set(raw.owner)}
            columns = zip(*map(known.__getitem__, raw.owner), strict=True)
            who = dict(zip(_Who._fields, map(list, columns), strict=True))
        elif raw.owner is not None:
            who = self.who(raw.gpu, raw.owner)._asdict()
            path = (who["name"], raw.lane)
        lane = self.lane(raw.gpu, *path)
        return Events(raw.kind, lane, raw.start_ns, raw.duration_ns, who | raw.fields)

    def who(self, gpu: str | None, owner: Owner) -> _Who:
        if (gpu, owner) not in self._known:
            pid, driver_pid, name, role = self._identify(gpu, owner)
            number = f"driver pid {driver_pid}" if pid is None else f"pid {pid}"
            is_numbered = pid is not None or driver_pid is not None
            title = f"{name} ({number})" if name and is_numbered else name or number
            self._known[gpu, owner] = _Who(_NOT_A_PROCESS.get(owner, title), pid, driver_pid, name, role)
        return self._known[gpu, owner]

    def _identify(
        self, gpu: str | None, owner: Owner
    ) -> tuple[int | None, int | None, str | None, str | None]:
        """As the report's rows do. A CPU's faults are on no GPU, so any that knows the process will do."""
        knowing = (judge for judge in self.judges.values() if owner in judge.resolver.owners)
        if judge := self.judges.get(gpu or "") or next(knowing, None):
            row = Rows(judge, GpuTotals()).row([owner])
            return row.pid, row.driver_pid, row.name, "other" if self._is_profile else row.role
        if process := self._analysis.process_table.process(owner):
            return process.pid, owner.driver_pid, process.name, None
        return owner.driver_pid, owner.driver_pid, None, None

    def _title(self, uuid: str) -> str:
        gpu = device.gpu if (device := self._analysis.devices.get(uuid)) else None
        number = "GPU" if gpu is None or gpu.index is None else f"GPU {gpu.index}"
        return f"{number}: {(gpu and gpu.name) or 'unnamed'} ({uuid[:12]})"
