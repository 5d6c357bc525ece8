"""Any number of files as one timeline."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from gpuwitness.files import temporary_space
from gpuwitness.periods import Moment
from gpuwitness.probe import _log
from gpuwitness.report import Period
from gpuwitness.timeline import placement
from gpuwitness.timeline.blocks import Blocks
from gpuwitness.timeline.events import Events, Lane
from gpuwitness.timeline.inputs import ALWAYS, Inputs
from gpuwitness.timeline.names import CLOCK
from gpuwitness.timeline.period import cut
from gpuwitness.timeline.placement import Placement
from gpuwitness.timeline.recording import Recording
from gpuwitness.units import format_duration


class _Part(NamedTuple):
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
    def __init__(self, inputs: Inputs, logs: dict[str, _log.BlockLog], has_period: bool) -> None:
        self._inputs, self._has_period = inputs, has_period
        self._recordings = [recording for file in inputs.files for recording in file.recordings]
        self._blocks = [Blocks(name, log, self._recordings) for name, log in logs.items()]
        self._parts = [*map(self._of_recording, self._recordings), *map(self._of_blocks, self._blocks)]

    def events(self) -> Iterator[Events]:
        """In Unix time, a file after the other."""
        for part in self._parts:
            yield from part.events()
        for lane, hole in (each for file in self._inputs.files for each in file.holes):
            yield Events.one("gap", lane, hole.start_ns, hole.end_ns, name=hole.code, pid=None, detail=None)

    def notes(self) -> Iterator[str]:
        """What to know before comparing files, and what is missing from one."""
        if len(self._inputs.files) + len(self._blocks) > 1:
            # Of a history's stretches, the least certain speaks for all.
            yield from (f"{part.source.file} {part.placement.how}." for part in self._least_certain())
            hosts = (each.analysis.roster.host for each in self._recordings)
            if len({host.boot_id for host in hosts if host} - {""}) > 1:
                yield "The captures are of several machines or boots: they agree as well as their dates did."
        yield from (f"{each.file} is cut off." for each in self._recordings if each.is_cut_off)
        for file in self._inputs.files:
            if lacks_ns := sum(hole.end_ns - hole.start_ns for lane, hole in file.holes if not lane.gpu):
                yield f"{file.file} lacks {format_duration(lacks_ns)} of the period."
        shown = {part.source.file for part in self._parts if part.is_in_period}
        yield from (
            f"{p.source.file} lies outside the period." for p in self._parts if p.source.file not in shown
        )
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
        placed, period = placement.of_recording(recording, self._recordings), self._inputs.period
        if self._has_period and not recording.is_dated:  # the period was read against its own clock
            totals = recording.analysis.totals
            period = Period(totals.from_ns + placed.shift_ns, totals.to_ns + placed.shift_ns)
        return _Part(recording, recording.names.lane(None, CLOCK), placed, period)

    def _of_blocks(self, blocks: Blocks) -> _Part:
        period = self._inputs.period if blocks.capture else ALWAYS
        return _Part(blocks, blocks.lane(CLOCK), placement.of_blocks(blocks, self._recordings), period)


@contextmanager
def timeline_of(
    paths: Iterable[Path],
    block_logs: Iterable[Path] = (),
    progress: Callable[[Path, float | None], None] = lambda path, fraction: None,
    start: Moment | None = None,
    end: Moment | None = None,
) -> Iterator[Timeline]:
    """Every file is read, and refused if need be, before the first event."""
    logs = {name: _log.read(path) for name, path in _named(block_logs).items()}
    with temporary_space(), tempfile.TemporaryFile(prefix="gpuwitness-") as spool:
        inputs = Inputs(spool, start, end)
        for name, path in _named(paths).items():
            # A block log is placed by readings of the GPU's clock, which must span all of it.
            inputs.read(name, path, partial(progress, path), may_skip=not logs)
        spool.flush()
        yield Timeline(inputs, logs, has_period=(start, end) != (None, None))


def _doubt(part: _Part) -> tuple[bool, int]:
    return part.placement.uncertainty_ns is None, part.placement.uncertainty_ns or 0


def _named(paths: Iterable[Path]) -> dict[str, Path]:
    """A file that is given twice counts once."""
    firsts: dict[str, Path] = {}
    for path in paths:
        firsts.setdefault(os.path.realpath(path), path)
    return {os.fsencode(path).decode(errors="backslashreplace"): path for path in firsts.values()}
