"""One report from those of periods that follow each other on one machine. Their figures add up."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from gpuwitness.analysis.totals import Use
from gpuwitness.report import Evidence, GpuReport, Period, ProcessReport, Report
from gpuwitness.snapshot import identity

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


def known_sum(figures: Iterable[int | None]) -> int | None:
    """None only if all are."""
    known = [figure for figure in figures if figure is not None]
    return sum(known) if known else None


def whole_sum(figures: Iterable[int | None]) -> int | None:
    """None if any is, as an upper bound must be."""
    figures = list(figures)
    return None if None in figures else known_sum(figures)


def busy_sum(rows: Sequence[ProcessReport]) -> int | None:
    """None if much of their time has only bounds."""
    unknown_ns = sum(row.busy_high_ns or 0 for row in rows if row.busy_ns is None)
    use = Use(high_ns=sum(row.busy_high_ns or 0 for row in rows), unknown_ns=unknown_ns)
    return known_sum(row.busy_ns for row in rows) if use.is_known else None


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
        **_sums(parts, "busy_ns", "switching_ns"),
    )


def _process(parts: list[ProcessReport]) -> ProcessReport:
    periods = [part.ran for part in parts if part.ran]
    return replace(
        parts[-1],
        role=max(parts, key=lambda part: part.busy_ns or 0).role,
        ran=Period(periods[0].start_ns, periods[-1].end_ns) if periods else None,
        peak_memory_bytes=max((p.peak_memory_bytes for p in parts if p.peak_memory_bytes), default=None),
        busy_high_ns=whole_sum(part.busy_high_ns for part in parts),
        busy_ns=busy_sum(parts),
        **_sums(parts, "held_ns", "busy_low_ns", "stays"),
    )


def _sums(parts: Sequence[object], *names: str) -> dict[str, Any]:
    return {name: known_sum(getattr(part, name) for part in parts) for name in names}
