"""What one file's lanes and processes are called."""

from functools import cached_property
from typing import Any, NamedTuple

from gpuwitness.analysis.reporting import judges_of
from gpuwitness.analysis.roster import COPIES, HIDDEN, KERNEL, Party
from gpuwitness.analysis.rows import Rows
from gpuwitness.analysis.session import Analysis
from gpuwitness.analysis.totals import GpuTotals
from gpuwitness.analysis.verdict import Judge
from gpuwitness.timeline import steps
from gpuwitness.timeline.drafts import Draft
from gpuwitness.timeline.events import Events, Lane

CLOCK, JOB, GAPS = "Clock", "Job", "Gaps in coverage"
_ORDER = (CLOCK, JOB, steps.ENGINE, steps.UNSEEN_LANE, GAPS, steps.LOAD, steps.NO_LOAD, "Memory", "Power")
_NOT_A_PROCESS = {
    COPIES: "copies, owner unknown",
    HIDDEN: "other users",
    KERNEL: "kernel or unknown context",
    Party(None): "unnamed process",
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
        self._known: dict[tuple[str | None, Party], _Who] = {}

    @cached_property
    def judges(self) -> dict[str, Judge]:
        """By the UUID of their GPU, in the report's order."""
        return {judge.scene.uuid: judge for judge in judges_of(self._analysis)}

    def lane(self, gpu: str | None, *path: str) -> Lane:
        groups = (self._file,) if gpu is None else (self._file, self._title(gpu))
        rank = _ORDER.index(path[-1]) if path[-1] in _ORDER else len(_ORDER)
        return Lane(self._file, gpu, (*groups, *path), rank)

    def events(self, draft: Draft) -> Events:
        who: dict[str, Any] = {}
        path: tuple[str, ...] = (draft.lane,)
        if isinstance(draft.owner, list):
            known = {party: self.who(draft.gpu, party) for party in set(draft.owner)}
            columns = zip(*map(known.__getitem__, draft.owner), strict=True)
            who = dict(zip(_Who._fields, map(list, columns), strict=True))
        elif draft.owner is not None:
            who = self.who(draft.gpu, draft.owner)._asdict()
            path = (who["name"], draft.lane)
        lane = self.lane(draft.gpu, *path)
        return Events(draft.kind, lane, draft.start_ns, draft.duration_ns, who | draft.fields)

    def who(self, gpu: str | None, party: Party) -> _Who:
        if (gpu, party) not in self._known:
            pid, driver_pid, name, role = self._identify(gpu, party)
            number = f"driver pid {driver_pid}" if pid is None else f"pid {pid}"
            is_numbered = pid is not None or driver_pid is not None
            title = f"{name} ({number})" if name and is_numbered else name or number
            self._known[gpu, party] = _Who(_NOT_A_PROCESS.get(party, title), pid, driver_pid, name, role)
        return self._known[gpu, party]

    def _identify(
        self, gpu: str | None, party: Party
    ) -> tuple[int | None, int | None, str | None, str | None]:
        """As the report's rows do. A CPU's faults are on no GPU, so any that knows the process will do."""
        knowing = (judge for judge in self.judges.values() if party in judge.scene.parties)
        if judge := self.judges.get(gpu or "") or next(knowing, None):
            row = Rows(judge, GpuTotals()).row([party])
            return row.pid, row.driver_pid, row.name, "other" if self._is_profile else row.role
        if process := self._analysis.roster.process(party):
            return process.pid, party.driver_pid, process.name, None
        return party.driver_pid, party.driver_pid, None, None

    def _title(self, uuid: str) -> str:
        gpu = device.gpu if (device := self._analysis.devices.get(uuid)) else None
        number = "GPU" if gpu is None or gpu.index is None else f"GPU {gpu.index}"
        return f"{number}: {(gpu and gpu.name) or 'unnamed'} ({uuid[:12]})"
