"""How much of the job's life the evidence about one GPU covers. In any gap, the window may have been open."""

from functools import cached_property
from typing import get_args

from gpuwitness.analysis.identity.resolver import Resolver
from gpuwitness.analysis.timing import LOSS_TOLD_WITHIN_NS
from gpuwitness.analysis.verdict.trace_checks import stalls
from gpuwitness.evidence.coverage import Gap, GapCode, Kind, Unavailable
from gpuwitness.evidence.job import Rules
from gpuwitness.evidence.machine import TraceCheck
from gpuwitness.intervals import Interval
from gpuwitness.report import Evidence
from gpuwitness.units import FOREVER


class CoverageFacts:
    """The kinds of evidence are the trace, the census (the driver's process list) and load samples."""

    def __init__(self, ids: Resolver, options: Rules) -> None:
        self._ids, self._options = ids, options
        self._log, self._period = ids.analysis.coverage_log, ids.analysis.job_period
        self.lost_records = ids.device.decoder.lost_records
        declared = ids.coverage("trace") or ids.coverage("samples")
        self.untraced_engines = declared.blind_to if declared else None
        """None without any evidence."""

    @cached_property
    def gaps(self) -> list[Gap]:
        """What the sources declared, and what `trace_checks` finds."""
        log, analysis = self._log, self._ids.analysis
        gaps = [*log.gaps, *log.failures(), *stalls(self._ids)]
        if analysis.finished and not log.is_cut_off:
            gaps += log.unfinished()
        end_ns = self._period.end_ns + LOSS_TOLD_WITHIN_NS * bool(analysis.job)
        period = Interval(self._period.start_ns, end_ns)
        ours = (gap for gap in gaps if gap.gpu in (None, self._ids.uuid))
        return [gap for gap in ours if period.touches(Interval(gap.start_ns, gap.end_ns))]

    def gaps_of(self, code: GapCode) -> list[Gap]:
        return [gap for gap in self.gaps if gap.code == code]

    @cached_property
    def evidence(self) -> Evidence:
        if self._log.touches(self._ids.uuid, "trace", *self._period):
            return "traced"
        return "sampled" if self._log.touches(self._ids.uuid, "samples", *self._period) else "none"

    @cached_property
    def trace_is_whole(self) -> bool:
        return self._covers("trace") and all(gap.code == "census_late" for gap in self.gaps)

    @cached_property
    def trace_lost_nothing(self) -> bool:
        """As far as it can tell by itself. It may still have stalled."""
        return self._covers("trace") and {gap.code for gap in self.gaps} <= {"census_late", "trace_stalled"}

    @cached_property
    def census_is_timely(self) -> bool:
        codes = {"census_late", "evidence_missing", "source_failed"}
        return self._covers("census") and codes.isdisjoint(gap.code for gap in self.gaps)

    @property
    def is_unobserved(self) -> bool:
        """The driver lets us, and so the job, use this GPU, but nothing would have shown the job on it."""
        return bool(self._ids.device.gpu.driver) and not (self._covers("trace") or self._covers("census"))

    def lack_of(self, kind: Kind) -> Unavailable | None:
        """Why this kind of evidence is missing, if it is needed and does not cover the whole time."""
        if self._ids.analysis.job:
            is_lacking = kind in self._needed and not self._covers(kind)
        else:
            is_lacking = kind == "trace" and (self.evidence != "traced" or self._trace_was_withdrawn)
        otherwise = Unavailable(None, kind, "its source did not cover the whole run", "Run the job again.")
        return self._log.refusal(self._ids.uuid, kind) or otherwise if is_lacking else None

    @property
    def untried_backend(self) -> str | None:
        """Its name, if this project has never run it on real hardware."""
        coverages = map(self._ids.coverage, get_args(Kind))
        return next((coverage.untried for coverage in coverages if coverage and coverage.untried), None)

    @property
    def has_passed_selftest(self) -> bool:
        """With this GPU, driver and kernel, and with a trace if the verdict rests on one."""
        outcome, host = self._ids.analysis.selftests.get(self._ids.uuid), self._ids.process_table.host
        if outcome is None or host is None or (outcome.sampled and self.evidence == "traced"):
            return False
        is_current = outcome.driver == self._ids.device.gpu.driver and outcome.kernel == host.kernel
        return outcome.passed and is_current

    @property
    def is_trace_vouched_for(self) -> bool:
        """Whether an empty trace can be believed: it has passed the self-test, or shown a switch of ours."""
        ids, host = self._ids, self._ids.process_table.host
        check = host and TraceCheck(ids.uuid, ids.device.gpu.driver, host.kernel)
        return self.has_passed_selftest or check in ids.analysis.trace_checks

    @property
    def _needed(self) -> list[Kind]:
        if self.evidence != "traced" or not (trace := self._ids.coverage("trace")):
            return ["census", "samples"] if self._options.accept_sampled else ["trace"]
        needed: dict[Kind, bool] = {
            "trace": True,
            "census": trace.needs_census,  # only it shows MPS clients, and holders that never switch
            "samples": trace.silent_loss and trace.evicts_idle,  # lost records then show only as load
        }
        return [kind for kind in needed if needed[kind]]

    @property
    def _trace_was_withdrawn(self) -> bool:
        """For part of the period. A failed source is a gap of its own."""
        intervals = self._log.intervals(self._ids.uuid, "trace")
        resumed = [interval.start_ns for interval in intervals[1:]] + [FOREVER]
        return any(
            (interval.withdrawn_ns or FOREVER) < self._period.end_ns and until_ns > self._period.start_ns
            for interval, until_ns in zip(intervals, resumed, strict=False)
        )

    def _covers(self, kind: Kind) -> bool:
        return self._log.covers(self._ids.uuid, kind, *self._period)
