"""One report from a period of a history. Time that it does not hold is a gap."""

import time as clock
from collections.abc import Iterator, Sequence
from datetime import datetime, time, timedelta, timezone
from pathlib import Path

from gpuwitness.analysis.lanes import Lanes
from gpuwitness.analysis.reporting import build_report
from gpuwitness.analysis.succession import join
from gpuwitness.errors import GpuwitnessError
from gpuwitness.evidence.job import Rules
from gpuwitness.excerpt import analyse
from gpuwitness.history.lanes import Part, join_timelines
from gpuwitness.history.stretches import Stretch, stretches_in
from gpuwitness.periods import Moment, Offset, unix_ns
from gpuwitness.report import CoverageGap, Period, Reason, Report
from gpuwitness.units import MS, SECOND, format_duration

_DAY_NS = 86400 * SECOND


def history_report(
    folder: Path,
    start: Moment | None = None,
    end: Moment | None = None,
    rules: Rules | None = None,
    lanes: Lanes | None = None,
) -> Report:
    stretches = stretches_in(folder)
    last = max(stretches, key=lambda stretch: stretch.end_unix_ns)
    whole = Period(stretches[0].start_unix_ns, last.end_unix_ns)
    # What a writer that was killed, or is still at work, has not yet committed is a gap too.
    period = _period(start, end, whole, default_end_ns=whole.end_ns + SECOND * last.is_cut_off)
    inside = [
        s for s in stretches if s.start_unix_ns + MS < period.end_ns and s.end_unix_ns - MS > period.start_ns
    ]
    if not inside:
        asked = f"from {_words(period)}" if period.start_ns < period.end_ns else "in that period"
        raise GpuwitnessError(f"{folder} has nothing {asked}; it reaches from {_words(whole)}")
    parts = [_part(stretch, period, rules, lanes and lanes.share(len(inside))) for stretch in inside]
    report = join([report for report, _ in parts])
    if lanes:
        lanes.put(folder, join_timelines(report, parts))
    report.start_ns, report.end_ns = period.start_ns, period.end_ns
    holes = list(_holes(inside, period))
    for gpu in report.gpus:
        gpu.gaps = sorted([*gpu.gaps, *holes], key=lambda gap: gap.start_ns)
    report.reasons = [*map(_explain, holes), *(r for r in report.reasons if r.code != "capture_cut_off")]
    report.notes.append(Reason("history_period", f"This is the history from {_words(period)}.", ""))
    return report


def _period(start: Moment | None, end: Moment | None, whole: Period, default_end_ns: int) -> Period:
    """A time of day means its latest occurrence, and at the period's end the first after its start."""
    now_ns = clock.time_ns()
    latest_ns = now_ns if 0 <= now_ns - whole.end_ns < _DAY_NS else whole.end_ns
    start_ns = whole.start_ns if start is None else _place(start, whole, latest_ns)
    end_ns = (
        default_end_ns if end is None else _place(end, whole, latest_ns, None if start is None else start_ns)
    )
    if start is not None and end is not None and start_ns >= end_ns:
        raise GpuwitnessError("the period is empty: --from must come before --to")
    return Period(start_ns, end_ns)


def _place(moment: Moment, whole: Period, latest_ns: int, after_ns: int | None = None) -> int:
    if isinstance(moment, Offset):
        return whole.end_ns - moment.ns if moment.before_the_end else whole.start_ns + moment.ns
    if not isinstance(moment, time):
        return unix_ns(moment, 0, 0)
    day = datetime.fromtimestamp((after_ns or latest_ns) / SECOND, moment.tzinfo).date()
    times_ns = [unix_ns(datetime.combine(day + timedelta(days=n), moment), 0, 0) for n in (-1, 0, 1)]
    if after_ns:
        return min(t_ns for t_ns in times_ns if t_ns >= after_ns)
    return max(t_ns for t_ns in times_ns if t_ns <= latest_ns)


def _part(stretch: Stretch, period: Period, rules: Rules | None, lanes: Lanes | None) -> Part:
    start = _date(period.start_ns) if period.start_ns > stretch.start_unix_ns else None
    end = _date(period.end_ns) if period.end_ns < stretch.end_unix_ns else None
    report = build_report(analyse(stretch, start, end, follow=lanes.follow if lanes else None), rules)
    if lanes:
        lanes.conclude(report)
    return report, lanes.timelines if lanes else []


def _holes(stretches: Sequence[Stretch], period: Period) -> Iterator[CoverageGap]:
    t_ns = period.start_ns
    for stretch in stretches:
        if stretch.start_unix_ns > t_ns:
            yield CoverageGap(t_ns, stretch.start_unix_ns, "not_recorded")
        t_ns = max(t_ns, stretch.end_unix_ns)
    if t_ns < period.end_ns:
        yield CoverageGap(t_ns, period.end_ns, "not_recorded")


def _explain(hole: CoverageGap) -> Reason:
    return Reason(
        hole.code,
        f"The history lacks {format_duration(hole.end_ns - hole.start_ns)}, from {_words(hole)}.",
        "Who ran then is unknown. It was not written, not written yet, or has been removed.",
    )


def _date(t_ns: int) -> datetime:
    return datetime.fromtimestamp(t_ns / SECOND, timezone.utc)


def _words(period: Period) -> str:
    start, end = (_date(t_ns).astimezone() for t_ns in (period.start_ns, period.end_ns))
    return (
        f"{start:%F %T} to {end:%T %Z}" if start.date() == end.date() else f"{start:%F %T} to {end:%F %T %Z}"
    )
