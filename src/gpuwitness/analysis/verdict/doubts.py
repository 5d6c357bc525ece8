"""Everything that keeps one GPU's coverage from being complete."""

from collections.abc import Iterator
from functools import cached_property
from typing import get_args

from gpuwitness.analysis.identity.resolver import Resolver
from gpuwitness.analysis.verdict.reasons import reason
from gpuwitness.analysis.verdict.roles import Cast, job_period
from gpuwitness.analysis.verdict.trace_checks import stalls
from gpuwitness.evidence.coverage import Gap, Kind
from gpuwitness.evidence.job import Rules
from gpuwitness.report import Evidence, Reason
from gpuwitness.units import FOREVER, SECOND, format_duration, plural

_HARMLESS_DELAY_NS = 2 * SECOND
"""The census waits while the driver sets up a context. Where the trace names everyone, that costs nothing."""


class Doubts:
    """Coverage is judged over the job's whole life: where we were blind, the window may have been open."""

    def __init__(self, resolver: Resolver, rules: Rules) -> None:
        self._resolver, self._rules = resolver, rules
        self._coverage_log = resolver.analysis.coverage_log
        self.period = job_period(resolver.analysis)
        self.cast = Cast(resolver, rules, self.census_is_timely)

    @cached_property
    def gaps(self) -> list[Gap]:
        coverage_log, resolver = self._coverage_log, self._resolver
        gaps = [*coverage_log.gaps, *coverage_log.failures(), *stalls(resolver)]
        if resolver.analysis.finished and not coverage_log.is_cut_off:
            gaps += coverage_log.unfinished()
        start_ns, end_ns = self.period
        if resolver.analysis.job:  # loss is reported by the drain after it
            end_ns += SECOND
        return [
            gap
            for gap in gaps
            if gap.gpu in (None, resolver.uuid) and gap.start_ns <= end_ns and gap.end_ns >= start_ns
        ]

    @cached_property
    def evidence(self) -> Evidence:
        if self._coverage_log.touches(self._resolver.uuid, "trace", *self.period):
            return "traced"
        return (
            "sampled" if self._coverage_log.touches(self._resolver.uuid, "samples", *self.period) else "none"
        )

    @cached_property
    def trace_is_whole(self) -> bool:
        return self._covers("trace") and all(gap.code == "census_late" for gap in self.gaps)

    @cached_property
    def trace_lost_nothing(self) -> bool:
        """As far as it can tell by itself. It may still have stalled."""
        return self._covers("trace") and {gap.code for gap in self.gaps} <= {"census_late", "trace_stalled"}

    @property
    def trace_broke_off(self) -> bool:
        """It was withdrawn for part of the period. A failed source is a gap of its own."""
        intervals = self._coverage_log.intervals(self._resolver.uuid, "trace")
        resumed = [interval.start_ns for interval in intervals[1:]] + [FOREVER]
        return any(
            interval.withdrawn_ns is not None
            and interval.withdrawn_ns < self.period.end_ns
            and until_ns > self.period.start_ns
            for interval, until_ns in zip(intervals, resumed, strict=False)
        )

    @cached_property
    def census_is_timely(self) -> bool:
        codes = {"census_late", "evidence_missing", "source_failed"}
        return self._covers("census") and codes.isdisjoint(gap.code for gap in self.gaps)

    def reasons(self) -> Iterator[Reason]:
        yield from self.gap_reasons()
        if self._resolver.device.gpu.vgpu:
            yield reason("vgpu")
        trace, accepted = self._resolver.coverage("trace"), self._rules.accept_sampled
        if self.evidence == "traced":
            needed: list[Kind] = ["trace", "census"] if trace and trace.needs_census else ["trace"]
            if trace and trace.silent_loss and trace.evicts_idle:  # only the load can give a hole away
                needed.append("samples")
        else:
            needed = ["census", "samples"] if accepted else ["trace"]
        for kind in needed:
            if not self._covers(kind):
                yield self.absence(kind)
        if self.evidence == "sampled" and not accepted:
            yield reason("sampled_only")
        if not self._has_passed_selftest():
            if untried := self.untried_backend:
                yield reason(
                    "selftest_needed", detail=f"The {untried} backend has never run on real hardware"
                )
            elif (
                self.evidence == "traced"
                and self.cast.job_was_there_first
                and not self._resolver.device.decoder.record_count
            ):
                yield reason("selftest_needed", detail="The trace is empty, which a dead one would be too")

    def gap_reasons(self) -> Iterator[Reason]:
        """One for each kind of gap."""
        first: dict[tuple[str, str], Gap] = {}
        for gap in self.gaps:
            if gap.code != "census_late" or self._delay_matters(gap):
                first.setdefault((gap.code, gap.detail if gap.code == "source_failed" else ""), gap)
        lost = self._resolver.device.decoder.lost_records
        for gap in first.values():
            details = {
                "lost_records": plural(lost, "record") if lost else "records, and nobody counted them",
                "census_late": format_duration(gap.end_ns - gap.start_ns),
            }
            yield reason(gap.code, detail=details.get(gap.code, gap.detail))

    def absence(self, kind: Kind) -> Reason:
        if refusal := self._coverage_log.refusal(self._resolver.uuid, kind):
            return reason(f"{kind}_unavailable", cause=refusal.cause, remedy=refusal.remedy)
        return reason(
            f"{kind}_unavailable", cause="its source did not cover the whole run", remedy="Run the job again."
        )

    @property
    def untried_backend(self) -> str | None:
        coverages = map(self._resolver.coverage, get_args(Kind))
        return next((coverage.untried for coverage in coverages if coverage and coverage.untried), None)

    def _covers(self, kind: Kind) -> bool:
        return self._coverage_log.covers(self._resolver.uuid, kind, *self.period)

    def _delay_matters(self, gap: Gap) -> bool:
        rests_on_census = self.evidence != "traced" or self._resolver.has_mps
        return gap.end_ns - gap.start_ns > (SECOND // 2 if rests_on_census else _HARMLESS_DELAY_NS)

    def _has_passed_selftest(self) -> bool:
        resolver = self._resolver
        outcome, host = resolver.analysis.selftests.get(resolver.uuid), resolver.process_table.host
        if outcome is None or host is None or (outcome.sampled and self.evidence == "traced"):
            return False
        return outcome.passed and (outcome.driver, outcome.kernel) == (
            resolver.device.gpu.driver,
            host.kernel,
        )
