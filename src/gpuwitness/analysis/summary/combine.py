"""One report from several: periods that follow each other, or the files of several ranks or nodes."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from msgspec.structs import replace

from gpuwitness.analysis.summary.clock_speeds import join_clocks
from gpuwitness.analysis.summary.memory.sums import merge_summaries
from gpuwitness.analysis.verdict.decide import worst
from gpuwitness.report import Evidence, FileReport, GpuReport, Period, ProcessReport, Reason, Report
from gpuwitness.report.figures import Figures, known_joules, known_sum, whole_sum
from gpuwitness.report.notes import note
from gpuwitness.report.snapshot import identity

_WEAKEST_FIRST: tuple[Evidence, ...] = ("none", "sampled", "traced")


def join(reports: Sequence[Report]) -> Report:
    """In order of time, and without a job."""
    gpus: dict[str, list[GpuReport]] = defaultdict(list)
    for gpu in (gpu for report in reports for gpu in report.gpus):
        gpus[gpu.uuid].append(gpu)
    return replace(
        reports[-1],
        start_ns=reports[0].start_ns,
        evidence=weakest(report.evidence for report in reports),
        reasons=list(dict.fromkeys(reason for report in reports for reason in report.reasons)),
        notes=list(dict.fromkeys(note for report in reports for note in report.notes)),
        gpus=[_gpu(parts) for parts in gpus.values()],
    )


def weakest(evidence: Iterable[Evidence]) -> Evidence:
    return min(evidence, key=_WEAKEST_FIRST.index, default="none")


def _gpu(parts: list[GpuReport]) -> GpuReport:
    if len(parts) == 1:
        return parts[0]
    rows: dict[Hashable, list[ProcessReport]] = defaultdict(list)
    for row in (row for part in parts for row in part.processes):
        rows[identity(row), row.user].append(row)
    return replace(
        parts[-1],
        processes=sorted(map(_process, rows.values()), key=lambda row: -(row.busy_ns or 0)),
        evidence=weakest(part.evidence for part in parts),
        lost_records=whole_sum(part.lost_records for part in parts),
        gaps=[gap for part in parts for gap in part.gaps],
        busy_ns=known_sum(part.busy_ns for part in parts),
        switching_ns=known_sum(part.switching_ns for part in parts),
        energy_joules=known_joules(part.energy_joules for part in parts),
        idle_energy_joules=known_joules(part.idle_energy_joules for part in parts),
        unallocated_energy_joules=known_joules(part.unallocated_energy_joules for part in parts),
        **join_clocks(parts)._asdict(),
    )


def _process(parts: list[ProcessReport]) -> ProcessReport:
    periods = [part.ran for part in parts if part.ran]
    return replace(
        parts[-1],
        role=max(parts, key=lambda part: part.busy_ns or 0).role,
        ran=Period(periods[0].start_ns, periods[-1].end_ns) if periods else None,
        peak_memory_bytes=max((p.peak_memory_bytes for p in parts if p.peak_memory_bytes), default=None),
        stays=known_sum(part.stays for part in parts),
        energy_joules=known_joules(part.energy_joules for part in parts),
        **Figures.total(parts)._asdict(),
    )


def merge(parts: Sequence[tuple[FileReport, Report]]) -> Report:
    """A file without a job has no say in the verdict. Beside one with a job, its reasons become notes.

    A GPU that is in two files is listed for each. Its figures are not added: both may tell of the same time.
    """
    judged = [part for part in parts if part[1].verdict] or parts
    aside = [(file, report) for file, report in parts if judged is not parts and not report.verdict]
    verdicts = [file.verdict for file, _ in parts if file.verdict]
    hostnames = {file.hostname for file, _ in parts}
    notes = [(file, [note("not_judged"), *report.reasons]) for file, report in aside]
    return Report(
        schema=1,
        verdict=worst(verdicts) if verdicts else None,
        evidence=weakest(report.evidence for _, report in judged),
        reasons=_attributed((file, report.reasons) for file, report in judged),
        gpus=[replace(gpu, file=file.path) for file, report in parts for gpu in report.gpus],
        unified_memory=merge_summaries(report.unified_memory for _, report in parts),
        notes=_attributed([*notes, *((file, report.notes) for file, report in parts)]),
        hostname=hostnames.pop() if len(hostnames) == 1 else None,
        start_ns=min((file.start_ns for file, _ in parts if file.start_ns is not None), default=None),
        end_ns=max((file.end_ns for file, _ in parts if file.end_ns is not None), default=None),
        files=[file for file, _ in parts],
        regions=[region for _, report in parts for region in report.regions],
        findings=_attributed((file, report.findings) for file, report in parts),
    )


def _attributed(given: Iterable[tuple[FileReport, list[Reason]]]) -> list[Reason]:
    """What many ranks have in common is said once."""
    paths: dict[Reason, list[str]] = defaultdict(list)
    for file, reasons in given:
        for each in reasons:
            paths[each].append(file.path)
    return [
        replace(each, message=f"{first}{f' and {len(more):,} more' if more else ''}: {each.message}")
        for each, (first, *more) in paths.items()
    ]
