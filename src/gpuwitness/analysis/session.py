"""The one analysis behind every command. Live and replayed frames take the same path through it."""

from collections.abc import Callable, Iterable

from gpuwitness.analysis.activity.workloads import Workloads
from gpuwitness.analysis.clients import Clients
from gpuwitness.analysis.clocks import Calendar
from gpuwitness.analysis.continuity import Continuity
from gpuwitness.analysis.device import Device
from gpuwitness.analysis.matching import match
from gpuwitness.analysis.memory.ledger import MemoryLedger
from gpuwitness.analysis.metered import MeteredDevice
from gpuwitness.analysis.roster import Roster
from gpuwitness.analysis.threads import Sleep
from gpuwitness.analysis.totals import Step, Totals
from gpuwitness.evidence.activity import ActivityRecord
from gpuwitness.evidence.clients import Caveat, Client, DisplayList, Metered, RunningTime, Sighting, Work
from gpuwitness.evidence.coverage import Coverage, Gap, SourceFailed, Unavailable
from gpuwitness.evidence.engine import ClockPair, LoadSamples, Switches
from gpuwitness.evidence.job import Job, JobEnd, JobScope
from gpuwitness.evidence.machine import Gauges, Gpu, Host, HostClock, SelftestOutcome
from gpuwitness.evidence.other_engines import DeviceCounters, EngineWork, ThreadActivity
from gpuwitness.evidence.processes import Census, Exit, Openers, Process
from gpuwitness.evidence.stream import AnyRecord, Frame
from gpuwitness.units import SECOND

_JOBLESS_NS = 300 * SECOND
"""A job starts long before this, if there is one."""


def step_for(length_ns: int) -> int:
    """A step costs about the same whatever its length, so a longer capture gets longer ones."""
    return (1 if length_ns < 120 * SECOND else 5 if length_ns < 600 * SECOND else 10) * SECOND


class Analysis:
    """Feed it frames, call `finish`, and give it to `reporting.build_report`.

    Each settled `Step` is added to `totals` and passed to the `listeners`. Unless `step_ns` fixes it, its
    length follows that of the stream so far.
    """

    def __init__(self, totals: Totals | None = None, step_ns: int | None = None) -> None:
        self.totals = totals or Totals()
        self.listeners: list[Callable[[Step], None]] = []
        self.record_listeners: list[Callable[[AnyRecord, Frame], None]] = []
        """Get each record once, after the analysis has taken it in."""
        self.roster = Roster()
        self.workloads = Workloads(self.roster)
        self.clients = Clients()
        self.sleep = Sleep()
        self.calendar = Calendar()
        self.continuity = Continuity()
        self.devices: dict[str, Device] = {}
        self.memory = MemoryLedger(self.totals)
        self.selftests: dict[str, SelftestOutcome] = {}
        self.job: Job | None = None
        self.job_scopes: list[JobScope] = []
        self.job_end: JobEnd | None = None
        self.finished = False
        self._fixed_step_ns, self._condensed_ns = step_ns, 0

    @classmethod
    def of(
        cls,
        frames: Iterable[Frame],
        totals: Totals | None = None,
        follow: Callable[["Analysis"], None] | None = None,
    ) -> "Analysis":
        """`follow` may add listeners before the first frame."""
        analysis = cls(totals)
        if follow:
            follow(analysis)
        for frame in frames:
            analysis.feed(frame)
        analysis.finish()
        return analysis

    def feed(self, frame: Frame) -> None:
        if not self.continuity.accept(frame):
            return
        for record in frame.records:
            self._add(record, frame)
            if isinstance(record, ActivityRecord):
                self.workloads.add(record, frame, self.totals)
            for listener in self.record_listeners:
                listener(record, frame)
        step_ns = self._step_ns
        for device in self.devices.values():
            if frame.t_ns > device.settled_ns + step_ns:
                self._publish(device.settle(self.continuity.watermark_ns, step_ns))
        self.workloads.settle(frame, self.devices)
        if not self.job and frame.t_ns - (self._condensed_ns or self.continuity.start_ns or 0) > _JOBLESS_NS:
            self._condensed_ns = frame.t_ns
            for device in self.devices.values():
                device.condense()

    def finish(self) -> None:
        """Settles what is left. No frame may follow."""
        self.finished = True
        for device in self.devices.values():
            self._publish(device.finish(self.continuity.end_ns, self._step_ns))
        self.workloads.finish(self.devices)

    def forget(self, before_ns: int) -> None:
        """For monitors that run for days: drops processes and gaps that ended before then. Not with a job."""
        assert self.job is None
        self.continuity.forget(before_ns)
        for device in self.devices.values():
            device.forget(before_ns, match(device, self.roster).groups)
        holders = {party for device in self.devices.values() for party in device.holders.tenures}
        self.roster.forget(before_ns, holders)
        self.clients.forget(before_ns, holders)
        self.sleep.forget(before_ns)

    @property
    def _step_ns(self) -> int:
        return self._fixed_step_ns or step_for(self.continuity.end_ns - (self.continuity.start_ns or 0))

    def _add(self, record: AnyRecord, frame: Frame) -> None:
        self.memory.add(record, frame.source)
        match record:
            case (
                Switches()
                | LoadSamples()
                | Census()
                | ClockPair()
                | Gauges()
                | DeviceCounters()
                | EngineWork()
            ):
                self._device(record.gpu).add(record, frame.t_ns)
            case Gpu():
                self._device(record.uuid).add(record, frame.t_ns)
            case Process() | Exit() | Openers():
                self.roster.add(record)
            case ThreadActivity():
                self.sleep.add(record)
            case Client() | Sighting() | DisplayList() | Caveat():
                self.clients.add(record)
            case Metered() if record.gpu not in self.devices:
                start_ns = self.continuity.end_ns
                self.devices[record.gpu] = MeteredDevice(
                    record.gpu, start_ns, self.roster, self.continuity, self.sleep
                )
            case Work() | RunningTime() if isinstance(metered := self.devices.get(record.gpu), MeteredDevice):
                metered.add_time(record)
            case HostClock():
                if jump := self.calendar.add(record):
                    self.continuity.gaps.append(jump)
            case Gap():
                self.continuity.gaps.append(record)
            case Coverage() | Unavailable() | SourceFailed():
                self.continuity.add(record, frame)
                if isinstance(record, Coverage) and record.kind == "trace":
                    self._device(record.gpu).start_trace(self.continuity.watches(record.gpu, "trace")[-1])
            case Host():
                self.roster.host = record
            case SelftestOutcome():
                self.selftests[record.gpu] = record
                if record.gpu in self.devices:
                    self.devices[record.gpu].selftest = record
            case Job():
                self.job = record
                for device in self.devices.values():
                    device.start_job(record.t_ns)
            case JobScope():
                self.job_scopes.append(record)
            case JobEnd():
                self.job_end = record
                for device in self.devices.values():
                    device.mark(record.t_ns)

    def _device(self, uuid: str) -> Device:
        if uuid not in self.devices:
            self.devices[uuid] = Device(
                uuid, self.continuity.end_ns, self.roster, self.continuity, self.sleep
            )
            self.devices[uuid].selftest = self.selftests.get(uuid)
        return self.devices[uuid]

    def _publish(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self.totals.add(step)
            self.workloads.add_step(step)
            for listener in self.listeners:
                listener(step)
