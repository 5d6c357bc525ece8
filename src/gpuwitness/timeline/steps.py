"""Drafts from the steps of the analysis: stays and load. They are the very ones that the report adds up."""

import math
from collections.abc import Iterator

import numpy as np

from gpuwitness.analysis.roster import RESIDENT, UNSEEN, Party
from gpuwitness.analysis.stays import Flags, Floats, Ints
from gpuwitness.analysis.totals import Step, is_guess
from gpuwitness.timeline.drafts import Draft

ENGINE, UNSEEN_LANE, LOAD, NO_LOAD = "Engine", "Holder unknown", "Load", "Load unknown"
_NOBODY_KNOWN = (UNSEEN, RESIDENT)

_Piece = tuple[Party, Ints, Ints]


class StepDrafter:
    """For one GPU."""

    def __init__(self, gpu: str) -> None:
        self._gpu = gpu
        self._open: dict[tuple[Party, int], int] = {}
        """Stays that outlast the latest step, by party and start, and since when that party has had them."""
        self._loaded: set[Party] = set()
        self._settled_ns = 0

    def add(self, step: Step, is_sampled: bool) -> Iterator[Draft]:
        earlier, self._open = self._open, {}
        pieces = [self._ended(step, party, earlier) for party in step.stays]
        yield from self._stays([*pieces, *self._broken_off(earlier)])
        self._settled_ns = step.end_ns
        yield from self._loads(step, is_sampled)

    def finish(self) -> Iterator[Draft]:
        return self._stays(self._broken_off(self._open))

    def _ended(self, step: Step, party: Party, earlier: dict[tuple[Party, int], int]) -> _Piece:
        """A stay is in every step that it touches, and is given once, whole, by the last of them."""
        start, end = step.stays[party]
        inside = (start < step.end_ns) & ((end > step.start_ns) | (start >= step.start_ns))
        start, end = start[inside], end[inside]
        since, goes_on = start.copy(), end > step.end_ns
        for row in np.flatnonzero(start < step.start_ns):
            since[row] = earlier.pop((party, int(start[row])), step.start_ns)
        for row in np.flatnonzero(goes_on):
            self._open[party, int(start[row])] = int(since[row])
        return party, since[~goes_on], end[~goes_on]

    def _broken_off(self, stays: dict[tuple[Party, int], int]) -> list[_Piece]:
        """The file ended, or from here on the stay is put down to another party."""
        return [(party, np.array([t]), np.array([self._settled_ns])) for (party, _), t in stays.items()]

    def _stays(self, pieces: list[_Piece]) -> Iterator[Draft]:
        if known := [piece for piece in pieces if piece[0] not in _NOBODY_KNOWN]:
            parties, starts, ends = zip(*known, strict=True)
            start, end = np.concatenate(starts), np.concatenate(ends)
            order = np.lexsort((end, start))
            numbers = np.repeat(np.arange(len(parties)), [len(each) for each in starts])[order]
            owners = [parties[number] for number in numbers.tolist()]
            yield Draft("stay", self._gpu, ENGINE, start[order], (end - start)[order], owner=owners)
        for party, start, end in pieces:
            if party in _NOBODY_KNOWN:
                name = "not seen" if party == UNSEEN else "before the first switch"
                start, end = start[end > start], end[end > start]
                yield Draft("unseen", self._gpu, UNSEEN_LANE, start, end - start, {"name": name})

    def _loads(self, step: Step, is_sampled: bool) -> Iterator[Draft]:
        shares, slots = step.shares, step.shares.slots
        start, length, sampled = slots.edges[:-1], np.diff(slots.edges), ~np.isnan(slots.percent)
        device = {"name": "load", "value": slots.percent[sampled].tolist()}
        yield Draft("load", self._gpu, LOAD, start[sampled], length[sampled], device)
        if is_sampled:
            yield Draft(
                "gap", self._gpu, NO_LOAD, start[~sampled], length[~sampled], {"name": "no_load_sample"}
            )

        known: Flags = sampled | step.traced
        anyones = shares.high[:, [party in _NOBODY_KNOWN for party in shares.parties]].sum(1)

        def percent(ns: Floats) -> list[float | None]:
            values = np.minimum(100 * ns / length, 100)[known].round(2).tolist()
            return [None if math.isnan(value) else value for value in values]

        estimates = np.where(is_guess(shares.unknown, shares.high), np.nan, shares.busy)
        figures = {
            party: (estimates[:, n], shares.low[:, n], shares.high[:, n] + anyones)
            for n, party in enumerate(shares.parties)
            if party not in _NOBODY_KNOWN and shares.high[:, n].any()
        }
        idle = np.zeros(len(slots))
        # A counter keeps its last value, so a process that has stopped needs one more.
        stopped = dict.fromkeys(self._loaded - set(figures), (idle, idle, anyones))
        self._loaded = set(figures) if known.any() else self._loaded
        for party, (busy, low, high) in (figures | stopped).items():
            fields = {"name": "load", "value": percent(busy), "low": percent(low), "high": percent(high)}
            yield Draft("load", self._gpu, "Load (estimate)", start[known], length[known], fields, party)
