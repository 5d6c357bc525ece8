"""The one analysis behind every command. Live and replayed frames take the same path through it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from gpuwitness.analysis.measure.clocks import WallClock
from gpuwitness.analysis.measure.copies.threads import Sleep
from gpuwitness.analysis.measure.coverage import CoverageLog
from gpuwitness.analysis.measure.device import Device, DeviceRecord
from gpuwitness.analysis.measure.energy import EnergyCounter
from gpuwitness.analysis.measure.kernels.buffer import KernelBuffer
from gpuwitness.analysis.measure.packet_device import PacketDevice
from gpuwitness.analysis.measure.process_table import Clients, Owner, ProcessTable
from gpuwitness.analysis.measure.stay_log import StayLog
from gpuwitness.analysis.measure.totals import Step, Totals
from gpuwitness.analysis.measure.unified_memory.totals import MemoryTotals
from gpuwitness.evidence.activity import ActivityRecord
from gpuwitness.evidence.clients import Caveat, Client, DisplayList, Metered, OpenDevice, RunningTime, Work
from gpuwitness.evidence.coverage import Coverage, Gap, SourceFailed, Unavailable
from gpuwitness.evidence.job import Job, JobEnd, JobScope, Regions
from gpuwitness.evidence.machine import Gauges, Gpu, Host, HostClock, SelftestOutcome, TraceCheck
from gpuwitness.evidence.memory import MemoryRecord
from gpuwitness.evidence.origin import Origin
from gpuwitness.evidence.other_engines import ThreadActivity
from gpuwitness.evidence.processes import Exit, Openers, Process
from gpuwitness.evidence.stream import AnyRecord, Frame
from gpuwitness.intervals import Interval
from gpuwitness.units import SECOND

_JOBLESS_NS = 300 * SECOND
"""A job starts long before this, if there is one."""


def step_for(length_ns: int) -> int:
    """A step costs about the same whatever its length, so a longer capture gets longer ones."""
    return (1 if length_ns < 120 * SECOND else 5 if length_ns < 600 * SECOND else 10) * SECOND


class Analysis:
    """Feed it frames, call `finish`, and give it to `summary.build.build_report`.

    Each settled `Step` is added to `totals` and passed to the `listeners`. Unless `step_ns` fixes it, its
    length follows that of the stream so far.
    """

    def __init__(self, totals: Totals | None = None, step_ns: int | None = None) -> None:
        self.totals = totals or Totals()
        self.listeners: list[Callable[[Step], None]] = []
        self.record_listeners: list[Callable[[AnyRecord, Frame], None]] = []
        """Get each record once, after the analysis has taken it in."""
        self.process_table = ProcessTable()
        self.kernels = KernelBuffer(self.process_table)
        self.clients = Clients()
        self.sleep = Sleep()
        self.wall_clock = WallClock()
        self.coverage_log = CoverageLog()
        self.devices: dict[str, Device] = {}
        self.energy: dict[str, EnergyCounter] = defaultdict(EnergyCounter)
        self.memory = MemoryTotals(self.totals)
        self.selftests: dict[str, SelftestOutcome] = {}
        self.trace_checks: set[TraceCheck] = set()
        self.job: Job | None = None
        self.job_scopes: list[JobScope] = []
        self.missing_ranks: list[int] = []
        """In a report on several captures, the other ranks of this launch that have none."""
        self.job_end: JobEnd | None = None
        self.regions: list[tuple[str, int, int]] = []
        self.stay_logs: dict[str, StayLog] = defaultdict(StayLog)
        self.finished = self._has_regions = False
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
        if not self.coverage_log.accept(frame):
            return
        for record in frame.records:
            self._add(record, frame)
            for listener in self.record_listeners:
                listener(record, frame)
        step_ns = self._step_ns
        for device in self.devices.values():
            if frame.t_ns > device.settled_ns + step_ns:
                self._publish(device.settle(self.coverage_log.watermark_ns, step_ns))
        self.kernels.settle(frame, self.devices)
        condensed_ns = self._condensed_ns or self.coverage_log.start_ns or 0
        if not self.job and frame.t_ns - condensed_ns > _JOBLESS_NS:
            self._condensed_ns = frame.t_ns
            for uuid, device in self.devices.items():
                device.condense()
                self.energy[uuid].forget(device.settled_ns)

    def finish(self) -> None:
        """Settles what is left. No frame may follow."""
        self.finished = True
        for device in self.devices.values():
            self._publish(device.finish(self.coverage_log.end_ns, self._step_ns))
        self.kernels.finish(self.devices, self.coverage_log.end_ns)

    def forget(self, before_ns: int, matched: Callable[[Device], Collection[Owner]]) -> None:
        """For monitors that run for days: drops processes and gaps that ended before then. Not with a job."""
        assert self.job is None
        self.coverage_log.forget(before_ns)
        for device in self.devices.values():
            device.forget(before_ns, matched(device))
        holders = {owner for device in self.devices.values() for owner in device.process_list.lifetimes}
        self.process_table.forget(before_ns, holders)
        self.clients.forget(before_ns, holders)
        self.sleep.forget(before_ns)

    @property
    def job_period(self) -> Interval:
        """From the job's start to its end, or as far as it has come. Without a job, that of the totals."""
        log, job = self.coverage_log, self.job
        if job is None:
            return Interval(max(log.start_ns or 0, self.totals.from_ns), min(log.end_ns, self.totals.to_ns))
        if self.job_end:
            return Interval(job.t_ns, self.job_end.t_ns)
        return Interval(job.t_ns, log.end_ns if self.finished else max(log.watermark_ns, job.t_ns))

    @property
    def _step_ns(self) -> int:
        return self._fixed_step_ns or step_for(self.coverage_log.end_ns - (self.coverage_log.start_ns or 0))

    def _add(self, record: AnyRecord, frame: Frame) -> None:
        self.memory.add(record, frame.source)
        match record:
            case Gpu():
                self._device(record.uuid).add(record, frame.t_ns)
            case _ if isinstance(record, DeviceRecord):
                self._device(record.gpu).add(record, frame.t_ns)
                if isinstance(record, Gauges):
                    self.energy[record.gpu].add(record)
            case Process() | Exit() | Openers():
                self.process_table.add(record)
            case ThreadActivity():
                self.sleep.add(record)
            case Client() | OpenDevice() | DisplayList() | Caveat():
                self.clients.add(record)
            case Metered():
                self._device(record.gpu, PacketDevice)
            case Work() | RunningTime():
                if isinstance(of_packets := self.devices.get(record.gpu), PacketDevice):
                    of_packets.add_time(record)
            case HostClock():
                # Packets and counters are not timed by the date, which WSL2 may set twice a minute.
                is_metered = {type(device) for device in self.devices.values()} == {PacketDevice}
                if jump := self.wall_clock.add(record, minds_date=not is_metered):
                    self.coverage_log.gaps.append(jump)
            case Gap():
                self.coverage_log.gaps.append(record)
            case Coverage() | Unavailable() | SourceFailed():
                self.coverage_log.add(record, frame)
                if isinstance(record, Coverage) and record.kind == "trace":
                    self._device(record.gpu).start_trace(self.coverage_log.intervals(record.gpu, "trace")[-1])
            case Host():
                self.process_table.host = record
            case SelftestOutcome():
                self.selftests[record.gpu] = record
                if record.gpu in self.devices:
                    self.devices[record.gpu].selftest = record
            case TraceCheck():
                self.trace_checks.add(record)
            case Regions():
                self._has_regions = True
                self.regions += (row for row in record.ended if row[1] <= row[2])
            case Job():
                self._start_job(record)
            case JobScope():
                self.job_scopes.append(record)
            case JobEnd():
                self.job_end = record
                if self.job and self.job.attached:
                    self.totals.to_ns = min(self.totals.to_ns, record.t_ns)
                if self.job and self.job.is_block:
                    self.totals.idle_outside.add(record.t_ns)
                for device in self.devices.values():
                    device.mark(record.t_ns)
            case _ if isinstance(record, ActivityRecord):
                self.kernels.add(record, frame, self.totals)
            case _ if not isinstance(record, MemoryRecord | Origin):
                raise TypeError(f"the analysis does not know {type(record).__name__}")

    def _start_job(self, job: Job) -> None:
        self.job = job
        if job.attached:
            self.totals.from_ns = max(self.totals.from_ns, job.t_ns)
            self.totals.gpus.clear()
        if job.is_block:
            self.totals.idle_outside.add(job.t_ns)
        if job.host_pid and job.roots:
            self.process_table.host_pids[job.roots[0]] = job.host_pid
        for device in self.devices.values():
            device.start_job(job)

    def _device(self, uuid: str, kind: type[Device] = Device) -> Device:
        if uuid not in self.devices:
            log = self.coverage_log
            self.devices[uuid] = kind(uuid, log.end_ns, self.process_table, log, self.sleep)
            self.devices[uuid].selftest = self.selftests.get(uuid)
            for t_ns in (self.totals.from_ns, self.totals.to_ns):
                self.devices[uuid].clock_speeds.mark(t_ns)
        return self.devices[uuid]

    def _publish(self, steps: Iterable[Step]) -> None:
        for settled in steps:
            step = replace(settled, energy=self.energy[settled.gpu].allocate(settled.shares))
            self.totals.add(step)
            self.kernels.add_step(step)
            if self._has_regions:
                self.stay_logs[step.gpu].add(step)
            for listener in self.listeners:
                listener(step)
