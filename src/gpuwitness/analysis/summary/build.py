"""Puts the report together."""

from collections.abc import Callable

from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.totals import GpuTotals
from gpuwitness.analysis.summary import kernels
from gpuwitness.analysis.summary.clock_speeds import summarise_clocks
from gpuwitness.analysis.summary.combine import weakest
from gpuwitness.analysis.summary.energy import add_energy
from gpuwitness.analysis.summary.findings import findings
from gpuwitness.analysis.summary.memory.build import summarise
from gpuwitness.analysis.summary.processes import Rows
from gpuwitness.analysis.summary.regions import regions_of
from gpuwitness.analysis.verdict.advice import advised
from gpuwitness.analysis.verdict.decide import decide
from gpuwitness.analysis.verdict.facts import GpuFacts, RunFacts
from gpuwitness.evidence.job import Rules
from gpuwitness.report import CoverageGap, GpuReport, JobReport, Period, Report, Verdict

OnRows = Callable[[str, Rows], None]
"""Gets each GPU's UUID and rows, which say whose each row is."""
_ALL_ENGINES = "compute", "graphics", "copy", "video"


def build_report(analysis: Analysis, rules: Rules | None = None, on_rows: OnRows | None = None) -> Report:
    """Figures cover `analysis.totals`. `rules` replace those that the job ran under."""
    run = RunFacts(analysis, rules)
    decision = advised(run, analysis.job, decide(run))
    unix_ns, log, host = analysis.wall_clock.unix_ns, analysis.coverage_log, analysis.process_table.host
    gpus = [_gpu(gpu, decision.by_gpu.get(gpu), on_rows) for gpu in run.gpus]
    return Report(
        schema=1,
        verdict=decision.verdict,
        evidence=weakest(gpu.coverage.evidence for gpu in decision.by_gpu or run.gpus),
        reasons=decision.reasons,
        gpus=gpus,
        unified_memory=summarise(analysis, gpus),
        notes=list(dict.fromkeys([*decision.notes, *kernels.notes(analysis), *analysis.clients.notes])),
        job=_job(analysis, run.options),
        hostname=host.hostname if host else None,
        start_ns=unix_ns(max(log.start_ns or 0, analysis.totals.period.start_ns)),
        end_ns=unix_ns(min(log.end_ns, analysis.totals.period.end_ns)),
        regions=regions_of(analysis, decision),
        findings=findings(gpus),
    )


def _gpu(facts: GpuFacts, verdict: Verdict | None, on_rows: OnRows | None) -> GpuReport:
    analysis, gpu, coverage, window = facts.ids.analysis, facts.device.gpu, facts.coverage, facts.window
    totals, unix_ns = analysis.totals.gpus.get(gpu.uuid, GpuTotals()), analysis.wall_clock.unix_ns
    has_uncounted_loss = coverage.gaps_of("lost_records") and not coverage.lost_records
    is_counted = coverage.evidence == "traced" and not has_uncounted_loss
    rows, end_ns = Rows(facts, totals), analysis.coverage_log.end_ns
    gaps = [CoverageGap(unix_ns(g.start_ns), unix_ns(min(g.end_ns, end_ns)), g.code) for g in coverage.gaps]
    untraced = coverage.untraced_engines
    if on_rows:
        on_rows(gpu.uuid, rows)
    report = GpuReport(
        uuid=gpu.uuid,
        name=gpu.name,
        lost_records=kernels.lost_records(facts.ids, coverage.lost_records if is_counted else None),
        processes=rows.in_order,
        index=gpu.index,
        driver=gpu.driver,
        verdict=verdict,
        evidence=coverage.evidence,
        window=window and Period(unix_ns(window.start_ns), unix_ns(window.end_ns)),
        job=rows.job(),
        busy_ns=round(totals.device_busy_ns) if totals.sampled_ns else None,
        switching_ns=round(totals.switching_ns) if totals.traced_ns else None,
        display_peak_percent=facts.neighbours.display_peak_percent,
        copy_bound_percent=facts.copies.bound_percent if facts.copies else None,
        gaps=gaps,
        engines_not_covered=list(_ALL_ENGINES if untraced is None else untraced),
        **summarise_clocks(analysis, facts.device, window)._asdict(),
    )
    add_energy(report, facts, totals)
    return report


def _job(analysis: Analysis, rules: Rules) -> JobReport | None:
    job, end, unix_ns = analysis.job, analysis.job_end, analysis.wall_clock.unix_ns
    if job is None:
        return None
    return JobReport(
        command=list(job.command),
        start_ns=unix_ns(job.t_ns),
        end_ns=unix_ns(end.t_ns) if end else None,
        status=end.status if end else None,
        timed_out=bool(end and end.timed_out),
        rules=rules,
    )
