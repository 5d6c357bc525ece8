"""What one file's lanes and processes are called."""

from functools import cached_property
from typing import Any, NamedTuple

from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.process_table import Owner
from gpuwitness.analysis.verdict.facts import GpuFacts, RunFacts
from gpuwitness.pipelines.timeline import from_steps
from gpuwitness.pipelines.timeline.events import Events, Lane
from gpuwitness.pipelines.timeline.from_readings import ENERGY, THROTTLED
from gpuwitness.pipelines.timeline.from_records import SM_CLOCK
from gpuwitness.pipelines.timeline.from_work import IDLE, WAITING
from gpuwitness.pipelines.timeline.raw_events import RawEvents
from gpuwitness.report.labels import Identity, title

CLOCK, JOB, REGIONS, GAPS = "Clock", "Job", "Regions", "Gaps in coverage"
_ENGINE_LANES = from_steps.ENGINE, from_steps.UNSEEN_LANE
_READINGS = from_steps.LOAD, from_steps.NO_LOAD, "Memory", "Power", ENERGY, SM_CLOCK, THROTTLED
_ORDER = (CLOCK, JOB, REGIONS, *_ENGINE_LANES, GAPS, *_READINGS, WAITING, IDLE)


class _Who(NamedTuple):
    """The fields of an event that name its process."""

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
    def gpus(self) -> dict[str, GpuFacts]:
        """By UUID, in the report's order."""
        return {gpu.ids.uuid: gpu for gpu in RunFacts(self._analysis).gpus}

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
            who, role = self._identify(gpu, owner)
            self._known[gpu, owner] = _Who(title(who), who.pid, who.driver_pid, who.name, role)
        return self._known[gpu, owner]

    def _identify(self, uuid: str | None, owner: Owner) -> tuple[Identity, str | None]:
        """A CPU's faults are on no GPU, so any that knows the process will do."""
        knowing = (gpu for gpu in self.gpus.values() if owner in gpu.ids.owners)
        if gpu := self.gpus.get(uuid or "") or next(knowing, None):
            return gpu.ids.identify(owner), "other" if self._is_profile else gpu.final_role(owner)[0]
        process = self._analysis.process_table.process(owner)
        pid, name = (process.pid, process.name) if process else (owner.driver_pid, None)
        return Identity(pid, owner.driver_pid, name), None

    def _title(self, uuid: str) -> str:
        gpu = device.gpu if (device := self._analysis.devices.get(uuid)) else None
        number = "GPU" if gpu is None or gpu.index is None else f"GPU {gpu.index}"
        return f"{number}: {(gpu and gpu.name) or 'unnamed'} ({uuid[:12]})"
