"""Analyses a period of a history. Time that it lacks is a gap, and time that it has twice counts once."""

import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.errors import GpuwitnessError
from gpuwitness.intervals import Interval, holes
from gpuwitness.pipelines.read.parts import Analysed, analyse_part
from gpuwitness.pipelines.read.period import Extent, Moment, in_words, place
from gpuwitness.report import CoverageGap, Period
from gpuwitness.report.notes import note
from gpuwitness.storage.history.reader import ContiguousPart, History
from gpuwitness.units import MS, SECOND

_DAY_NS = 86400 * SECOND


def analyse_history(
    history: History,
    start: Moment | None,
    end: Moment | None,
    follow: Callable[[Analysis, int], None],
    progress: Callable[[float], None],
) -> Analysed:
    """`follow` is also told how many parts there are at most."""
    period = _period(history, start, end)
    lengths = {part: ns for part in history.parts if (ns := _length_in(period, part))}
    if not lengths:
        asked = "in that period"
        if period.start_ns < period.end_ns:
            asked = f"from {in_words(period.start_ns, period.end_ns)}"
        cause = next(history.errors_in(period.start_ns, period.end_ns), None)
        cause = cause or f"it reaches from {in_words(history.start_ns, history.end_ns)}"
        raise GpuwitnessError(f"{history.path} has nothing {asked}; {cause}")

    def tell(before_ns: int, length_ns: int, fraction: float) -> None:
        progress((before_ns + fraction * length_ns) / total_ns)

    result, done_ns, total_ns = Analysed([], period=period), 0, sum(lengths.values())
    read: list[Period] = []
    counted_to_ns: dict[str, int] = {}
    for part, length_ns in lengths.items():
        first_ns, last_ns = max(period.start_ns, part.start_ns), min(period.end_ns, part.end_ns)
        from_ns = min(last_ns, max([first_ns, *(counted_to_ns.get(gpu, 0) for gpu in part.gpus)]))
        if from_ns > first_ns + MS:
            when = in_words(first_ns, from_ns)
            result.notes.append(note("history_overlap", file=part.first_file.name, when=when))
        if from_ns == first_ns or from_ns + MS < last_ns:
            (analysis,) = analyse_part(
                part,
                from_ns if from_ns > part.start_ns else None,
                last_ns if last_ns < part.end_ns else None,
                follow=lambda analysis: follow(analysis, len(lengths)),
                progress=partial(tell, done_ns, length_ns),
            ).parts
            result.parts.append(analysis)
            read.append(_time_read(part, analysis, from_ns))
            counted_to_ns |= dict.fromkeys(analysis.devices, read[-1].end_ns)
        done_ns += length_ns
    result.gaps[None] = list(_gaps(read, period))
    for gpu in counted_to_ns:
        with_it = (each for each, part in zip(read, result.parts, strict=True) if gpu in part.devices)
        result.gaps[gpu] = list(_gaps(with_it, period))
    errors = history.errors_in(period.start_ns, period.end_ns)
    result.reasons = [note("history_file_unreadable", cause=error) for error in errors]
    return result


def _period(history: History, start: Moment | None, end: Moment | None) -> Period:
    now_ns = time.time_ns()
    latest_ns = now_ns if 0 <= now_ns - history.end_ns < _DAY_NS else history.end_ns
    extent = Extent(history.start_ns, history.end_ns, history.start_ns, latest_ns=latest_ns)
    from_ns, to_ns = place(start, end, extent)
    # What a writer that was killed, or is still at work, has not yet committed is a gap too.
    end_ns = history.end_ns + SECOND * history.is_cut_off
    return Period(history.start_ns if start is None else from_ns, end_ns if end is None else to_ns)


def _length_in(period: Period, part: ContiguousPart) -> int:
    """0 for a part that only touches the period."""
    if part.start_ns + MS >= period.end_ns or part.end_ns - MS <= period.start_ns:
        return 0
    return max(1, min(part.end_ns, period.end_ns) - max(part.start_ns, period.start_ns))


def _time_read(part: ContiguousPart, analysis: Analysis, from_ns: int) -> Period:
    """Less than the part's ends promise, if a file at one of them is damaged or has just been removed."""
    (first_ns, last_ns), stream, unix_ns = part.span_ns(), analysis.coverage_log, analysis.wall_clock.unix_ns
    if stream.start_ns is None:
        return Period(from_ns, from_ns)
    return Period(
        max(from_ns, unix_ns(stream.start_ns) if stream.start_ns > first_ns else part.start_ns),
        unix_ns(stream.end_ns) if analysis.finished and stream.end_ns < last_ns else part.end_ns,
    )


def _gaps(read: Iterable[Period], period: Period) -> Iterator[CoverageGap]:
    lacking = holes(((each.start_ns, each.end_ns) for each in read), Interval(period.start_ns, period.end_ns))
    return (CoverageGap(*each, "not_recorded") for each in lacking)
