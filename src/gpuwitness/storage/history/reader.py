"""Reads the files of a history as a few long captures."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from gpuwitness.errors import CaptureError
from gpuwitness.evidence.coverage import Coverage
from gpuwitness.evidence.machine import Gpu, HostClock
from gpuwitness.evidence.stream import OBSERVER, Frame
from gpuwitness.storage.capture.reader import CaptureReader
from gpuwitness.storage.history.segments import named_start_ns, segments_in
from gpuwitness.storage.input_files import explained
from gpuwitness.units import FOREVER, SECOND


class _End(NamedTuple):
    """What is known at the first or the last moment of a file."""

    t_ns: int
    unix_ns: int
    is_last: bool
    gpus: set[str]


class ContiguousPart:
    """Files that follow each other without a break. It opens only those that a question needs."""

    def __init__(self, paths: list[Path], errors: dict[Path, str]) -> None:
        """Enters in `errors` each file that it cannot read. Raises `CaptureError` if that is all of them."""
        self.path, self._paths, self._errors = paths[0].parent, paths, errors
        self._start, self._end = self._read_end(0), self._read_end(-1)
        self.start_ns, self.end_ns = self._start.unix_ns, self._end.unix_ns
        """In Unix time."""
        self.first_file, self.gpus = self._paths[0], self._start.gpus | self._end.gpus
        self.is_cut_off = not self._end.is_last

    def span_ns(self) -> tuple[int, int]:
        return self._start.t_ns, self._end.t_ns

    def frames(self, from_ns: int | None = None, to_ns: int = FOREVER) -> Iterator[Frame]:
        """A file begins by repeating what still holds. The analysis skips that, or sees what is missing."""
        first = 0 if from_ns is None else max(0, bisect_right(self._paths, from_ns, key=_start_ns) - 1)
        for number, path in enumerate(self._paths[first:]):
            try:
                with CaptureReader(path) as capture:
                    if number and capture.span_ns()[0] > to_ns:
                        return
                    yield from capture.frames(None if number else from_ns, to_ns)
                    if capture.damage:
                        raise capture.damage
            except CaptureError as error:
                self._errors[path] = str(error)

    def _read_end(self, side: int) -> _End:
        """Drops the files at that end which cannot be read, such as one that a kill left empty."""
        while True:
            try:
                return _read_end(self._paths[side], side)
            except CaptureError as error:
                self._errors[self._paths.pop(side)] = str(error)
                if not self._paths:
                    raise


class History:
    """A folder's contiguous parts, in order of time. Its own times are Unix times."""

    def __init__(self, folder: Path) -> None:
        self.path, self.parts = folder, list[ContiguousPart]()
        self._errors: dict[Path, str] = {}
        with explained(folder, CaptureError):
            segments = segments_in(folder, compressed=True)
            captures = {path for path in folder.glob("[!.]*.gpuw*") if ".gpuw" in path.suffixes}
        self.other_captures = captures - {segment.path for segment in segments}
        """Those in the folder that are not named as its own are."""
        self._named_starts_ns = sorted(named_start_ns(segment.path) for segment in segments)
        for _, run in groupby(enumerate(segments), lambda each: (each[1].series, each[1].number - each[0])):
            with suppress(CaptureError):
                self.parts.append(ContiguousPart([segment.path for _, segment in run], self._errors))
        if not self.parts:
            raise CaptureError(next(reversed(self._errors.values()), f"{folder} holds no history"))
        self.parts.sort(key=lambda part: (part.start_ns, -part.end_ns))
        # A file that cannot be read still says by its name when it began.
        last, unread_ns = max(self.parts, key=lambda part: part.end_ns), [*map(named_start_ns, self._errors)]
        self.start_ns = min([self.parts[0].start_ns, *unread_ns])
        self.end_ns = max([last.end_ns, *unread_ns])
        self.is_cut_off = last.is_cut_off or self.end_ns > last.end_ns

    def errors_in(self, start_ns: int, end_ns: int) -> Iterator[str]:
        """Of the files that could not be read so far. Each is taken to last until the next one begins."""
        for path, error in sorted(self._errors.items()):
            first_ns = named_start_ns(path)
            next_ns = next((t_ns for t_ns in self._named_starts_ns if t_ns > first_ns), FOREVER)
            if first_ns < end_ns and start_ns < next_ns + SECOND:
                yield error


def is_history(folder: Path) -> bool:
    return bool(segments_in(folder, compressed=True))


def _read_end(path: Path, side: int) -> _End:
    with CaptureReader(path) as capture:
        t_ns = capture.span_ns()[-1] if side else _first_coverage_ns(capture)
        frames = list(capture.frames(t_ns, t_ns))
    own = [frame for frame in frames if frame.source == OBSERVER]
    clocks = [record for frame in own for record in frame.records if isinstance(record, HostClock)]
    if not clocks:
        raise CaptureError(f"{path} holds no evidence")
    gpus = {record.uuid for frame in frames for record in frame.records if isinstance(record, Gpu)}
    return _End(t_ns, t_ns + clocks[-1].wall_ns - clocks[-1].t_ns, own[-1].last, gpus)


def _first_coverage_ns(capture: CaptureReader) -> int:
    """The time that the sources took to start was not observed."""
    for frame in capture.frames():
        if any(isinstance(record, Coverage) for record in frame.records):
            return frame.t_ns
    raise CaptureError(f"{capture.path} holds no evidence")


def _start_ns(path: Path) -> int:
    """A file that cannot be read sends the search to an earlier one, which costs only time."""
    with suppress(CaptureError), CaptureReader(path) as capture:
        return capture.span_ns()[0]
    return FOREVER
