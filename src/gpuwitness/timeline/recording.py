"""One capture, profile or contiguous part of a history as events."""

import shlex
from collections.abc import Iterable, Iterator

from gpuwitness.analysis.reporting import build_report
from gpuwitness.analysis.session import Analysis
from gpuwitness.analysis.totals import Step
from gpuwitness.evidence.activity import ActivityLoss
from gpuwitness.evidence.memory import MemoryGap
from gpuwitness.evidence.origin import Origin
from gpuwitness.evidence.stream import AnyRecord, Frame
from gpuwitness.timeline import gaps
from gpuwitness.timeline.clocks import Clocks
from gpuwitness.timeline.drafts import Draft, Spool
from gpuwitness.timeline.events import Events, Kind
from gpuwitness.timeline.names import GAPS, JOB, Names
from gpuwitness.timeline.records import RecordDrafter
from gpuwitness.timeline.steps import StepDrafter


class Recording:
    """Notes down what passes through an analysis. Events are on the file's own clock."""

    def __init__(self, file: str, spool: Spool, analysis: Analysis, is_history: bool) -> None:
        """Call `finish` once the analysis has had its frames."""
        self.file, self.analysis, self.is_history, self.clocks = file, analysis, is_history, Clocks()
        self.origin: Origin | None = None
        self._spool, self._records = spool, RecordDrafter(analysis.roster)
        self._steps: dict[str, StepDrafter] = {}
        self._losses: dict[ActivityLoss | MemoryGap, None] = {}
        analysis.record_listeners.append(self._add_record)
        analysis.listeners.append(self._add_step)

    def finish(self) -> None:
        analysis = self.analysis
        self._note(draft for drafter in self._steps.values() for draft in drafter.finish())
        self.names = Names(self.file, analysis, is_profile=self.origin is not None)
        self.span_ns = analysis.continuity.start_ns or 0, analysis.continuity.end_ns
        """Of what has been read."""
        self.is_cut_off = analysis.finished and analysis.continuity.is_cut_off and not self.is_history

    @property
    def is_dated(self) -> bool:
        is_undated = self.origin is not None and "undated" in self.origin.caveats
        return not is_undated and self.clocks.uncertainty_ns is not None

    def events(self) -> Iterator[Events]:
        yield from self._job()
        yield from self._gaps(None, gaps.of_file(self.analysis, self._losses))
        if self.is_cut_off:
            yield from self._gaps(None, [gaps.Blind("capture_cut_off", self.span_ns[1], self.span_ns[1], "")])
        for uuid, judge in self.names.judges.items():
            if window := judge.cast.window:
                lane = self.names.lane(uuid, JOB)
                yield Events.one("window", lane, window.start_ns, window.end_ns, name="the job's window")
            yield from self._gaps(uuid, gaps.of_gpu(judge))
        yield from map(self.names.events, self._spool)

    def noted(self, *kinds: Kind) -> Iterator[Events]:
        """Stays and work, without the cost of the rest."""
        return (self.names.events(draft) for draft in self._spool if draft.kind in kinds)

    def _add_record(self, record: AnyRecord, frame: Frame) -> None:
        self.clocks.add(record)
        self._note(self._records.add(record, frame.t_ns))
        if isinstance(record, Origin):
            self.origin = record
        elif isinstance(record, ActivityLoss | MemoryGap):
            self._losses[record] = None

    def _add_step(self, step: Step) -> None:
        drafter = self._steps.setdefault(step.gpu, StepDrafter(step.gpu))
        is_sampled = bool(self.analysis.continuity.watches(step.gpu, "samples"))
        self._note(drafter.add(step, is_sampled))

    def _note(self, drafts: Iterable[Draft]) -> None:
        for draft in drafts:
            self._spool.add(draft)

    def _job(self) -> Iterator[Events]:
        if job := self.analysis.job:
            end_ns = self.analysis.job_end.t_ns if self.analysis.job_end else self.span_ns[1]
            name, verdict = shlex.join(job.command), build_report(self.analysis).verdict
            yield Events.one("job", self.names.lane(None, JOB), job.t_ns, end_ns, name=name, detail=verdict)

    def _gaps(self, gpu: str | None, found: Iterable[gaps.Blind]) -> Iterator[Events]:
        lane = self.names.lane(gpu, GAPS)
        for code, start_ns, end_ns, detail, pid in sorted(found, key=lambda gap: gap.start_ns):
            yield Events.one("gap", lane, start_ns, end_ns, name=code, pid=pid, detail=detail or None)
