"""Any number of files as one timeline."""

import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from gpuwitness.files import temporary_space
from gpuwitness.pipelines.read.inputs import Progress, inputs_of
from gpuwitness.pipelines.read.period import Moment
from gpuwitness.pipelines.timeline import align
from gpuwitness.pipelines.timeline.align import Placement
from gpuwitness.pipelines.timeline.events import Events, Lane
from gpuwitness.pipelines.timeline.file import Recording
from gpuwitness.pipelines.timeline.from_blocks import Blocks
from gpuwitness.pipelines.timeline.inputs import ALWAYS, Files
from gpuwitness.pipelines.timeline.lanes import CLOCK
from gpuwitness.pipelines.timeline.period import cut
from gpuwitness.probe import _log
from gpuwitness.report import Period
from gpuwitness.units import FOREVER, format_duration


class _Part(NamedTuple):
    """One file's events, and where they go."""

    source: Recording | Blocks
    clock_lane: Lane
    placement: Placement
    period: Period

    def events(self) -> Iterator[Events]:
        shift_ns, error_ns, how = self.placement
        name = "uncertainty unknown" if error_ns is None else f"within {format_duration(error_ns)}"
        detail, span_ns = f"{self.source.file} {how}.", self.source.span_ns
        clock = Events.one(
            "clock", self.clock_lane, *span_ns, name=name, uncertainty_ns=error_ns, detail=detail
        )
        dated = (each.shifted(shift_ns) for each in chain([clock], self.source.events()))
        if self.period == ALWAYS:
            yield from dated
        elif self.is_in_period:
            yield from cut(dated, self.period)

    @property
    def is_in_period(self) -> bool:
        start_ns, end_ns = (t_ns + self.placement.shift_ns for t_ns in self.source.span_ns)
        return start_ns < self.period.end_ns and end_ns >= self.period.start_ns


class Timeline:
    """Reads the files, and then gives their events."""

    def __init__(self, files: Files, logs: dict[str, _log.BlockLog], has_period: bool) -> None:
        self._files, self._has_period = files, has_period
        self._recordings = [recording for file in files.all for recording in file.recordings]
        self._blocks = [Blocks(name, log, self._recordings) for name, log in logs.items()]
        self._parts = [*map(self._of_recording, self._recordings), *map(self._of_blocks, self._blocks)]

    def events(self) -> Iterator[Events]:
        """In Unix time, a file after the other."""
        for part in self._parts:
            yield from part.events()
        for lane, gap in (each for file in self._files.all for each in file.gaps()):
            yield Events.one("gap", lane, gap.start_ns, gap.end_ns, name=gap.code, pid=None, detail=None)

    def notes(self) -> Iterator[str]:
        """What to know before comparing files, and what is missing from one."""
        if len(self._files.all) + len(self._blocks) > 1:
            # Of a history's parts, the least certain speaks for all.
            yield from (f"{part.source.file} {part.placement.how}." for part in self._least_certain())
            hosts = (each.analysis.process_table.host for each in self._recordings)
            if len({host.boot_id for host in hosts if host} - {""}) > 1:
                yield "The captures are of several machines or boots: they agree as well as their dates did."
        yield from (f"{each.file} is cut off." for each in self._recordings if each.is_cut_off)
        for file in self._files.all:
            if lacks_ns := sum(gap.end_ns - gap.start_ns for gap in file.analysed.gaps.get(None, ())):
                yield f"{file.name} lacks {format_duration(lacks_ns)} of the period."
            for each in [*file.analysed.reasons, *file.analysed.notes]:
                yield f"{file.name}: {each.message}"
        yield from (note.message for note in self._files.inputs.notes())
        shown = {part.source.file for part in self._parts if part.is_in_period}
        files = (part.source.file for part in self._parts)
        yield from (f"{file} lies outside the period." for file in files if file not in shown)
        for blocks in self._blocks:
            yield from (f"{blocks.file} is incomplete: {loss}." for loss in blocks.losses.values())
            if self._has_period and not blocks.capture:
                yield f"{blocks.file} is shown whole, since no capture dates it."

    def _least_certain(self) -> Iterable[_Part]:
        worst: dict[str, _Part] = {}
        for part in self._parts:
            worst[part.source.file] = max(worst.get(part.source.file, part), part, key=_doubt)
        return worst.values()

    def _of_recording(self, recording: Recording) -> _Part:
        placed, period = align.of_recording(recording, self._recordings), self._files.period
        job, totals = recording.analysis.job, recording.analysis.totals
        own = Period(*(t_ns + placed.shift_ns for t_ns in totals.period))
        # The period was read against the file's own clock, or is that in which we were attached to a job.
        if (self._has_period and not recording.is_dated) or (job and job.attached):
            period = own
        elif recording.is_history and totals.from_ns > -FOREVER:
            period = Period(own.start_ns, period.end_ns)  # after what an earlier part has too
        return _Part(recording, recording.names.lane(None, CLOCK), placed, period)

    def _of_blocks(self, blocks: Blocks) -> _Part:
        period = self._files.period if blocks.capture else ALWAYS
        return _Part(blocks, blocks.lane(CLOCK), align.of_blocks(blocks, self._recordings), period)


@contextmanager
def timeline_of(
    paths: Iterable[Path],
    block_logs: Iterable[Path] = (),
    progress: Progress = lambda path, fraction: None,
    start: Moment | None = None,
    end: Moment | None = None,
) -> Iterator[Timeline]:
    """Every file is read, and refused if need be, before the first event."""
    logs = _block_logs(block_logs)
    with (
        temporary_space(),
        tempfile.TemporaryFile(prefix="gpuwitness-") as spool,
        inputs_of(paths, progress) as inputs,
    ):
        files = Files(inputs, spool, start, end)
        # A block log is placed by readings of the GPU's clock, which must span all of it.
        inputs.read(lambda source: files.read(_name(source.path), source, may_seek=not logs))
        spool.flush()
        yield Timeline(files, logs, has_period=(start, end) != (None, None))


def _doubt(part: _Part) -> tuple[bool, int]:
    return part.placement.uncertainty_ns is None, part.placement.uncertainty_ns or 0


def _block_logs(paths: Iterable[Path]) -> dict[str, _log.BlockLog]:
    """By name. A log that is given twice counts once."""
    firsts: dict[bytes, tuple[str, _log.BlockLog]] = {}
    for path in dict.fromkeys(paths):
        for number, log in enumerate(_log.read(path), 1):
            name = _name(path) if number == 1 else f"{_name(path)} (log {number})"
            firsts.setdefault(hashlib.sha256(log.blocks.tobytes()).digest(), (name, log))
    return dict(firsts.values())


def _name(path: Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")
