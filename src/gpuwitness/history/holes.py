"""Marks in a report the time that a history does not hold."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timezone

from gpuwitness.report import CoverageGap, Period, Reason, Report
from gpuwitness.units import SECOND, format_duration


def add_holes(report: Report, period: Period, parts: Sequence[tuple[Report, Period]]) -> None:
    """`parts` are the reports that it was joined from, each with the time that could be read for it."""
    common = list(holes_in((read for _, read in parts), period))
    reasons = [_explain(hole) for hole in common]
    for gpu in report.gpus:
        with_it = (read for part, read in parts if any(each.uuid == gpu.uuid for each in part.gpus))
        holes = list(holes_in(with_it, period))
        own = sorted(set(holes) - set(common), key=lambda hole: hole.start_ns)
        reasons += (_explain(hole, f" of {gpu.uuid}") for hole in own)
        gpu.gaps = sorted([*gpu.gaps, *holes], key=lambda gap: gap.start_ns)
    report.reasons = [*reasons, *(each for each in report.reasons if each.code != "capture_cut_off")]


def in_words(period: Period) -> str:
    """In the reader's zone."""
    start, end = (date_of(t_ns).astimezone() for t_ns in (period.start_ns, period.end_ns))
    day = "" if start.date() == end.date() else f"{end:%F} "
    return f"{start:%F %T} to {day}{end:%T %Z}"


def date_of(unix_ns: int) -> datetime:
    return datetime.fromtimestamp(unix_ns / SECOND, timezone.utc)


def holes_in(held: Iterable[Period], period: Period) -> Iterator[CoverageGap]:
    t_ns = period.start_ns
    for each in held:
        if (end_ns := min(each.start_ns, period.end_ns)) > t_ns:
            yield CoverageGap(t_ns, end_ns, "not_recorded")
        t_ns = max(t_ns, end_ns, each.end_ns)
    if t_ns < period.end_ns:
        yield CoverageGap(t_ns, period.end_ns, "not_recorded")


def _explain(hole: CoverageGap, of_what: str = "") -> Reason:
    return Reason(
        hole.code,
        f"The history lacks {format_duration(hole.end_ns - hole.start_ns)}{of_what}, from {in_words(hole)}.",
        "Who ran then is unknown. It was not written, not written yet, or has been damaged or removed.",
    )
