"""Merges the tables of another tool's profile into frames, in order of time.

Such tables are nearly in order, and too large to sort. So they come in chunks, each of which is loaded
only when its earliest row is due.
"""

import hashlib
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from gpuwitness import __version__
from gpuwitness.evidence.activity import (
    UNKNOWN_LAUNCH,
    Activities,
    ActivitiesUnavailable,
    ActivityLoss,
    RangeMarks,
)
from gpuwitness.evidence.machine import Host, HostClock
from gpuwitness.evidence.origin import Origin
from gpuwitness.evidence.processes import Process
from gpuwitness.evidence.stream import OBSERVER, AnyRecord, Frame, Framer
from gpuwitness.intervals import Ints
from gpuwitness.storage.input_files import Unreadable
from gpuwitness.units import FOREVER, SECOND, format_duration

OWNER, DELAY = 2, 9
"""The columns of work are start, duration, owner, operation, name, stream, size, grid, block and delay.
The owner says where it ran, and the delay how long after its launch it started."""
UNKNOWN_DELAY = NEVER_ENDED = -1


def records(
    gpu: str, pid: int | None, columns: Ints, name_of: Callable[[int], str]
) -> Iterator[Activities | ActivityLoss]:
    if unfinished := int((columns[1] < 0).sum()):
        yield ActivityLoss(pid, unfinished, "Some records end before they start, and are left out.")
        columns = columns[:, columns[1] >= 0]
    starts, durations, _, operations, names, streams, sizes, grids, blocks, delays = columns
    launches = np.where(delays < 0, UNKNOWN_LAUNCH, (starts - delays).clip(START_NS))
    distinct, indices = np.unique(names, return_inverse=True)
    yield Activities(
        gpu,
        pid,
        operations=operations.astype(np.uint8).tobytes(),
        starts_ns=starts.tobytes(),
        durations_ns=durations.tobytes(),
        name_indices=indices.astype(np.uint32).tobytes(),
        streams=streams.astype(np.uint32).tobytes(),
        sizes_bytes=sizes.tobytes(),
        names=tuple(map(name_of, distinct.tolist())),
        grids=grids.tobytes(),
        blocks=blocks.tobytes(),
        launches_ns=launches.tobytes() if launches.any() else b"",
    )


def marks_of(ranges: Ints) -> Ints:
    """A row for each start and end, as either is due at its own time.

    A range's columns are start, duration, owner, thread, name and id. A mark's second says if it starts.
    """
    starts, ends = ranges.copy(), ranges[:, ranges[1] != NEVER_ENDED]
    ends[0] += ends[1]
    starts[1], ends[1] = True, False
    return np.hstack([starts, ends])


def range_marks(pid: int | None, marks: Ints, names_of: Callable[[list[int]], Iterable[str]]) -> RangeMarks:
    times, is_start, _, threads, numbers, ids = marks
    starts, indices, names = is_start > 0, np.full(len(times), -1, np.int32), dict[str, int]()
    indices[starts] = [names.setdefault(name, len(names)) for name in names_of(numbers[starts].tolist())]
    narrow = indices.tobytes(), threads.astype(np.uint32).tobytes()
    return RangeMarks(pid, times.tobytes(), ids.tobytes(), *narrow, tuple(names))


def no_kernels(cause: str, remedy: str) -> Iterator[ActivitiesUnavailable | ActivityLoss]:
    """For a profile that has launches and other work, but no kernel. That work is then not all there was."""
    yield ActivitiesUnavailable(None, cause, remedy)
    yield ActivityLoss(None, None, "Kernels were launched, and none is listed.")


def stand_in_uuid(device: int) -> str:
    """For a GPU of which a file gives only the number. It means nothing outside that file."""
    return f"cuda:{device}"


CHUNK_ROWS = 1 << 16
START_NS = SECOND
"""Where an imported stream begins. Files have times of 0 and below, which the monotonic clock has not."""
_LOADERS = 2
_FINGERPRINT_ROWS = 1000
_LONGEST_NS = 7 * 86400 * SECOND

Progress = Callable[[float | None], None]
"""Is told now and then which fraction of a file is done, or None while nobody can say."""

Converter = Callable[[Ints], Iterable[AnyRecord]]
"""Makes records of one table's columns. The first column is the time."""


def no_progress(_: float | None) -> None:
    pass


@dataclass(frozen=True)
class Chunk:
    """Some rows of a table. Times are the file's own."""

    convert: Converter
    load: Callable[[], Ints]
    """Is called in another thread."""
    rows: int
    first_ns: int
    last_ns: int
    """The latest end."""

    @classmethod
    def of(cls, convert: Converter, columns: Ints, last_ns: int) -> "Chunk":
        return cls(convert, lambda: columns, columns.shape[1], int(columns[0].min()), last_ns)

    def then(self, change: Callable[[Ints], Ints]) -> "Chunk":
        """Its columns go through `change` as they are loaded."""
        return replace(self, load=lambda: change(self.load()))


@dataclass(frozen=True)
class Recording:
    """What another tool's file holds, on that file's own clock."""

    origin: Origin
    epoch_ns: int
    """The Unix time at which the file's own times are 0."""
    bounds_ns: list[int]
    """Times that the recording is known to reach, beside those of its rows."""
    preamble: list[AnyRecord]
    chunks: list[Chunk]
    has_driver_pids: bool = False
    ranges: list[Chunk] = field(default_factory=list)
    """Of range marks. The same recording may come with or without them."""


class Imported:
    """A recording on our clock, to be read like a capture. Its rows can be gone through once."""

    def __init__(self, path: Path, recording: Recording, progress: Callable[[float], None]) -> None:
        self.path, self.recording, self._progress = path, recording, progress
        self._chunks = [*recording.ranges, *recording.chunks]
        of_chunks = (t_ns for each in self._chunks for t_ns in (each.first_ns, each.last_ns))
        times = [*recording.bounds_ns, *of_chunks]
        self._first_ns, self._last_ns = min(times, default=0), max(times, default=0)
        if (length_ns := self._last_ns - self._first_ns) > _LONGEST_NS:
            raise Unreadable(f"is damaged: its times are {format_duration(length_ns)} apart")
        if max(abs(self._first_ns), abs(recording.epoch_ns + self._first_ns)) >= FOREVER:
            raise Unreadable("is damaged: its times are out of range")

    @property
    def outline(self) -> "Imported":
        """The same span and clock without the rows, which is cheap to read any number of times."""
        empty = replace(self.recording, bounds_ns=[self._first_ns, self._last_ns], chunks=[], ranges=[])
        return Imported(self.path, empty, no_progress)

    @property
    def unix_span_ns(self) -> tuple[int, int]:
        return self.recording.epoch_ns + self._first_ns, self.recording.epoch_ns + self._last_ns

    @property
    def is_dated(self) -> bool:
        return "undated" not in self.recording.origin.caveats

    def fingerprint(self) -> Hashable:
        """The same for each form of one recording: compressed, formatted anew, or exported again."""
        recording, digest, firsts = self.recording, hashlib.sha256(), dict[Converter, Chunk]()
        for chunk in recording.chunks:
            firsts.setdefault(chunk.convert, chunk)
        for chunk in firsts.values():
            columns = chunk.load()[:, :_FINGERPRINT_ROWS]
            digest.update((columns[0] + recording.epoch_ns).tobytes() + columns[1:DELAY].tobytes())
        pids = tuple(record.pid for record in recording.preamble if isinstance(record, Process))
        rows = sum(chunk.rows for chunk in recording.chunks)
        return recording.origin, pids, rows or self.unix_span_ns, digest.digest()

    def span_ns(self) -> tuple[int, int]:
        """The times of the first and the last frame."""
        return START_NS, START_NS + self._last_ns - self._first_ns

    def frames(self, from_ns: int | None = None, to_ns: int = FOREVER) -> Iterator[Frame]:
        """All of them, whatever the period: there are no checkpoints to start from."""
        recording, shift_ns, (_, end_ns) = self.recording, START_NS - self._first_ns, self.span_ns()
        observer, source = Framer(OBSERVER), Framer(recording.origin.format)
        host = Host("", "", "", -1, recording.has_driver_pids, __version__)
        clock = HostClock(START_NS, recording.epoch_ns + self._first_ns, START_NS)
        yield observer.frame(START_NS, [host, recording.origin, clock])
        yield source.frame(START_NS, recording.preamble)
        done, total = 0, sum(chunk.rows for chunk in [*self._chunks, *recording.ranges])  # two marks a range
        for until_ns, tables in _interleave(self._chunks):
            records: list[AnyRecord] = []
            for convert, columns in tables.items():
                columns[0] += shift_ns
                records += convert(columns)
                done += columns.shape[1]
            yield source.frame(min(until_ns + shift_ns, end_ns), records)
            self._progress(done / total)
        yield source.frame(end_ns, [], last=True)
        yield observer.frame(end_ns, [], last=True)


def groups(columns: Ints, by: int) -> Iterator[tuple[int, Ints]]:
    """Each value of one column, with the rows that have it in their old order."""
    keys = columns[by]
    if keys.min() == keys.max():
        yield int(keys[0]), columns
        return
    order = keys.argsort(kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        yield int(keys[rows[0]]), columns.take(rows, axis=1)


def _interleave(chunks: list[Chunk]) -> Iterator[tuple[int, dict[Converter, Ints]]]:
    """A time, and each table's rows up to and including it."""
    waiting = sorted(chunks, key=lambda chunk: chunk.first_ns, reverse=True)
    loaded: list[tuple[Converter, Ints]] = []
    loads = _load_ahead(waiting[::-1])
    while waiting or loaded:
        share = CHUNK_ROWS // max(len(loaded), 1)
        until_ns = min((int(part[0, share]) for _, part in loaded if part.shape[1] > share), default=FOREVER)
        if waiting and waiting[-1].first_ns <= until_ns:
            chunk, columns = waiting.pop(), next(loads)
            if int(columns[0].max()) > chunk.last_ns + _LONGEST_NS:
                raise Unreadable("is damaged: its times are out of range")
            if (np.diff(columns[0]) < 0).any():
                columns = columns.take(columns[0].argsort(kind="stable"), axis=1)
            loaded.append((chunk.convert, columns))
            continue
        due: dict[Converter, list[Ints]] = defaultdict(list)
        rest = []
        for convert, part in loaded:
            if count := int(part[0].searchsorted(until_ns, "right")):
                due[convert].append(part[:, :count])
            if count < part.shape[1]:
                rest.append((convert, part[:, count:]))
        loaded = rest
        yield until_ns, {convert: np.concatenate(parts, axis=1) for convert, parts in due.items()}


def _load_ahead(chunks: list[Chunk]) -> Iterator[Ints]:
    """SQLite takes most of an import's time, and does not need the interpreter's lock for it."""
    with ThreadPoolExecutor(_LOADERS) as pool:
        started = deque(pool.submit(chunk.load) for chunk in chunks[:_LOADERS])
        for chunk in chunks[_LOADERS:]:
            started.append(pool.submit(chunk.load))
            yield started.popleft().result()
        yield from (future.result() for future in started)
