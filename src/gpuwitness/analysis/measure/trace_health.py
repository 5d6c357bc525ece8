"""Signs of a damaged trace that show while it is read. `verdict.trace_checks` weighs them at the end."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from gpuwitness.analysis.measure.load.slots import Slots
from gpuwitness.analysis.measure.process_list import ProcessList
from gpuwitness.analysis.measure.process_table import UNSEEN, Owner
from gpuwitness.analysis.measure.stays import Stays
from gpuwitness.analysis.measure.switch_decoder import SwitchRecord
from gpuwitness.analysis.timing import LONGEST_SWITCH_NS, NEAR_LISTING_NS, SAMPLE_REACH_NS
from gpuwitness.evidence.coverage import Gap
from gpuwitness.evidence.engine import Tag
from gpuwitness.units import FOREVER, format_duration


@dataclass
class _Stretch:
    """A stretch of time that can still grow."""

    start_ns: int
    end_ns: int


class TraceHealth:
    """Where one GPU's trace disagrees with the samples, or has the engine empty for too long."""

    def __init__(self, gpu: str) -> None:
        self.disagreements: dict[tuple[Owner, frozenset[Owner]], _Stretch] = {}
        """An owner that had load by the samples, and who was on the engine then by the trace."""
        self._gpu = gpu
        self._holes: list[_Stretch] = []
        self._unless_gone: dict[int, _Stretch] = {}
        self._last_start_ns: dict[int, int] = {}

    def compare(self, loaded: Owner, on_engine: set[Owner], t_ns: int) -> None:
        if loaded not in on_engine and UNSEEN not in on_engine:
            key = loaded, frozenset(on_engine)
            self.disagreements.setdefault(key, _Stretch(t_ns - SAMPLE_REACH_NS, t_ns)).end_ns = t_ns

    def look_for_holes(self, before: SwitchRecord | None, stays: Stays) -> None:
        """Before Hopper, and on Ada, records lost in the hardware show only as an engine that stood empty."""
        if not len(stays):
            return
        after_end = before is not None and before.tag != Tag.START
        ended_ns = np.append(before.t_ns if before and after_end else stays.start[0], stays.end[:-1])
        ended = np.append(before.context if before else -1, stays.context[:-1])
        contexts, from_the_back = np.unique(stays.context[::-1], return_index=True)
        last_starts = dict(zip(contexts.tolist(), stays.start[::-1][from_the_back].tolist(), strict=True))
        for index in np.flatnonzero(stays.start - ended_ns > LONGEST_SWITCH_NS).tolist():
            follower = int(stays.context[index])
            if follower >= 0 and (follower in self._last_start_ns or follower in stays.context[:index]):
                hole = _Stretch(int(ended_ns[index]), int(stays.start[index]))
                if earlier := self._unless_gone.get(leaver := int(ended[index])):
                    self._holes.append(earlier)
                self._unless_gone[leaver] = hole
        self._last_start_ns |= last_starts
        for context, hole in list(self._unless_gone.items()):
            if last_starts.get(context, 0) > hole.start_ns:
                self._holes.append(self._unless_gone.pop(context))

    def holes(self, process_list: ProcessList) -> Iterator[Gap]:
        """Those that no context's coming or going explains."""
        changes = process_list.changes_ns
        for hole in self._holes:
            near = changes[bisect_left(changes, hole.start_ns - NEAR_LISTING_NS) :][:1]
            if not near or near[0] > hole.end_ns + NEAR_LISTING_NS:
                detail = f"it has a hole of {format_duration(hole.end_ns - hole.start_ns)}"
                yield Gap(self._gpu, "trace_inconsistent", hole.start_ns, hole.end_ns, detail)

    def forget(self, before_ns: int) -> None:
        self.disagreements = {key: p for key, p in self.disagreements.items() if p.end_ns >= before_ns}
        self._holes = [hole for hole in self._holes if hole.end_ns >= before_ns]
        self._unless_gone = {key: p for key, p in self._unless_gone.items() if p.end_ns >= before_ns}
        self._last_start_ns = {key: t for key, t in self._last_start_ns.items() if t >= before_ns}


class Spacing:
    """How closely one owner's stays have followed each other."""

    def __init__(self) -> None:
        self.least_apart_ns = FOREVER
        self._last_ns = -FOREVER

    def add(self, starts_ns: Iterable[int]) -> None:
        for start_ns in starts_ns:
            self.least_apart_ns = min(self.least_apart_ns, start_ns - self._last_ns)
            self._last_ns = start_ns


_DETAIL = "the GPU was under load, and it has nobody on the engine"


class LoadWhileEmpty:
    """Load while the trace has nobody on the engine, on a GPU whose idle contexts leave by themselves.

    It is either a copy engine's, or work that the trace has missed.
    """

    def __init__(self) -> None:
        self._loaded: list[_Stretch] = []

    def add(self, slots: Slots, stays: Stays, traced_from_ns: int) -> None:
        for index in np.flatnonzero(slots.percent > 0).tolist():
            start_ns, end_ns = slots.edges[index : index + 2].tolist()
            cause_ns = start_ns - SAMPLE_REACH_NS
            if cause_ns < traced_from_ns or len(stays.between(cause_ns, end_ns)):
                continue
            if self._loaded and self._loaded[-1].end_ns >= cause_ns:
                self._loaded[-1].end_ns = end_ns
            else:
                self._loaded.append(_Stretch(cause_ns, end_ns))

    def stalls(self, last: SwitchRecord | None, silent_loss: bool) -> Iterator[tuple[int, int, str]]:
        """If the trace goes on afterwards, the load was a copy, unless records can be lost unseen."""
        for period in self._loaded:
            if last and last.t_ns <= period.end_ns:
                yield last.t_ns, period.end_ns, _DETAIL
            elif silent_loss:
                yield period.start_ns, period.end_ns, _DETAIL

    def forget(self, before_ns: int) -> None:
        self._loaded = [period for period in self._loaded if period.end_ns >= before_ns]
