"""One process's named ranges as bars, in a lane for each depth."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from gpuwitness.analysis.measure.process_table import Owner
from gpuwitness.analysis.summary.lanes.grid import Grids, Key
from gpuwitness.analysis.summary.lanes.names import Names
from gpuwitness.evidence.activity import RangeMarks
from gpuwitness.intervals import Interval, Ints
from gpuwitness.report.bars import Named

_DEEPEST = 16


class _Open(NamedTuple):
    """A range that has not ended."""

    start_ns: int
    name: int
    thread: int
    depth: int


class RangeBars:
    """A range goes into the first free lane below the open ranges of its thread."""

    def __init__(self, grids: Grids, period: Interval, pid: int | None, names: Names) -> None:
        self._grids, self._period, self._pid, self._names = grids, period, pid, names
        self._marks: list[Ints] = [np.empty((5, 0), np.int64)]
        """Rows of times, whether it is a start, ids, names and threads."""
        self._open: dict[int, _Open] = {}
        self._ended_first: set[int] = set()

    def add(self, batch: RangeMarks) -> None:
        indices = np.frombuffer(batch.name_indices, np.int32)
        names = np.array([self._names[name] for name in (*batch.names, "")]).take(indices, mode="clip")
        times, ids = np.frombuffer(batch.times_ns, np.int64), np.frombuffer(batch.range_ids, np.int64)
        threads = np.frombuffer(batch.threads, np.uint32)
        self._marks.append(np.array([times, indices >= 0, ids, names, threads]))

    def settle(self, until_ns: int) -> None:
        """Every mark before then has come."""
        marks = np.hstack(self._marks)
        due, self._marks = marks[:, marks[0] < until_ns], [marks[:, marks[0] >= until_ns]]
        ended = []
        for t_ns, is_start, range_id, name, thread in due[:, np.lexsort(due[1::-1])].T.tolist():
            if not is_start and range_id in self._open:
                ended.append((self._open.pop(range_id), t_ns))
            elif not is_start:
                self._ended_first.add(range_id)
            elif range_id in self._ended_first:  # it has no length
                self._ended_first.remove(range_id)
            elif (depth := self._free_depth(thread)) < _DEEPEST:
                self._open[range_id] = _Open(t_ns, name, thread, depth)
        self._ended_first.clear()
        self._add(ended)

    def finish(self, end_ns: int) -> None:
        self.settle(end_ns + 1)
        self._add([(each, end_ns) for each in self._open.values()])

    def _free_depth(self, thread: int) -> int:
        depth = max((each.depth + 1 for each in self._open.values() if each.thread == thread), default=0)
        taken = {each.depth for each in self._open.values()}
        while depth in taken:
            depth += 1
        return depth

    def _add(self, ended: list[tuple[_Open, int]]) -> None:
        by_depth = defaultdict(list)
        for each, end_ns in ended:
            start_ns, end_ns = max(each.start_ns, self._period.start_ns), min(end_ns, self._period.end_ns)
            if start_ns < end_ns:
                by_depth[each.depth].append((start_ns, end_ns, end_ns - start_ns, 1, each.name))
        for depth, rows in by_depth.items():
            self._grids.add(Key("ranges", None, Owner(self._pid), depth=depth), Named(*np.array(rows).T))
