"""Everything that is measured on one GPU. Time is settled in steps, behind the watermark."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

import msgspec
import numpy as np

from gpuwitness.analysis.measure.clock_speeds import ClockSpeedLog
from gpuwitness.analysis.measure.clocks import GpuClock
from gpuwitness.analysis.measure.copies.engines import OtherEngines
from gpuwitness.analysis.measure.copies.threads import Sleep
from gpuwitness.analysis.measure.coverage import CoverageInterval, CoverageLog
from gpuwitness.analysis.measure.load.copy_load import Separated
from gpuwitness.analysis.measure.load.from_trace import Splitter
from gpuwitness.analysis.measure.load.slots import Shares, Slots, from_samples
from gpuwitness.analysis.measure.load.switch_costs import Costs, calibration_of
from gpuwitness.analysis.measure.occupancy import Occupancy, Span, StayOwners
from gpuwitness.analysis.measure.process_list import ContextLifetime, ProcessList
from gpuwitness.analysis.measure.process_table import (
    HIDDEN,
    KERNEL,
    NOT_PROCESSES,
    RESIDENT,
    Owner,
    ProcessTable,
)
from gpuwitness.analysis.measure.samples import SampleQueue
from gpuwitness.analysis.measure.stays import RESIDENT_CONTEXT, Stays, pid_of
from gpuwitness.analysis.measure.switch_decoder import SwitchDecoder
from gpuwitness.analysis.measure.totals import Step
from gpuwitness.analysis.measure.trace_health import LoadWhileEmpty, Spacing, TraceHealth
from gpuwitness.analysis.measure.use_over_time import Peaks, UseOverTime
from gpuwitness.analysis.measure.xid_errors import XidLog
from gpuwitness.analysis.timing import MISNAMED_NS, PROMPT_POLL_NS, SAMPLE_REACH_NS
from gpuwitness.evidence.clock_speeds import ClockSpeeds
from gpuwitness.evidence.coverage import Gap
from gpuwitness.evidence.engine import LATEST_SAMPLES_NS, ClockPair, LoadSamples, Switches
from gpuwitness.evidence.job import Job
from gpuwitness.evidence.machine import Gauges, Gpu, SelftestOutcome, XidErrors
from gpuwitness.evidence.other_engines import DeviceCounters, EngineWork
from gpuwitness.evidence.processes import Census
from gpuwitness.intervals import Interval, Ints
from gpuwitness.units import FOREVER, MS, SECOND

_LOOKAHEAD_NS = 100 * MS
"""How a stay ended shows in the stays after it."""
_SAMPLE_WAIT_NS = 3 * SECOND
_LONGEST_STEP_NS = 60 * SECOND

_Reading = Gauges | ClockSpeeds | XidErrors
DeviceRecord = _Reading | ClockPair | Switches | LoadSamples | Census | DeviceCounters | EngineWork


class Device:
    """One GPU with a trace of context switches, or with load samples alone."""

    def __init__(
        self, uuid: str, start_ns: int, process_table: ProcessTable, coverage_log: CoverageLog, sleep: Sleep
    ) -> None:
        self.gpu = Gpu(uuid)
        self.gauges: Gauges | None = None
        self.clock_speeds = ClockSpeedLog()
        self.xids = XidLog()
        self.selftest: SelftestOutcome | None = None
        self.decoder = SwitchDecoder(uuid)
        self.process_list = ProcessList(process_table)
        self.other_engines = OtherEngines(process_table, self.process_list, sleep)
        self.trace_health = TraceHealth(uuid)
        self.load_while_empty = LoadWhileEmpty()
        self.kernel_stays = Spacing()
        self.samples = SampleQueue()
        self.traced = Occupancy()
        self.sampled = Occupancy()
        """Samples that showed load, as stays of no length."""
        self.unloaded_since_ns = FOREVER
        """From when none of the device's own samples shows load."""
        self.peaks: Peaks | None = None
        self.use_over_time: UseOverTime | None = None
        """Like `peaks`, it is kept only for a job."""
        self.settled_ns = start_ns
        self.stay_owners = StayOwners(process_table)
        self.hides_other_users = False
        self.keeps_stays = False
        """For `recent_stays`, until they are forgotten."""
        self._kept = [Stays.none()]
        self._coverage_log = coverage_log
        self._clock, self._splitter = GpuClock(), Splitter()
        self._stays = Stays.none()
        self._recorded = 0
        """How many of `_stays` are in the occupancy."""
        self._tracing: CoverageInterval | None = None

    def add(self, record: DeviceRecord | Gpu, t_ns: int) -> None:
        match record:
            case Switches():
                if self._clock.offset_ns is None or self._tracing is None:
                    gap = Gap(record.gpu, "evidence_missing", self.settled_ns, t_ns, "trace")
                    self._coverage_log.gaps.append(gap)
                else:
                    self.decoder.add(record, self._clock.offset_ns, t_ns)
            case LoadSamples():
                self.samples.add(record)
            case Census():
                declared = self._coverage_log.intervals(self.gpu.uuid, "census")
                if not self.peaks and declared and declared[-1].start_ns == t_ns and not record.previous_ns:
                    self.process_list.begin_again()
                self.process_list.add(record)
                if self.peaks and self.process_list.pauses[-1:] == [(record.previous_ns, record.t_ns)]:
                    for t_ns in self.process_list.pauses[-1]:
                        self.mark(t_ns)
                elif self.process_list.changes_ns[-1:] == [record.t_ns]:
                    self.mark(record.t_ns)
                    if record.previous_ns and record.t_ns - record.previous_ns > PROMPT_POLL_NS:
                        self.mark(record.previous_ns)
            case ClockPair():
                if jump := self._clock.add(record):
                    self._coverage_log.gaps.append(jump)
            case Gauges():
                self.gauges = record
                if record.memory_used_bytes is not None:
                    self.process_list.memory.add_gauge(record.memory_used_bytes, record.t_ns)
            case ClockSpeeds():
                self.clock_speeds.add(record)
            case XidErrors():
                self.xids.add(record, t_ns)
            case DeviceCounters():
                self.other_engines.counters.add(record)
            case EngineWork():
                self.other_engines.add_work(record)
            case Gpu():
                fields = msgspec.structs.asdict(record).items()
                known = {name: value for name, value in fields if value is not None}
                self.gpu = msgspec.structs.replace(self.gpu, **known)

    def start_trace(self, interval: CoverageInterval) -> None:
        self._notice_end_of_trace()
        if self.stay_owners.attached_ns is not None:  # the GPU may have been reset or asleep meanwhile
            self._clock = GpuClock()
        self._tracing, self.hides_other_users = interval, interval.coverage.hides_other_users
        self.stay_owners.attach(interval.start_ns)
        self.decoder.attach(interval.start_ns, interval.coverage.starts_empty)

    @property
    def costs(self) -> Costs | None:
        return self._splitter.costs

    @property
    def unrecorded(self) -> Stays:
        """The stays that are not in the occupancy yet, since they end after `settled_ns`."""
        return Stays.join([self._stays[self._recorded :], self.decoder.open_stay()])

    def recent_stays(self) -> Stays:
        """Up to the latest record, whether settled or not."""
        self._assemble()
        self._kept = [Stays.join(self._kept)]
        return Stays.join([*self._kept, self.decoder.open_stay()])

    def start_job(self, job: Job) -> None:
        self.peaks, self.use_over_time = Peaks(), UseOverTime()
        if job.is_block and (attached_ns := self.stay_owners.attached_ns):
            listed = self.process_list
            has_holder = listed.lifetimes or listed.memory.has_unlisted_holder(job.t_ns)
            self.samples.before_block = Interval(attached_ns if has_holder else job.t_ns, job.t_ns)
        self.mark(job.t_ns)

    def mark(self, t_ns: int) -> None:
        self.traced.mark(t_ns)
        self.sampled.mark(t_ns)
        if self.peaks:
            self.clock_speeds.mark(t_ns)

    def settle(self, watermark_ns: int, step_ns: int) -> Iterator[Step]:
        """A step ends with a load sample, unless none has come for a long time."""
        while (due_ns := self.settled_ns + step_ns) + _LOOKAHEAD_NS <= watermark_ns:
            edge_ns = self.samples.edge_near(due_ns)
            if edge_ns is None or edge_ns > due_ns + _SAMPLE_WAIT_NS:
                behind_ns = watermark_ns - _LOOKAHEAD_NS - self._sample_wait_ns()
                if behind_ns < due_ns:
                    return
                is_far_behind = behind_ns - due_ns >= _LONGEST_STEP_NS
                edge_ns = min(behind_ns, edge_ns or FOREVER) if is_far_behind else due_ns
            counters = self.other_engines.counters
            if edge_ns + _LOOKAHEAD_NS > watermark_ns or counters.are_awaited(edge_ns, watermark_ns):
                return
            yield self._step(edge_ns)

    def _sample_wait_ns(self) -> int:
        if not self._coverage_log.intervals(self.gpu.uuid, "samples"):
            return 0
        return _SAMPLE_WAIT_NS + (LATEST_SAMPLES_NS if self.peaks else 0)

    def finish(self, end_ns: int, step_ns: int) -> Iterator[Step]:
        self.other_engines.counters.have_ended = True
        yield from self.settle(end_ns + _LOOKAHEAD_NS, step_ns)
        self._assemble()
        end_ns = max(end_ns, self.decoder.last.t_ns + 1 if self.decoder.last else 0)
        if end_ns > self.settled_ns:
            yield self._step(end_ns)
        self._record_ended(FOREVER)
        if len(stay := self.decoder.open_stay()):
            self._enter(Stays(stay.start, np.array([end_ns]), stay.context, stay.ending))

    def condense(self) -> None:
        """Drops what only a job would need, which grows by every resident whenever one comes or goes."""
        self.traced.condense()
        self.sampled.condense()
        self.process_list.memory_peaks.clear()
        self.process_list.memory.forget(self.settled_ns)
        self.process_list.pauses.clear()
        self.other_engines.forget(self.settled_ns)

    def forget(self, before_ns: int, matched: Collection[Owner]) -> None:
        """A `matched` pid is known by its first stay, however long ago that was. So is any holder's."""
        self.other_engines.forget(self.settled_ns)
        self._kept = [Stays.join(self._kept).between(before_ns, FOREVER)]
        for part in (self.process_list, self.sampled, self.trace_health, self.load_while_empty):
            part.forget(before_ns)
        self.clock_speeds.forget(before_ns)
        self.xids.forget(before_ns)
        holders = self.process_list.lifetimes
        pids = (Owner(owner.driver_pid) for owner in holders if owner.driver_pid)
        self.traced.forget(before_ns, {*matched, *holders, *pids, *[HIDDEN] * bool(holders)})

    def _step(self, end_ns: int) -> Step:
        start_ns, self.settled_ns = self.settled_ns, end_ns
        self._assemble()
        stays = Stays.join([self._stays, self.decoder.open_stay()])
        slots = self.samples.take_slots(start_ns, end_ns)
        self.clock_speeds.add_load(slots)
        if len(loaded_ns := slots.edges[1:][slots.percent > 0]):
            self.unloaded_since_ns = int(loaded_ns[-1])
        elif slots.is_sampled.any():
            self.unloaded_since_ns = min(self.unloaded_since_ns, start_ns)
        weights = self._weigh_samples(stays, start_ns, end_ns)
        traced = self._coverage_log.touches(self.gpu.uuid, "trace", start_ns, end_ns)
        nearby = stays.between(start_ns - SAMPLE_REACH_NS, end_ns + _LOOKAHEAD_NS)
        if self._tracing and self._tracing.coverage.evicts_idle:
            self.load_while_empty.add(slots, nearby, self._tracing.start_ns)
        step = self._share_out(slots, nearby if traced else None, weights)
        self._keep_for_the_job(step)
        self._record_ended(end_ns)
        return step

    def _share_out(self, slots: Slots, stays: Stays | None, weights: dict[Owner, float]) -> Step:
        """Splits the load between the stays or, without a trace, by the per-process samples."""
        period = Interval(int(slots.edges[0]), int(slots.edges[-1]))
        owned = self.stay_owners.assign(stays) if stays else None
        by_owner = owned.by_owner if owned else {}
        on_engine = [list(weights)] * len(slots) if stays is None else _on_engine(by_owner, slots.edges)
        load, copy_owner = self.other_engines.separate(
            slots, on_engine, slots.length if stays is None else stays.spanned(slots.edges)
        )
        if owned:
            known = calibration_of(self.gpu, self.selftest)
            shares = self._splitter.split(owned.stays, owned.contexts, owned.owners, load.graphics, known)
        elif stays is None:
            shares = from_samples(load.graphics, weights)
        else:  # the engine was empty, so any load was another engine's
            shares = Shares.of(slots, [], np.zeros((3, len(slots), 0)))
            most = slots.most_busy * (slots.percent > 0)
            load = Separated(slots, np.nan_to_num(slots.busy), most, load.is_unknown & False)
        shares = replace(shares, slots=slots)
        # The clients of MPS all run under the first one's pid.
        clients = {owner for owner, t in self.process_list.during(period).items() if "mps" in t.kinds}
        shares.low[:, [owner in clients for owner in shares.owners]] = 0
        is_unsampled = ~slots.is_sampled & (slots.edges[1:] > self.samples.bridged_until_ns)
        shares.unknown[load.is_unknown] = (shares.high - shares.low)[load.is_unknown]
        shares.unknown[is_unsampled] = shares.high[is_unsampled]
        if has_copies := load.most_copies.any():
            unknown = load.most_copies * load.is_unknown
            shares = shares.plus(copy_owner, load.copies, load.most_copies, unknown)
        attached_ns = self.stay_owners.attached_ns if owned else None
        copier = copy_owner if has_copies else None
        return Step(self.gpu.uuid, shares, by_owner, stays is not None, attached_ns, copier)

    def _keep_for_the_job(self, step: Step) -> None:
        if self.peaks and self.use_over_time:
            self.peaks.add(step.shares)
            self.use_over_time.add(step)

    def _assemble(self) -> None:
        self._notice_end_of_trace()
        before = self.decoder.last
        stays, gaps = self.decoder.assemble(self._coverage_log.end_ns)
        self._coverage_log.gaps += gaps
        self._stays = Stays.join([self._stays, stays])
        self._kept += [stays] * self.keeps_stays
        if self._tracing and self._tracing.coverage.silent_loss and not self._tracing.coverage.evicts_idle:
            self.trace_health.look_for_holes(before, Stays.join([stays, self.decoder.open_stay()]))

    def _notice_end_of_trace(self) -> None:
        if (interval := self._tracing) and interval.broke_off:
            self.decoder.lose_sight(interval.end_ns)
            self._tracing = None

    def _weigh_samples(self, stays: Stays, start_ns: int, end_ns: int) -> dict[Owner, float]:
        """Per-process samples name the first resident, check on the trace, and stand in for it."""
        weights: dict[Owner, float] = defaultdict(float)
        for t_ns, pid, percent in self.samples.take_processes(end_ns):
            owner = self.process_list.owner(pid, t_ns)
            lifetime = self.process_list.lifetimes.get(owner)
            if self._is_host_pid(pid, stays, is_listed=lifetime is not None):
                owner, lifetime = Owner(pid), None
                if self._may_be_misnamed(t_ns):
                    continue
            elif not lifetime or t_ns < lifetime.first_ns + (0 if lifetime.preexisting else MISNAMED_NS):
                continue
            if self.stay_owners.resident == RESIDENT and lifetime and self._is_older_than_trace(lifetime):
                around = stays.between(t_ns - 5 * MS, t_ns + 5 * MS).context.tolist()
                self.stay_owners.resident = owner if around == [RESIDENT_CONTEXT] else RESIDENT
            if percent > 0:
                self.sampled.add_span(owner, Span(t_ns, t_ns, t_ns, 0, 1))
            # NVML holds back a dead process's last sample until its pid is reused, long after its stays.
            if percent > 0 and t_ns >= start_ns - SAMPLE_REACH_NS:
                weights[owner] += percent
                self._check_trace(stays, owner, t_ns)
        return weights

    def _is_older_than_trace(self, lifetime: ContextLifetime) -> bool:
        return lifetime.preexisting or lifetime.first_ns < (self.stay_owners.attached_ns or 0)

    def _is_host_pid(self, pid: int, stays: Stays, is_listed: bool) -> bool:
        """Whether a sample names a process as the trace does, where the process list has other numbers."""
        declared = self._coverage_log.intervals(self.gpu.uuid, "samples")
        if not (declared and declared[-1].coverage.has_driver_pids) or Owner(pid) in NOT_PROCESSES:
            return False
        lists_host_pid = Owner(pid) in self.process_list.lifetimes
        return not lists_host_pid and (not is_listed or pid in pid_of(stays.context))

    def _may_be_misnamed(self, t_ns: int) -> bool:
        """We cannot tell which listed process a host pid is, so any that came about then may be it."""
        newcomers = (each for each in self.process_list.lifetimes.values() if not each.preexisting)
        return any(-_SAMPLE_WAIT_NS < t_ns - each.first_ns < MISNAMED_NS for each in newcomers)

    def _check_trace(self, stays: Stays, loaded: Owner, t_ns: int) -> None:
        first = stays.end.searchsorted(t_ns - SAMPLE_REACH_NS)
        nearby = stays.context[first : stays.start.searchsorted(t_ns + 50 * MS)]
        is_shown = loaded.driver_pid is not None and loaded.driver_pid in pid_of(nearby)
        if not is_shown and self._coverage_log.covers(self.gpu.uuid, "trace", t_ns, t_ns):
            on_engine = {self.stay_owners.of(context, t_ns) for context in set(nearby.tolist())}
            self.trace_health.compare(loaded, on_engine, t_ns)

    def _record_ended(self, end_ns: int) -> None:
        """Enters the stays that have ended in the occupancy, and drops those that no step needs any more."""
        ended = max(self._recorded, int(self._stays.end.searchsorted(end_ns)))
        if ended > self._recorded:
            self._enter(self._stays[self._recorded : ended])
        spent = min(ended, int(self._stays.end.searchsorted(end_ns - SAMPLE_REACH_NS)))
        self._stays, self._recorded = self._stays[spent:], ended - spent

    def _enter(self, stays: Stays) -> None:
        self.stay_owners.note_first(stays)
        by_owner = self.stay_owners.assign(stays).by_owner
        for owner, (start, _) in by_owner.items():
            if owner not in self.traced.spans:
                self.mark(int(start[0]))
        for owner, (start, end) in by_owner.items():
            self.traced.add(owner, start, end)
        if KERNEL in by_owner:  # the first resident's stay began at some time before the trace
            self.kernel_stays.add(
                t for t in by_owner[KERNEL][0].tolist() if t != self.stay_owners.attached_ns
            )


def _on_engine(stays: dict[Owner, tuple[Ints, Ints]], edges: Ints) -> list[list[Owner]]:
    """For each slot, those who came on to the engine in it, or held the engine throughout."""
    found: list[list[Owner]] = [[] for _ in edges[1:]]
    for owner, (start, end) in stays.items():
        begun = start.searchsorted(edges)
        holds = (begun[:-1] > 0) & (end[begun[:-1] - 1] >= edges[1:])
        for slot in np.flatnonzero((np.diff(begun) > 0) | holds).tolist():
            found[slot].append(owner)
    return found
