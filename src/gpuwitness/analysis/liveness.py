"""Doubts about the trace that arise while it is read. `stalls` settles them at the end."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpuwitness.analysis.census import Holders
from gpuwitness.analysis.engine import Mark
from gpuwitness.analysis.roster import UNSEEN, Party
from gpuwitness.analysis.stays import Stays
from gpuwitness.evidence.coverage import Gap
from gpuwitness.evidence.engine import Tag
from gpuwitness.units import MS, format_duration

SAMPLE_REACH_NS = 450 * MS
"""A sample's load may stem from work this long before it."""
_HOLE_NS = 5 * MS
_COMING_OR_GOING_NS = 500 * MS


@dataclass
class Period:
    """A stretch of time that can still grow."""

    start_ns: int
    end_ns: int


class Liveness:
    """Where one GPU's trace disagrees with the samples, or has the engine empty for too long."""

    def __init__(self, gpu: str) -> None:
        self.disagreements: dict[tuple[Party, frozenset[Party]], Period] = {}
        """A party that had load by the samples, and who was on the engine then by the trace."""
        self._gpu = gpu
        self._holes: list[Period] = []
        self._unless_gone: dict[int, Period] = {}
        self._last_start_ns: dict[int, int] = {}

    def compare(self, loaded: Party, on_engine: set[Party], t_ns: int) -> None:
        if loaded not in on_engine and UNSEEN not in on_engine:
            key = loaded, frozenset(on_engine)
            self.disagreements.setdefault(key, Period(t_ns - SAMPLE_REACH_NS, t_ns)).end_ns = t_ns

    def look_for_holes(self, before: Mark | None, stays: Stays) -> None:
        """Before Hopper, and on Ada, records lost in the hardware show only as an engine that stood empty."""
        if not len(stays):
            return
        after_end = before is not None and before.tag != Tag.START
        ended_ns = np.append(before.t_ns if before and after_end else stays.start[0], stays.end[:-1])
        ended = np.append(before.context if before else -1, stays.context[:-1])
        contexts, from_the_back = np.unique(stays.context[::-1], return_index=True)
        last_starts = dict(zip(contexts.tolist(), stays.start[::-1][from_the_back].tolist(), strict=True))
        for index in np.flatnonzero(stays.start - ended_ns > _HOLE_NS).tolist():
            follower = int(stays.context[index])
            if follower >= 0 and (follower in self._last_start_ns or follower in stays.context[:index]):
                hole = Period(int(ended_ns[index]), int(stays.start[index]))
                if earlier := self._unless_gone.get(leaver := int(ended[index])):
                    self._holes.append(earlier)
                self._unless_gone[leaver] = hole
        self._last_start_ns |= last_starts
        for context, hole in list(self._unless_gone.items()):
            if last_starts.get(context, 0) > hole.start_ns:
                self._holes.append(self._unless_gone.pop(context))

    def holes(self, holders: Holders) -> Iterator[Gap]:
        """Those that no context's coming or going explains."""
        changes = holders.changes_ns
        for hole in self._holes:
            near = changes[bisect_left(changes, hole.start_ns - _COMING_OR_GOING_NS) :][:1]
            if not near or near[0] > hole.end_ns + _COMING_OR_GOING_NS:
                detail = f"it has a hole of {format_duration(hole.end_ns - hole.start_ns)}"
                yield Gap(self._gpu, "trace_inconsistent", hole.start_ns, hole.end_ns, detail)

    def forget(self, before_ns: int) -> None:
        self.disagreements = {key: p for key, p in self.disagreements.items() if p.end_ns >= before_ns}
        self._holes = [hole for hole in self._holes if hole.end_ns >= before_ns]
        self._unless_gone = {key: p for key, p in self._unless_gone.items() if p.end_ns >= before_ns}
        self._last_start_ns = {key: t for key, t in self._last_start_ns.items() if t >= before_ns}
