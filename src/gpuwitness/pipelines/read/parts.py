"""Analyses a period of one contiguous part of evidence, and reads no more of it than that takes."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Protocol

from gpuwitness.analysis.measure.analysis import Analysis, step_for
from gpuwitness.analysis.measure.totals import Totals
from gpuwitness.errors import CaptureError, GpuwitnessError
from gpuwitness.evidence.job import Job
from gpuwitness.evidence.machine import Host, HostClock
from gpuwitness.evidence.stream import Frame
from gpuwitness.pipelines.read.period import Extent, Moment, in_words, place
from gpuwitness.report import CoverageGap, Period, Reason
from gpuwitness.report.notes import note
from gpuwitness.units import FOREVER, MS, SECOND, format_duration

Follow = Callable[[Analysis], None]
"""Gets each analysis before its first frame, and may add listeners."""

_JOB_STARTS_WITHIN_NS = 60 * SECOND
"""Twice as long as the observer waits for its sources."""
_RUN_UP_NS = 10 * SECOND
"""The estimate learns each process's bursts from what came before."""


class Readable(Protocol):
    """Contiguous evidence: a capture, a profile or a part of a history."""

    path: Path

    def span_ns(self) -> tuple[int, int]: ...

    def frames(self, from_ns: int | None = None, to_ns: int = FOREVER) -> Iterator[Frame]: ...


@dataclass
class Analysed:
    """A period of one input. Only a history has several parts, a `period`, `gaps` or `reasons`."""

    parts: list[Analysis]
    notes: list[Reason] = field(default_factory=list)
    period: Period | None = None
    gaps: dict[str | None, list[CoverageGap]] = field(default_factory=dict)
    """In Unix time: under None those that all GPUs have, and under its UUID all those of one GPU."""
    reasons: list[Reason] = field(default_factory=list)

    def distinct_gaps(self) -> Iterator[tuple[str | None, CoverageGap]]:
        """A gap of all GPUs comes only once."""
        common = set(self.gaps.get(None, ()))
        return ((gpu, gap) for gpu, gaps in self.gaps.items() for gap in gaps if not (gpu and gap in common))


def analyse_part(
    part: Readable,
    start: Moment | None = None,
    end: Moment | None = None,
    outline: Readable | None = None,
    follow: Follow | None = None,
    progress: Callable[[float], None] | None = None,
) -> Analysed:
    """The totals cover the period. A capture with a job is read whole, so that the verdict stands.

    So is evidence that can be read only once. It comes with an `outline` that has its span and clock.
    """
    if start is None and end is None:
        return Analysed([Analysis.of(_frames(part, progress), follow=follow)])
    extent, host, job = _survey(outline or part)
    totals = Totals(*place(start, end, extent))
    from_ns, to_ns = max(totals.from_ns, extent.start_ns), min(totals.to_ns, extent.end_ns)
    reach = in_words(extent.unix_ns(extent.start_ns), extent.unix_ns(extent.end_ns))
    reach += f" ({format_duration(extent.end_ns - extent.start_ns)})"
    if totals.from_ns >= extent.end_ns or totals.to_ns <= extent.start_ns:
        raise GpuwitnessError(f"the period lies outside {(outline or part).path}, which reaches from {reach}")
    lacks_ns = (start is not None) * (from_ns - totals.from_ns) + (end is not None) * (totals.to_ns - to_ns)
    notes = [note("period_not_covered", lacks=format_duration(lacks_ns), reach=reach)] * (lacks_ns > MS)
    if job or outline:
        return Analysed([Analysis.of(_frames(part, progress), totals, follow)], notes)
    # In a PID namespace a process is matched to its pid in the trace by how it first appeared.
    can_seek = host is not None and host.shares_driver_pids
    analysis = Analysis(totals, step_for(to_ns - from_ns) if can_seek else None)
    if follow:
        follow(analysis)
    for frame in _frames(part, progress, totals.from_ns - _RUN_UP_NS if can_seek else None, totals.to_ns):
        analysis.feed(frame)
        if min((device.settled_ns for device in analysis.devices.values()), default=0) > totals.to_ns:
            break
    else:
        analysis.finish()
    return Analysed([analysis], notes)


def _frames(
    part: Readable,
    progress: Callable[[float], None] | None,
    from_ns: int | None = None,
    goal_ns: int = FOREVER,
) -> Iterator[Frame]:
    """Tells how far it has come on the way to `goal_ns`, and goes on beyond that."""
    first_ns = last_ns = 0
    if progress:
        with suppress(CaptureError):  # a file that has lost its end is read as far as it goes
            first_ns, last_ns = part.span_ns()
    first_ns, last_ns = max(first_ns, from_ns or 0), min(last_ns, goal_ns)
    for frame in part.frames() if from_ns is None else part.frames(from_ns):
        if progress and first_ns < frame.t_ns <= last_ns:
            progress((frame.t_ns - first_ns) / (last_ns - first_ns))
        yield frame


def _survey(part: Readable) -> tuple[Extent, Host | None, Job | None]:
    (start_ns, end_ns), host, job = part.span_ns(), None, None
    for frame in part.frames(to_ns=start_ns + _JOB_STARTS_WITHIN_NS):
        for record in frame.records:
            if isinstance(record, Host):
                host = record
            elif isinstance(record, Job):
                job = record
    return Extent(start_ns, end_ns, job.t_ns if job else start_ns, partial(_unix_ns, part)), host, job


def _unix_ns(part: Readable, t_ns: int) -> int:
    start_ns, end_ns = part.span_ns()
    near_ns = max(start_ns, min(t_ns, end_ns))
    records = (record for frame in part.frames(near_ns, near_ns) for record in frame.records)
    clocks = [record for record in records if isinstance(record, HostClock)]
    clock = min(clocks, key=lambda clock: abs(clock.t_ns - near_ns), default=None)
    return t_ns + clock.wall_ns - clock.t_ns if clock else t_ns
