"""Events as they are first noted down: on the file's own clock, and with owners in place of names."""

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

import numpy as np

from gpuwitness.analysis.measure.process_table import Owner
from gpuwitness.intervals import Flags, Ints
from gpuwitness.pipelines.timeline.events import Kind, fields_of


class Sharing(NamedTuple):
    """For each event, who held the engine during it and while it waited."""

    is_traced: Flags
    held_ns: dict[Owner, Ints]
    stays: dict[Owner, Ints]
    knows_wait: Flags
    waited_ns: dict[Owner, Ints]


@dataclass(frozen=True)
class RawEvents:
    """Events of one kind and lane, a column for each field."""

    kind: Kind
    gpu: str | None
    lane: str
    start_ns: Ints
    duration_ns: Ints
    fields: dict[str, Any] = field(default_factory=dict)
    owner: Owner | list[Owner] | None = None
    """A single owner has the lane in a group of its own. A list has the owner of each event."""
    sharing: Sharing | None = None

    def only(self, rows: Ints) -> "RawEvents":
        """Of a single owner's, and without their `sharing`."""
        times = self.start_ns[rows], self.duration_ns[rows]
        return RawEvents(self.kind, self.gpu, self.lane, *times, fields_of(rows, self.fields), self.owner)


def instants(times_ns: Sequence[int] | Ints) -> tuple[Ints, Ints]:
    """Starts and durations."""
    return np.array(times_ns, np.int64), np.zeros(len(times_ns), np.int64)


class Spool:
    """Keeps raw events out of memory, in a temporary file that nobody else can open."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._start = self._end = file.seek(0, 2)

    def add(self, raw: RawEvents) -> None:
        if len(raw.start_ns):
            pickle.dump(raw, self._file, pickle.HIGHEST_PROTOCOL)
            self._end = self._file.tell()

    def __iter__(self) -> Iterator[RawEvents]:
        position = self._start
        while position < self._end:
            self._file.seek(position)  # spools share the file
            raw, position = pickle.load(self._file), self._file.tell()
            yield raw
