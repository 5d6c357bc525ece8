"""One report from a period of a history. Time that it does not hold is a gap."""

import time as clock
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, time, timedelta
from functools import partial
from itertools import accumulate
from pathlib import Path

from gpuwitness.analysis.lanes import Lanes
from gpuwitness.analysis.reporting import build_report
from gpuwitness.analysis.session import Analysis
from gpuwitness.analysis.succession import join
from gpuwitness.errors import GpuwitnessError
from gpuwitness.evidence.job import Rules
from gpuwitness.excerpt import analyse
from gpuwitness.history.holes import add_holes, date_of, in_words
from gpuwitness.history.lanes import Part, join_timelines
from gpuwitness.history.stretches import Stretch, stretches_in
from gpuwitness.periods import Moment, Offset, unix_ns
from gpuwitness.report import Period, Reason, Report
from gpuwitness.units import MS, SECOND

_DAY_NS = 86400 * SECOND


def history_report(
    folder: Path,
    start: Moment | None = None,
    end: Moment | None = None,
    rules: Rules | None = None,
    lanes: Lanes | None = None,
    progress: Callable[[float], None] = lambda fraction: None,
) -> Report:
    period, stretches = select(folder, start, end)
    parts: list[Part] = []
    read = []
    for stretch, tell in zip(stretches, _shares(stretches, period, progress), strict=True):
        own_lanes = lanes.share(len(stretches)) if lanes else None
        analysis = analyse_stretch(stretch, period, own_lanes.follow if own_lanes else None, tell)
        part = build_report(analysis, rules)
        if own_lanes:
            own_lanes.conclude(part)
        parts.append((part, own_lanes.timelines if own_lanes else []))
        read.append((part, what_was_read(stretch, analysis)))
    report = join([part for part, _ in parts])
    if lanes:
        lanes.put(folder, join_timelines(report, parts))
    report.start_ns, report.end_ns = period.start_ns, period.end_ns
    add_holes(report, period, read)
    report.notes.append(Reason("history_period", f"This is the history from {in_words(period)}.", ""))
    return report


def select(folder: Path, start: Moment | None, end: Moment | None) -> tuple[Period, list[Stretch]]:
    """The period, and the stretches in it."""
    stretches = stretches_in(folder)
    last = max(stretches, key=lambda stretch: stretch.end_unix_ns)
    whole = Period(stretches[0].start_unix_ns, last.end_unix_ns)
    # What a writer that was killed, or is still at work, has not yet committed is a gap too.
    period = _period(start, end, whole, default_end_ns=whole.end_ns + SECOND * last.is_cut_off)
    inside = [
        s for s in stretches if s.start_unix_ns + MS < period.end_ns and s.end_unix_ns - MS > period.start_ns
    ]
    if not inside:
        asked = f"from {in_words(period)}" if period.start_ns < period.end_ns else "in that period"
        raise GpuwitnessError(f"{folder} has nothing {asked}; it reaches from {in_words(whole)}")
    return period, inside


def analyse_stretch(
    stretch: Stretch,
    period: Period,
    follow: Callable[[Analysis], None] | None,
    progress: Callable[[float], None] | None = None,
) -> Analysis:
    start = date_of(period.start_ns) if period.start_ns > stretch.start_unix_ns else None
    end = date_of(period.end_ns) if period.end_ns < stretch.end_unix_ns else None
    return analyse(stretch, start, end, follow=follow, progress=progress)


def what_was_read(stretch: Stretch, analysis: Analysis) -> Period:
    """Less than the stretch's edges promise, if a file at one of them is damaged or has just been removed."""
    (first_ns, last_ns), stream, unix_ns = stretch.span_ns(), analysis.continuity, analysis.calendar.unix_ns
    if stream.start_ns is None:
        return Period(stretch.start_unix_ns, stretch.start_unix_ns)
    return Period(
        unix_ns(stream.start_ns) if stream.start_ns > first_ns else stretch.start_unix_ns,
        unix_ns(stream.end_ns) if analysis.finished and stream.end_ns < last_ns else stretch.end_unix_ns,
    )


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


def _shares(
    stretches: Sequence[Stretch], period: Period, progress: Callable[[float], None]
) -> Iterator[Callable[[float], None]]:
    """For each stretch, a function that tells its progress as part of the whole."""
    lengths = [min(s.end_unix_ns, period.end_ns) - max(s.start_unix_ns, period.start_ns) for s in stretches]
    total = max(sum(lengths), 1)

    def tell(before: int, length: int, fraction: float) -> None:
        progress((before + fraction * length) / total)

    return (partial(tell, *each) for each in zip(accumulate(lengths, initial=0), lengths, strict=False))
