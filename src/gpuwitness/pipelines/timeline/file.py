"""One capture, profile or contiguous part of a history as events, with its gaps."""

import shlex
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.kernels.buffer import NOBODY_NAMED
from gpuwitness.analysis.measure.process_table import Owner
from gpuwitness.analysis.measure.totals import Step
from gpuwitness.analysis.summary.build import build_report
from gpuwitness.analysis.summary.processes import Rows
from gpuwitness.analysis.verdict.facts import GpuFacts
from gpuwitness.evidence.activity import Activities, ActivityLoss, RangeMarks
from gpuwitness.evidence.memory import MemoryGap
from gpuwitness.evidence.origin import Origin
from gpuwitness.evidence.stream import AnyRecord, Frame
from gpuwitness.intervals import Interval
from gpuwitness.pipelines.timeline.clocks import Clocks
from gpuwitness.pipelines.timeline.events import Events, Kind
from gpuwitness.pipelines.timeline.from_ranges import RangeConverter
from gpuwitness.pipelines.timeline.from_readings import ReadingConverter
from gpuwitness.pipelines.timeline.from_records import RecordConverter
from gpuwitness.pipelines.timeline.from_steps import StepConverter
from gpuwitness.pipelines.timeline.from_work import WorkConverter
from gpuwitness.pipelines.timeline.lanes import GAPS, JOB, REGIONS, Names
from gpuwitness.pipelines.timeline.raw_events import RawEvents, Spool
from gpuwitness.pipelines.timeline.shared_engine import completed
from gpuwitness.report import Region, Report


class TimelineGap(NamedTuple):
    """A period without evidence, and why."""

    code: str
    start_ns: int
    end_ns: int
    detail: str
    pid: int | None = None


def of_gpu(gpu: GpuFacts) -> Iterator[TimelineGap]:
    """The report's gaps, those outside the job's life, and the time without a trace."""
    uuid, log = gpu.ids.uuid, gpu.ids.analysis.coverage_log
    for gap in dict.fromkeys([*gpu.coverage.gaps, *log.gaps, *log.failures()]):
        if gap.gpu in (None, uuid):
            yield TimelineGap(gap.code, gap.start_ns, min(gap.end_ns, log.end_ns), gap.detail)
    refusal = None if log.intervals(uuid, "trace") else log.refusal(uuid, "trace")
    for period in log.untraced(uuid, Interval(log.start_ns or 0, log.end_ns)):
        yield TimelineGap("not_traced", *period, refusal.cause if refusal else "")


def of_file(analysis: Analysis, losses: Iterable[ActivityLoss | MemoryGap]) -> Iterator[TimelineGap]:
    """Profilers do not say when they lost something, so such a gap spans the file."""
    start_ns, end_ns = analysis.coverage_log.start_ns or 0, analysis.coverage_log.end_ns
    if not analysis.devices:
        causes = sorted({refusal.cause for refusal in analysis.coverage_log.refusals.values()})
        yield TimelineGap("no_gpu", start_ns, end_ns, "; ".join(causes))
    for loss in losses:
        code = "activities_lost" if isinstance(loss, ActivityLoss) else f"memory_{loss.code}"
        yield TimelineGap(code, start_ns, end_ns, loss.detail, loss.pid)
    for each in analysis.kernels.refusals:
        yield TimelineGap("activities_unavailable", start_ns, end_ns, each.cause, each.pid)


class Recording:
    """Notes down what passes through an analysis. Events are on the file's own clock."""

    def __init__(self, file: str, spool: Spool, analysis: Analysis, is_history: bool) -> None:
        """Call `finish` once the analysis has had its frames."""
        self.file, self.analysis, self.is_history, self.clocks = file, analysis, is_history, Clocks()
        self.origin: Origin | None = None
        self._spool, self._records = spool, RecordConverter(analysis.process_table)
        self._steps: dict[str, StepConverter] = {}
        self._readings: dict[str, ReadingConverter] = {}
        self._work: dict[tuple[str, Owner], WorkConverter] = {}
        self._ranges: dict[Owner, RangeConverter] = {}
        self._losses: dict[ActivityLoss | MemoryGap, None] = {}
        analysis.record_listeners.append(self._add_record)
        analysis.listeners.append(self._add_step)

    def finish(self) -> None:
        analysis = self.analysis
        self._note(raw for converter in self._steps.values() for raw in converter.finish())
        self._note(raw for converter in self._readings.values() for raw in converter.finish())
        self._note(raw for each in self._ranges.values() for raw in each.finish(analysis.coverage_log.end_ns))
        for work in self._work.values():
            work.finish()
        self.names = Names(self.file, analysis, is_profile=self.origin is not None)
        self.span_ns = analysis.coverage_log.start_ns or 0, analysis.coverage_log.end_ns
        """Of what has been read."""
        self.is_cut_off = analysis.finished and analysis.coverage_log.is_cut_off and not self.is_history

    @property
    def is_dated(self) -> bool:
        is_undated = self.origin is not None and "undated" in self.origin.caveats
        return not is_undated and self.clocks.uncertainty_ns is not None

    def events(self) -> Iterator[Events]:
        rows: dict[str, Rows] = {}
        if self.analysis.job or self._work:
            yield from self._job(build_report(self.analysis, on_rows=rows.__setitem__))
        yield from self._gaps(None, of_file(self.analysis, self._losses))
        if self.is_cut_off:
            end_ns = self.span_ns[1]
            yield from self._gaps(None, [TimelineGap("capture_cut_off", end_ns, end_ns, "")])
        for uuid, gpu in self.names.gpus.items():
            if window := gpu.window:
                lane = self.names.lane(uuid, JOB)
                yield Events.one("window", lane, window.start_ns, window.end_ns, name="the job's window")
            yield from self._gaps(uuid, of_gpu(gpu))
        yield from map(self.names.events, completed(self._spool, rows, self.names))

    def noted(self, *kinds: Kind) -> Iterator[Events]:
        """Stays and work, without the cost of the rest."""
        return (self.names.events(raw) for raw in self._spool if raw.kind in kinds)

    def _add_record(self, record: AnyRecord, frame: Frame) -> None:
        self.clocks.add(record)
        self._note(self._records.add(record, frame.t_ns))
        if isinstance(record, Origin):
            self.origin = record
        elif isinstance(record, ActivityLoss | MemoryGap):
            self._losses[record] = None
        elif isinstance(record, Activities | RangeMarks):
            table = self.analysis.process_table
            self._add_work(
                record, NOBODY_NAMED if record.pid is None else table.listed(record.pid, frame.t_ns)
            )

    def _add_work(self, record: Activities | RangeMarks, owner: Owner) -> None:
        if isinstance(record, RangeMarks):
            self._note(self._ranges.setdefault(owner, RangeConverter(owner)).add(record))
            return
        if (key := (record.gpu, owner)) not in self._work:
            work, totals = self.analysis.kernels.gpus[record.gpu][owner], self.analysis.totals
            self._work[key] = WorkConverter(
                *key, work, Interval(totals.from_ns, totals.to_ns), self._spool.add
            )
        self._work[key].add(record)

    def _add_step(self, step: Step) -> None:
        device = self.analysis.devices[step.gpu]
        converter = self._steps.setdefault(step.gpu, StepConverter(step.gpu, device.process_list))
        is_sampled = bool(self.analysis.coverage_log.intervals(step.gpu, "samples"))
        self._note(converter.add(step, is_sampled))
        self._note(
            self._readings.setdefault(step.gpu, ReadingConverter(step.gpu, device.clock_speeds)).add(step)
        )

    def _note(self, raws: Iterable[RawEvents]) -> None:
        for raw in raws:
            self._spool.add(raw)

    def _job(self, report: Report) -> Iterator[Events]:
        if job := self.analysis.job:
            end_ns = self.analysis.job_end.t_ns if self.analysis.job_end else self.span_ns[1]
            name, verdict = shlex.join(job.command), report.verdict
            yield Events.one("job", self.names.lane(None, JOB), job.t_ns, end_ns, name=name, detail=verdict)
            yield from [self._regions(report.regions)] if report.regions else ()

    def _regions(self, regions: list[Region]) -> Events:
        start, end = np.array([(each.start_ns, each.end_ns) for each in regions], np.int64).T
        fields = {
            "name": [each.name for each in regions],
            "value": [each.others_ns for each in regions],
            "detail": [each.verdict for each in regions],
        }
        on_own_clock = start - self.analysis.wall_clock.unix_ns(0)
        return Events("region", self.names.lane(None, REGIONS), on_own_clock, end - start, fields)

    def _gaps(self, gpu: str | None, found: Iterable[TimelineGap]) -> Iterator[Events]:
        lane = self.names.lane(gpu, GAPS)
        for code, start_ns, end_ns, detail, pid in sorted(found, key=lambda gap: gap.start_ns):
            yield Events.one("gap", lane, start_ns, end_ns, name=code, pid=pid, detail=detail or None)
