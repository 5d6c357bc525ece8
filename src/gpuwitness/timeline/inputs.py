"""Reads the files of one timeline, and no more of them than its period takes."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from gpuwitness.excerpt import analyse
from gpuwitness.history.holes import date_of, holes_in
from gpuwitness.history.reports import analyse_stretch, select, what_was_read
from gpuwitness.importers.formats import opened
from gpuwitness.importers.recording import Imported, Progress
from gpuwitness.periods import Moment
from gpuwitness.report import CoverageGap, Period
from gpuwitness.timeline.drafts import Spool
from gpuwitness.timeline.events import Lane
from gpuwitness.timeline.names import GAPS
from gpuwitness.timeline.recording import Recording
from gpuwitness.units import FOREVER

ALWAYS = Period(-FOREVER, FOREVER)


class Input(NamedTuple):
    file: str
    recordings: list[Recording]
    """A history has one for each unbroken stretch."""
    holes: list[tuple[Lane, CoverageGap]]
    """What a history lacks, of all GPUs or of one, in Unix time."""


class Inputs:
    """The first file that has a date says which `period` of Unix time `start` and `end` mean."""

    def __init__(self, spool: IO[bytes], start: Moment | None, end: Moment | None) -> None:
        self.files: list[Input] = []
        self.period = ALWAYS
        self._spool, self._start, self._end = spool, start, end

    def read(self, name: str, path: Path, progress: Progress, may_skip: bool) -> None:
        """Unless it `may_skip` what lies outside the period, a capture is read whole."""
        if path.is_dir():
            self.files.append(self._history(name, path, progress))
            return
        with opened(path, progress) as source:
            if isinstance(source, Imported):
                # A profile cannot be entered half way, and may well lie outside another file's period.
                is_on_its_own = self.period == ALWAYS or "undated" in source.recording.origin.caveats
                start, end = (self._start, self._end) if is_on_its_own else (None, None)
                read = partial(analyse, source, start, end, source.outline)
            else:
                read = partial(
                    analyse, source, *self._moments(), None if may_skip else source, progress=progress
                )
            recording = Recording(name, Spool(self._spool), read)
        if recording.is_dated:
            totals, unix_ns = recording.analysis.totals, recording.analysis.calendar.unix_ns
            self._settle(Period(unix_ns(totals.from_ns), unix_ns(totals.to_ns)))
        self.files.append(Input(name, [recording], []))

    def _history(self, name: str, folder: Path, progress: Progress) -> Input:
        period, stretches = select(folder, *self._moments())
        self._settle(period)
        parts: list[tuple[Recording, Period]] = []
        for stretch in stretches:
            read = partial(
                analyse_stretch,
                stretch,
                period,
                progress=lambda fraction: progress((len(parts) + fraction) / len(stretches)),
            )
            recording = Recording(name, Spool(self._spool), read, is_history=True)
            parts.append((recording, what_was_read(stretch, recording.analysis)))
        return Input(name, [recording for recording, _ in parts], list(_holes(parts, period)))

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


def _holes(parts: Sequence[tuple[Recording, Period]], period: Period) -> Iterator[tuple[Lane, CoverageGap]]:
    common = dict.fromkeys(holes_in((read for _, read in parts), period))
    yield from ((parts[0][0].names.lane(None, GAPS), hole) for hole in common)
    lanes = {uuid: each.names.lane(uuid, GAPS) for each, _ in parts for uuid in each.analysis.devices}
    for uuid, lane in lanes.items():
        holes = holes_in((read for each, read in parts if uuid in each.analysis.devices), period)
        yield from ((lane, hole) for hole in holes if hole not in common)


def _date(t_ns: int) -> datetime | None:
    return date_of(t_ns) if abs(t_ns) < FOREVER else None
