"""Events from one process's recorded work on one GPU: kernels, graphs, copies, and the gaps between them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from gpuwitness.analysis.measure.kernels.gaps import Found
from gpuwitness.analysis.measure.kernels.overlay import Residency
from gpuwitness.analysis.measure.kernels.totals import KernelTotals
from gpuwitness.analysis.measure.process_table import Owner
from gpuwitness.evidence.activity import (
    DIRECTIONS,
    UNKNOWN_LAUNCH,
    UNKNOWN_SIZE,
    Activities,
    Operation,
    unpack_dimensions,
)
from gpuwitness.intervals import Interval, Ints
from gpuwitness.pipelines.timeline.events import Kind
from gpuwitness.pipelines.timeline.raw_events import RawEvents, Sharing
from gpuwitness.report.activity import LONG_GAP_NS

WAITING, IDLE = "Waiting", "Idle"
_LAUNCHED: dict[int, tuple[Kind, str]] = {
    Operation.KERNEL: ("kernel", "Kernels"),
    Operation.GRAPH: ("graph", "Kernels"),
    Operation.GRAPH_SPAN: ("graph", "Graphs"),
}
_COPIES = {int(each): name for each, name in {Operation.MEMSET: "memset", **DIRECTIONS}.items()}


class WorkConverter:
    """Holds kernels and graphs back until the analysis knows who held the engine during them."""

    def __init__(
        self, gpu: str, owner: Owner, work: KernelTotals, period: Interval, note: Callable[[RawEvents], None]
    ) -> None:
        self._gpu, self._owner, self._work, self._period, self._note = gpu, owner, work, period, note
        self._pending: list[tuple[int, RawEvents]] = []
        self._waits: dict[bool, dict[int, Counter[Owner]]] = defaultdict(lambda: defaultdict(Counter))
        """By whether a graph's span waited or a kernel, and by its start: who held the engine meanwhile."""
        work.listeners.append(self._settle)
        work.gaps.listeners.append(self._add_gaps)

    def add(self, batch: Activities) -> None:
        for operation, raw in _activities(batch, self._owner):
            if operation in _LAUNCHED:
                self._pending.append((operation, raw))
            else:
                self._note(raw)

    def finish(self) -> None:
        """The analysis of a period may stop before these have ended."""
        for _, raw in self._pending:
            self._note(raw)

    def _add_gaps(self, found: Found) -> None:
        is_long = found.idle.end - found.idle.start >= LONG_GAP_NS
        start, end = found.idle.start[is_long], found.idle.end[is_long]
        ranges = [
            self._work.ranges.around(*gap) or None for gap in zip(start.tolist(), end.tolist(), strict=True)
        ]
        fields = {"name": "idle", "detail": ranges}
        self._note(RawEvents("idle", self._gpu, IDLE, start, end - start, fields, self._owner))
        (start, end), is_traced = found.waits, np.ones(len(found.kernels_ns), bool)
        sharing = Sharing(is_traced, {}, {}, is_traced, found.held_ns)
        self._note(RawEvents("wait", self._gpu, WAITING, start, end - start, {}, self._owner, sharing))
        for holder, held_ns in found.held_ns.items():
            for row in np.flatnonzero(held_ns).tolist():
                self._waits[False][int(found.kernels_ns[row])][holder] += int(held_ns[row])
                self._waits[True][int(found.graphs_ns[row])][holder] += int(held_ns[row])

    def _settle(self, until_ns: int, residency: Residency) -> None:
        pending, self._pending = self._pending, []
        for operation, raw in pending:
            ended = raw.start_ns + raw.duration_ns <= until_ns
            if not ended.any():
                self._pending.append((operation, raw))
                continue
            if not ended.all():
                self._pending.append((operation, raw.only(np.flatnonzero(~ended))))
                raw = raw.only(np.flatnonzero(ended))
            self._note(replace(raw, sharing=self._sharing(Operation(operation), raw, residency)))

    def _sharing(self, operation: Operation, raw: RawEvents, residency: Residency) -> Sharing:
        start, end = raw.start_ns, raw.start_ns + raw.duration_ns
        overlay, waited_ns = residency.overlay(start, end), self._take_waits(operation, start)
        is_traced = ~overlay.untraced & (start >= self._period.start_ns) & (end <= self._period.end_ns)
        holders = [holder for holder, met in overlay.stays.items() if met.any()]
        held_ns, stays = (
            {holder: each[holder] for holder in holders} for each in (overlay.held_ns, overlay.stays)
        )
        launch = np.array([t_ns or UNKNOWN_LAUNCH for t_ns in raw.fields["launch_ns"]])
        knows_wait = (launch != UNKNOWN_LAUNCH) & ~residency.overlay(launch, start + 1).untraced
        return Sharing(is_traced, held_ns, stays, knows_wait, waited_ns)

    def _take_waits(self, operation: Operation, start: Ints) -> dict[Owner, Ints]:
        waits, waited_ns = self._waits[operation is Operation.GRAPH_SPAN], dict[Owner, Ints]()
        for row in np.flatnonzero(np.isin(start, np.fromiter(waits, np.int64))).tolist():
            for holder, held_ns in waits.pop(int(start[row]), Counter()).items():
                if holder not in waited_ns:
                    waited_ns[holder] = np.zeros_like(start)
                waited_ns[holder][row] = held_ns
        return waited_ns


def _activities(batch: Activities, owner: Owner) -> Iterator[tuple[int, RawEvents]]:
    """For each operation and stream."""
    wide = (
        batch.starts_ns,
        batch.durations_ns,
        batch.sizes_bytes,
        batch.grids,
        batch.blocks,
        batch.launches_ns,
    )
    columns = (np.frombuffer(column or bytes(len(batch.starts_ns)), np.int64) for column in wide)
    start, duration, size, grid, block, launch = columns
    indices, names = np.frombuffer(batch.name_indices, np.uint32), dict(enumerate(batch.names))
    keys = np.frombuffer(batch.streams, np.uint32).astype(np.int64) << 8
    keys |= np.frombuffer(batch.operations, np.uint8)
    order = keys.argsort(kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(order) else ():
        stream, operation = divmod(int(keys[rows[0]]), 256)
        fields: dict[str, Any] = {}
        kind, title = _LAUNCHED.get(
            operation, ("memset" if operation == Operation.MEMSET else "copy", "Copies")
        )
        if operation in _LAUNCHED:
            fields["name"] = [names.get(n) or kind for n in indices[rows].tolist()]
        else:
            fields["name"] = _COPIES.get(operation, "copy")
            fields["size_bytes"] = [None if each == UNKNOWN_SIZE else each for each in size[rows].tolist()]
        fields["stream"] = stream
        fields["launch_ns"] = [None if each == UNKNOWN_LAUNCH else each for each in launch[rows].tolist()]
        if operation == Operation.KERNEL:
            fields["grid"], fields["block"] = ([*map(_shape, each[rows].tolist())] for each in (grid, block))
        lane = f"{title}, stream {stream}"
        yield operation, RawEvents(kind, batch.gpu, lane, start[rows], duration[rows], fields, owner)


@lru_cache(1 << 12)
def _shape(packed: int) -> str | None:
    return "x".join(map(str, unpack_dimensions(packed) or ())) or None
