"""Puts the report together."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from gpuwitness.analysis.gpu_selection import names_gpu
from gpuwitness.analysis.identity.resolver import Resolver
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.device import Device
from gpuwitness.analysis.measure.totals import GpuTotals
from gpuwitness.analysis.summary import kernels as activity
from gpuwitness.analysis.summary.combine import weakest
from gpuwitness.analysis.summary.memory.build import summarise
from gpuwitness.analysis.summary.processes import Rows
from gpuwitness.analysis.verdict.decide import Judge, verdict_of
from gpuwitness.analysis.verdict.reasons import reason
from gpuwitness.errors import GpuwitnessError
from gpuwitness.evidence.job import Rules
from gpuwitness.report import CoverageGap, GpuReport, JobReport, Period, Reason, Report

_T = TypeVar("_T")


def build_report(analysis: Analysis, rules: Rules | None = None) -> Report:
    """Figures cover `analysis.totals`. `rules` replace those that the job ran under."""
    rules = _rules_of(analysis, rules)
    judges = judges_of(analysis, rules)
    devices = [judge.resolver.device for judge in judges]
    if rules.gpus and devices:
        named = select_gpus(devices, rules.gpus)
        covered = [judge for judge in judges if judge.resolver.device in named]
    else:
        covered = [judge for judge in judges if not analysis.job or judge.may_have_job]
    reasons = _distinct(_reasons(analysis, covered, judges))
    unix_ns, coverage_log, totals = analysis.wall_clock.unix_ns, analysis.coverage_log, analysis.totals
    gpus = [_gpu(judge, is_judged=bool(analysis.job) and judge in covered) for judge in judges]
    return Report(
        schema=1,
        verdict=verdict_of(reasons) if analysis.job else None,
        evidence=weakest(judge.doubts.evidence for judge in covered or judges),
        reasons=reasons,
        gpus=gpus,
        unified_memory=summarise(analysis, gpus),
        notes=_distinct([*_notes(covered, judges), *activity.notes(analysis), *analysis.clients.notes]),
        job=_job(analysis, rules),
        hostname=analysis.process_table.host.hostname if analysis.process_table.host else None,
        start_ns=unix_ns(max(coverage_log.start_ns or 0, totals.from_ns)),
        end_ns=unix_ns(min(coverage_log.end_ns, totals.to_ns)),
    )


def judges_of(analysis: Analysis, rules: Rules | None = None) -> list[Judge]:
    """One for each GPU, in the report's order."""
    rules = _rules_of(analysis, rules)
    devices = sorted(analysis.devices.values(), key=lambda d: (d.gpu.index is None, d.gpu.index, d.gpu.uuid))
    return [Judge(Resolver(analysis, device, rules.allow), rules) for device in devices]


def select_gpus(devices: Iterable[Device], wanted: Iterable[str]) -> list[Device]:
    """Each word must name just one."""
    devices, selected = list(devices), []
    for word in wanted:
        found = [device for device in devices if names_gpu(word, device.gpu.index, device.gpu.uuid)]
        if len(found) != 1:
            known = ", ".join(f"{device.gpu.index} ({device.gpu.uuid})" for device in devices) or "unknown"
            raise GpuwitnessError(
                f"--gpu {word} names {'several GPUs' if found else 'no GPU'}; the GPUs are {known}"
            )
        selected += found
    return selected


def _rules_of(analysis: Analysis, given: Rules | None) -> Rules:
    return given or (analysis.job.rules if analysis.job else Rules())


def _reasons(analysis: Analysis, covered: list[Judge], judges: list[Judge]) -> Iterator[Reason]:
    if not judges:
        yield from _no_gpu(analysis)
    elif not analysis.job:
        for judge in covered:
            yield from judge.doubts.gap_reasons()
            if judge.doubts.evidence != "traced" or judge.doubts.trace_broke_off:
                yield judge.doubts.absence("trace")
    elif covered:
        job_was_seen = any(judge.cast.window for judge in covered)
        for judge in covered:
            is_aside = job_was_seen and not (judge.cast.window or judge.rules.gpus)
            yield from _of_another_gpu(judge) if is_aside else judge.reasons
    else:
        if all(each.code != "kernels_only" for judge in judges for each in judge.reasons):
            yield reason("no_gpu_work", where="any GPU")
        yield from (each for judge in judges for each in judge.reasons if each.code != "no_gpu_work")
    yield from _cut_off(analysis)


def _cut_off(analysis: Analysis) -> Iterator[Reason]:
    if analysis.finished and (analysis.coverage_log.is_cut_off or (analysis.job and not analysis.job_end)):
        yield reason("capture_cut_off")


def _of_another_gpu(judge: Judge) -> Iterator[Reason]:
    """The job was seen elsewhere, and part of it may have been here unseen."""
    gpu = judge.resolver.device.gpu
    name = gpu.uuid if gpu.index is None else f"GPU {gpu.index}"
    for each in [each for each in judge.reasons if each.code != "no_gpu_work"] or judge.reasons:
        remedy = f"If the job does not use {name}, name those that it does with --gpu. {each.remedy}"
        yield Reason(each.code, f"On {name}: {each.message}", remedy)


def _no_gpu(analysis: Analysis) -> Iterator[Reason]:
    refusals = sorted(analysis.coverage_log.refusals.values(), key=lambda refusal: refusal.cause)
    cause = ", and ".join(_distinct(refusal.cause for refusal in refusals)) or "no source reported one"
    remedy = " ".join(_distinct(refusal.remedy for refusal in refusals)) or "Check that nvidia-smi lists one."
    yield reason("no_gpu", cause=cause, remedy=remedy)
    for gap in analysis.coverage_log.failures():
        yield reason(gap.code, detail=gap.detail)


def _notes(covered: list[Judge], judges: list[Judge]) -> Iterator[Reason]:
    for judge in covered:
        yield from judge.notes()
    for judge in judges:
        if backend := judge.doubts.untried_backend:
            yield reason("untried_backend", detail=backend)


def _gpu(judge: Judge, is_judged: bool) -> GpuReport:
    resolver, doubts, window = judge.resolver, judge.doubts, judge.cast.window
    gpu, unix_ns = resolver.device.gpu, resolver.analysis.wall_clock.unix_ns
    totals = resolver.analysis.totals.gpus.get(gpu.uuid, GpuTotals())
    rows, coverage = Rows(judge, totals), resolver.coverage("trace") or resolver.coverage("samples")
    lost = resolver.device.decoder.lost_records
    is_counted = doubts.evidence == "traced" and (
        lost or all(gap.code != "lost_records" for gap in doubts.gaps)
    )
    verdict = verdict_of([*judge.reasons, *_cut_off(resolver.analysis)]) if is_judged else None
    end_ns = resolver.analysis.coverage_log.end_ns
    processes = rows.processes()
    return GpuReport(
        uuid=gpu.uuid,
        name=gpu.name,
        lost_records=activity.lost_records(resolver, lost if is_counted else None),
        processes=processes,
        index=gpu.index,
        driver=gpu.driver,
        verdict=verdict,
        evidence=doubts.evidence,
        window=window and Period(unix_ns(window.start_ns), unix_ns(window.end_ns)),
        job=rows.job(processes),
        busy_ns=round(totals.device_busy_ns) if totals.sampled_ns else None,
        switching_ns=round(totals.switching_ns) if totals.traced_ns else None,
        display_peak_percent=judge.contention.display_percent,
        copy_bound_percent=judge.copy_rules.bound_percent if judge.copy_rules else None,
        gaps=[
            CoverageGap(unix_ns(gap.start_ns), unix_ns(min(gap.end_ns, end_ns)), gap.code)
            for gap in doubts.gaps
        ],
        engines_not_covered=list(coverage.blind_to) if coverage else ["compute", "graphics", "copy", "video"],
    )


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


def _distinct(items: Iterable[_T]) -> list[_T]:
    return list(dict.fromkeys(items))
