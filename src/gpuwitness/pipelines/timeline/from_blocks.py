"""A log of the block probe as events: a lane for its launches, and one for each SM."""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np
from numpy.typing import NDArray

from gpuwitness.intervals import Ints
from gpuwitness.pipelines.timeline.events import Events, Lane
from gpuwitness.pipelines.timeline.file import Recording
from gpuwitness.pipelines.timeline.lanes import GAPS
from gpuwitness.probe._log import BlockLog
from gpuwitness.units import plural

_BATCH = 1 << 14


class Blocks:
    """Events are on the clock of `capture`, or on the GPU's own if no capture has read that."""

    def __init__(self, file: str, log: BlockLog, recordings: Sequence[Recording]) -> None:
        self.file, self._log = file, log
        start, end = log.blocks["start_ns"], log.blocks["end_ns"]
        found = _clocks_for(log.gpu, int(start.min()), int(end.max()), recordings)
        self.is_ambiguous = len({uuid for _, uuid in found}) > 1
        self.capture: Recording | None
        self.gpu: str | None
        self.capture, self.gpu = found[0] if found and not self.is_ambiguous else (None, log.gpu)
        self._start: Ints = self.capture.clocks.gpus[self.gpu or ""].on_host(start) if self.capture else start
        self._end: Ints = self._start + (end - start)
        self.span_ns = int(self._start.min()), int(self._end.max())

    @property
    def losses(self) -> dict[str, str]:
        """By the code of their gap."""
        log, losses = self._log, {}
        if log.overflowed:
            losses["blocks_lost"] = f"the log had no room for {plural(log.overflowed, 'block')}"
        if log.unfinished:
            losses["blocks_unfinished"] = f"{plural(log.unfinished, 'block')} had not ended when it was saved"
        return losses

    def events(self) -> Iterator[Events]:
        for code, detail in self.losses.items():
            yield Events.one("gap", self.lane(GAPS, 1), *self.span_ns, name=code, detail=detail)
        yield from map(self._launch, self._grouped("launch"))
        for rows in self._grouped("sm"):
            for first in range(0, len(rows), _BATCH):
                yield self._blocks(rows[first : first + _BATCH])

    def lane(self, title: str, rank: int = 0) -> Lane:
        return Lane(self.file, self.gpu, (self.file, title), rank)

    def _grouped(self, field: str) -> list[NDArray[np.intp]]:
        keys = self._log.blocks[field]
        order = np.lexsort((self._start, keys))
        return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)

    def _launch(self, rows: NDArray[np.intp]) -> Events:
        first = self._log.blocks[rows[0]]
        return Events.one(
            "launch",
            self.lane("Launches", 2),
            int(self._start[rows].min()),
            int(self._end[rows].max()),
            name=_name(first["name"]),
            launch=int(first["launch"]),
            count=len(rows),
            detail=f"{len(rows)} recorded, of a grid of {prod(first['grid'].item())}",
        )

    def _blocks(self, rows: NDArray[np.intp]) -> Events:
        blocks = self._log.blocks[rows]
        sm = int(blocks["sm"][0])
        fields = {
            "name": list(map(_name, blocks["name"].tolist())),
            "launch": blocks["launch"].tolist(),
            "sm": sm,
            "detail": [f"{x} {y} {z}" for x, y, z in blocks["block"].tolist()],
        }
        start = self._start[rows]
        return Events("block", self.lane(f"SM {sm}", 3 + sm), start, self._end[rows] - start, fields)


def _clocks_for(
    gpu: str | None, first_ns: int, last_ns: int, recordings: Sequence[Recording]
) -> list[tuple[Recording, str]]:
    """The GPUs whose clocks were read at that time. If a job used any of them, only those."""
    found = [
        (recording, uuid)
        for recording in recordings
        for uuid, readings in recording.clocks.gpus.items()
        if recording.origin is None and gpu in (None, uuid) and readings.covers(first_ns, last_ns)
    ]
    return [(recording, uuid) for recording, uuid in found if recording.names.gpus[uuid].window] or found


def _name(label: bytes) -> str:
    return label.decode(errors="replace") or "block"
