"""One process's kernels and copies on one GPU as bars, and the work that they add up to."""

import numpy as np

from gpuwitness.analysis.measure.kernels.overlay import Residency
from gpuwitness.analysis.measure.process_table import Owner
from gpuwitness.analysis.summary.lanes.grid import Grids, Key
from gpuwitness.analysis.summary.lanes.names import Names
from gpuwitness.evidence.activity import DIRECTIONS, Activities, Operation
from gpuwitness.intervals import Interval, Intervals, Ints
from gpuwitness.report.bars import Kind, Named, Work
from gpuwitness.units import FOREVER

_TRANSFERS = {Operation.MEMSET: "memset", Operation.COPY: "copy"} | {
    operation: f"copy {way}" for operation, way in DIRECTIONS.items() if operation != Operation.COPY_HTOH
}


class KernelBars:
    """Work is kept by who held the engine, since we may learn only at the end which of them this was."""

    def __init__(self, grids: Grids, period: Interval, gpu: str, owner: Owner, names: Names) -> None:
        self._grids, self._period, self._gpu, self._owner, self._names = grids, period, gpu, owner, names
        self._new: list[Ints] = []
        """Rows of starts, ends, whether it is a transfer, names, and whether it starts in the period."""
        self._unended: Ints = np.empty((5, 0), np.int64)
        self._reach_ns: dict[Kind, int] = dict.fromkeys(("kernels", "copies", "measured"), -FOREVER)

    def add(self, batch: Activities) -> None:
        start = np.frombuffer(batch.starts_ns, np.int64)
        end = start + np.frombuffer(batch.durations_ns, np.int64).clip(0)
        operations = np.frombuffer(batch.operations, np.uint8)
        numbers = np.array([self._names[name] for name in (*batch.names, "")])
        names = numbers.take(np.frombuffer(batch.name_indices, np.uint32), mode="clip")
        is_transfer = np.isin(operations, list(_TRANSFERS))
        for operation in np.unique(operations[is_transfer]).tolist():
            names[operations == operation] = self._names[_TRANSFERS[operation]]
        counts = (start >= self._period.start_ns) & (start < self._period.end_ns)
        start, end = start.clip(*self._period), end.clip(*self._period)
        is_drawn = (counts | (end > start)) & (is_transfer | (operations <= Operation.GRAPH))
        self._new.append(np.array([start, end, is_transfer, names, counts])[:, is_drawn])

    def settle(self, until_ns: int, residency: Residency) -> None:
        """Every activity that starts before then has come, and so have the stays."""
        rows = np.hstack([self._unended[:, :0], *self._new])
        due, self._new = rows[:, rows[0] < until_ns], [rows[:, rows[0] >= until_ns]]
        if due.size or self._unended.size:
            due = due[:, due[0].argsort(kind="stable")]
            self._add_named("kernels", due[:, due[2] == 0])
            self._add_named("copies", due[:, due[2] == 1])
            rows = np.hstack([self._unended, due])
            self._add_work(rows, until_ns, residency)
            self._unended = rows[:, rows[1] > until_ns]

    def _add_named(self, kind: Kind, rows: Ints) -> None:
        start, end, _, names, counts = rows
        reach = np.maximum.accumulate(np.append(self._reach_ns[kind], end))
        self._reach_ns[kind] = int(reach[-1])
        covered_ns = (end - np.maximum(start, reach[:-1])).clip(0)
        self._grids.add(Key(kind, self._gpu, self._owner), Named(start, end, covered_ns, counts, names))

    def _add_work(self, rows: Ints, until_ns: int, residency: Residency) -> None:
        start, end = np.maximum(rows[0], self._reach_ns["measured"]), np.minimum(rows[1], until_ns)
        whole, transfers = Intervals.union(start, end), Intervals.union(start[rows[2] > 0], end[rows[2] > 0])
        if not whole.length_ns:
            return
        span = int(whole.start[0]), int(whole.end[-1])
        not_computing = Intervals.union(*np.hstack([whole.complement(*span), transfers]))
        computing = Intervals.union(*not_computing.complement(*span))
        overlay, self._reach_ns["measured"] = residency.overlay(*computing), span[1]
        self._add_measured(None, transfers, transfers.end - transfers.start)
        self._add_measured(None, computing, (computing.end - computing.start) * overlay.untraced)
        for holder, held_ns in overlay.held_ns.items():
            self._add_measured(holder, computing, held_ns)

    def _add_measured(self, holder: Owner | None, during: Intervals, busy_ns: Ints) -> None:
        start, end, busy_ns = np.array([*during, busy_ns])[:, busy_ns > 0]
        work = Work(start, end, busy_ns, busy_ns, busy_ns, np.zeros_like(busy_ns))
        self._grids.add(Key("measured", self._gpu, self._owner, holder), work)
