"""Reads the files of one timeline, and no more of them than its period takes."""

from collections.abc import Callable
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from gpuwitness.excerpt import analyse
from gpuwitness.history.reports import analyse_stretch, select
from gpuwitness.importers.formats import opened
from gpuwitness.importers.recording import Imported
from gpuwitness.periods import Moment
from gpuwitness.report import CoverageGap, Period
from gpuwitness.timeline.drafts import Spool
from gpuwitness.timeline.recording import Recording
from gpuwitness.units import FOREVER, SECOND

ALWAYS = Period(-FOREVER, FOREVER)


class Input(NamedTuple):
    file: str
    recordings: list[Recording]
    """A history has one for each unbroken stretch."""
    holes: list[CoverageGap]
    """What a history lacks, in Unix time."""


class Inputs:
    """The first file that has a date says which `period` of Unix time `start` and `end` mean."""

    def __init__(self, spool: IO[bytes], start: Moment | None, end: Moment | None) -> None:
        self.files: list[Input] = []
        self.period = ALWAYS
        self._spool, self._start, self._end = spool, start, end

    def read(self, name: str, path: Path, progress: Callable[[float | None], None], may_skip: bool) -> None:
        """Unless it `may_skip` what lies outside the period, a capture is read whole."""
        if path.is_dir():
            self.files.append(self._history(name, path))
            return
        with opened(path, progress) as source:
            if isinstance(source, Imported):
                # A profile cannot be entered half way, and may well lie outside another file's period.
                is_on_its_own = self.period == ALWAYS or "undated" in source.recording.origin.caveats
                start, end = (self._start, self._end) if is_on_its_own else (None, None)
                read = partial(analyse, source, start, end, source.outline)
            else:
                read = partial(analyse, source, *self._moments(), None if may_skip else source)
            recording = Recording(name, Spool(self._spool), read)
        if recording.is_dated:
            totals, unix_ns = recording.analysis.totals, recording.analysis.calendar.unix_ns
            self._settle(Period(unix_ns(totals.from_ns), unix_ns(totals.to_ns)))
        self.files.append(Input(name, [recording], []))

    def _history(self, name: str, folder: Path) -> Input:
        period, stretches, holes = select(folder, *self._moments())
        self._settle(period)
        reads = (partial(analyse_stretch, stretch, period) for stretch in stretches)
        recordings = [Recording(name, Spool(self._spool), read, is_history=True) for read in reads]
        return Input(name, recordings, holes)

    def _settle(self, period: Period) -> None:
        if self.period == ALWAYS:
            self.period = Period(
                -FOREVER if self._start is None else max(period.start_ns, -FOREVER),
                FOREVER if self._end is None else min(period.end_ns, FOREVER),
            )

    def _moments(self) -> tuple[Moment | None, Moment | None]:
        if self.period == ALWAYS:
            return self._start, self._end
        return _date(self.period.start_ns), _date(self.period.end_ns)


def _date(t_ns: int) -> datetime | None:
    return datetime.fromtimestamp(t_ns / SECOND, timezone.utc) if abs(t_ns) < FOREVER else None
