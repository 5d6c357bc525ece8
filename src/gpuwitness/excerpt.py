"""Analyses a period of a capture, and reads no more of it than that takes."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Protocol

from gpuwitness.analysis.session import Analysis, step_for
from gpuwitness.analysis.totals import Totals
from gpuwitness.errors import CaptureError, GpuwitnessError
from gpuwitness.evidence.job import Job
from gpuwitness.evidence.machine import Host, HostClock
from gpuwitness.evidence.stream import Frame
from gpuwitness.periods import Moment, Offset, unix_ns
from gpuwitness.units import FOREVER, SECOND, format_duration

_JOB_STARTS_WITHIN_NS = 60 * SECOND
"""Twice as long as the observer waits for its sources."""
_RUN_UP_NS = 10 * SECOND
"""The estimate learns each process's habits from what came before."""


class Readable(Protocol):
    """What we need of a `CaptureReader`."""

    path: Path

    def span_ns(self) -> tuple[int, int]: ...

    def frames(self, from_ns: int | None = None, to_ns: int = FOREVER) -> Iterator[Frame]: ...


def analyse(
    capture: Readable,
    start: Moment | None = None,
    end: Moment | None = None,
    outline: Readable | None = None,
    follow: Callable[[Analysis], None] | None = None,
    progress: Callable[[float], None] | None = None,
) -> Analysis:
    """Its totals cover the period. A capture with a job is read whole, so that the verdict stands.

    So is evidence that can be read only once. It comes with an `outline` that has its span and clock.
    """
    if start is None and end is None:
        return Analysis.of(_frames(capture, progress), follow=follow)
    timeline = _Timeline(outline or capture)
    totals = timeline.totals(start, end)
    if timeline.job or outline:
        return Analysis.of(_frames(capture, progress), totals, follow)
    # In a PID namespace a process is matched to its pid in the trace by how it first appeared.
    can_seek = timeline.host is not None and timeline.host.shares_driver_pids
    analysis = Analysis(totals, step_for(timeline.length_ns(totals)) if can_seek else None)
    if follow:
        follow(analysis)
    from_ns = totals.from_ns - _RUN_UP_NS if can_seek else None
    for frame in _frames(capture, progress, from_ns, totals.to_ns):
        analysis.feed(frame)
        if min((device.settled_ns for device in analysis.devices.values()), default=0) > totals.to_ns:
            return analysis
    analysis.finish()
    return analysis


def _frames(
    capture: Readable,
    progress: Callable[[float], None] | None,
    from_ns: int | None = None,
    goal_ns: int = FOREVER,
) -> Iterator[Frame]:
    """Tells how far it has come on the way to `goal_ns`, and goes on beyond that."""
    first_ns = last_ns = 0
    if progress:
        with suppress(CaptureError):  # a file that has lost its end is read as far as it goes
            first_ns, last_ns = capture.span_ns()
    first_ns, last_ns = max(first_ns, from_ns or 0), min(last_ns, goal_ns)
    for frame in capture.frames() if from_ns is None else capture.frames(from_ns):
        if progress and first_ns < frame.t_ns <= last_ns:
            progress((frame.t_ns - first_ns) / (last_ns - first_ns))
        yield frame


class _Timeline:
    """Puts moments on the capture's monotonic clock."""

    def __init__(self, capture: Readable) -> None:
        self._capture = capture
        self._start_ns, self._end_ns = capture.span_ns()
        self.host: Host | None = None
        self.job: Job | None = None
        for frame in capture.frames(to_ns=self._start_ns + _JOB_STARTS_WITHIN_NS):
            for record in frame.records:
                if isinstance(record, Host):
                    self.host = record
                elif isinstance(record, Job):
                    self.job = record

    def totals(self, start: Moment | None, end: Moment | None) -> Totals:
        from_ns = -FOREVER if start is None else self._place(start, self._start_ns)
        to_ns = FOREVER if end is None else self._place(end, max(self._start_ns, min(from_ns, self._end_ns)))
        if from_ns >= to_ns:
            raise GpuwitnessError("the period is empty: --from must come before --to")
        if from_ns >= self._end_ns or to_ns <= self._start_ns:
            began = datetime.fromtimestamp(self._unix_ns(self._start_ns) // SECOND)
            raise GpuwitnessError(
                f"the period lies outside {self._capture.path}, which begins at {began} "
                f"and lasts {format_duration(self._end_ns - self._start_ns)}"
            )
        return Totals(from_ns, to_ns)

    def length_ns(self, totals: Totals) -> int:
        return min(totals.to_ns, self._end_ns) - max(totals.from_ns, self._start_ns)

    def _place(self, moment: Moment, earliest_ns: int) -> int:
        if isinstance(moment, Offset):
            origin_ns = self.job.t_ns if self.job else self._start_ns
            return self._end_ns - moment.ns if moment.before_the_end else origin_ns + moment.ns
        wanted_ns, t_ns = (
            unix_ns(moment, self._unix_ns(earliest_ns), self._unix_ns(self._end_ns)),
            earliest_ns,
        )
        for _ in range(3):  # the two clocks part in a suspend, so ask again where the last answer led
            t_ns += wanted_ns - self._unix_ns(t_ns)
        return max(-FOREVER, min(t_ns, FOREVER))

    def _unix_ns(self, t_ns: int) -> int:
        near_ns = max(self._start_ns, min(t_ns, self._end_ns))
        records = (record for frame in self._capture.frames(near_ns, near_ns) for record in frame.records)
        clocks = [record for record in records if isinstance(record, HostClock)]
        clock = min(clocks, key=lambda clock: abs(clock.t_ns - near_ns), default=None)
        return t_ns + clock.wall_ns - clock.t_ns if clock else t_ns
