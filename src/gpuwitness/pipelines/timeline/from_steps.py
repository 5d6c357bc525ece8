"""Events from the steps of the analysis: stays and load. They are the very ones that the report adds up."""

import math
from collections.abc import Iterator

import numpy as np

from gpuwitness.analysis.measure.process_list import ProcessList
from gpuwitness.analysis.measure.process_table import RESIDENT, UNSEEN, Owner
from gpuwitness.analysis.measure.totals import Step, unattributed
from gpuwitness.intervals import Flags, Floats, Ints
from gpuwitness.pipelines.timeline.raw_events import RawEvents
from gpuwitness.report.figures import MOST_UNSAMPLED

ENGINE, UNSEEN_LANE, LOAD, NO_LOAD = "Engine", "Holder unknown", "Load", "Load unknown"
_NOBODY_KNOWN = (UNSEEN, RESIDENT)

_Piece = tuple[Owner, Ints, Ints]


class StepConverter:
    """For one GPU."""

    def __init__(self, gpu: str, process_list: ProcessList) -> None:
        self._gpu, self._process_list = gpu, process_list
        self._open: dict[tuple[Owner, int], int] = {}
        """Stays that outlast the latest step, by owner and start, and since when that owner has had them."""
        self._loaded: set[Owner] = set()
        self._settled_ns = 0

    def add(self, step: Step, is_sampled: bool) -> Iterator[RawEvents]:
        earlier, self._open = self._open, {}
        pieces = [self._ended(step, owner, earlier) for owner in step.stays]
        yield from self._stays([*pieces, *self._broken_off(earlier)])
        self._settled_ns = step.end_ns
        yield from self._loads(step, is_sampled)

    def finish(self) -> Iterator[RawEvents]:
        return self._stays(self._broken_off(self._open))

    def _ended(self, step: Step, owner: Owner, earlier: dict[tuple[Owner, int], int]) -> _Piece:
        """A stay is in every step that it touches, and is given once, whole, by the last of them."""
        start, end = step.stays[owner]
        inside = (start < step.end_ns) & ((end > step.start_ns) | (start >= step.start_ns))
        start, end = start[inside], end[inside]
        since, goes_on = start.copy(), end > step.end_ns
        for row in np.flatnonzero(start < step.start_ns):
            since[row] = earlier.pop((owner, int(start[row])), step.start_ns)
        for row in np.flatnonzero(goes_on):
            self._open[owner, int(start[row])] = int(since[row])
        return owner, since[~goes_on], end[~goes_on]

    def _broken_off(self, stays: dict[tuple[Owner, int], int]) -> list[_Piece]:
        """The file ended, or from here on the stay is put down to another owner."""
        return [(owner, np.array([t]), np.array([self._settled_ns])) for (owner, _), t in stays.items()]

    def _stays(self, pieces: list[_Piece]) -> Iterator[RawEvents]:
        if known := [piece for piece in pieces if piece[0] not in _NOBODY_KNOWN]:
            owners, starts, ends = zip(*known, strict=True)
            start, end = np.concatenate(starts), np.concatenate(ends)
            order = np.lexsort((end, start))
            numbers = np.repeat(np.arange(len(owners)), [len(each) for each in starts])[order]
            of_each = [owners[number] for number in numbers.tolist()]
            yield RawEvents("stay", self._gpu, ENGINE, start[order], (end - start)[order], owner=of_each)
        for owner, start, end in pieces:
            if owner in _NOBODY_KNOWN:
                name = "not seen" if owner == UNSEEN else "before the first switch"
                start, end = start[end > start], end[end > start]
                yield RawEvents("unseen", self._gpu, UNSEEN_LANE, start, end - start, {"name": name})

    def _loads(self, step: Step, is_sampled: bool) -> Iterator[RawEvents]:
        shares, slots = step.shares, step.shares.slots
        start, length, sampled = slots.edges[:-1], np.diff(slots.edges), ~np.isnan(slots.percent)
        device = {"name": "load", "value": slots.percent[sampled].tolist()}
        yield RawEvents("load", self._gpu, LOAD, start[sampled], length[sampled], device)
        if is_sampled:
            yield RawEvents(
                "gap", self._gpu, NO_LOAD, start[~sampled], length[~sampled], {"name": "no_load_sample"}
            )

        known: Flags = sampled | step.traced

        def anyones(owner: Owner) -> Floats:
            lifetime = self._process_list.lifetimes.get(owner)
            nobodys = unattributed(bool(lifetime and lifetime.preexisting))
            return np.asarray(shares.high[:, [each in nobodys for each in shares.owners]].sum(1))

        def percent(ns: Floats) -> list[float | None]:
            values = np.minimum(100 * ns / length, 100)[known].round(2).tolist()
            return [None if math.isnan(value) else value for value in values]

        estimates = np.where(shares.unknown > MOST_UNSAMPLED * shares.high, np.nan, shares.busy)
        figures = {
            owner: (estimates[:, n], shares.low[:, n], shares.high[:, n] + anyones(owner))
            for n, owner in enumerate(shares.owners)
            if owner not in _NOBODY_KNOWN and shares.high[:, n].any()
        }
        idle = np.zeros(len(slots))
        # A counter keeps its last value, so a process that has stopped needs one more.
        stopped = {owner: (idle, idle, anyones(owner)) for owner in self._loaded - set(figures)}
        self._loaded = set(figures) if known.any() else self._loaded
        for owner, (busy, low, high) in (figures | stopped).items():
            fields = {"name": "load", "value": percent(busy), "low": percent(low), "high": percent(high)}
            yield RawEvents("load", self._gpu, "Load (estimate)", start[known], length[known], fields, owner)
