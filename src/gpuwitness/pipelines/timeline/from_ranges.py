"""Events from the marks of a process's ranges: a lane for each thread."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuwitness.analysis.measure.process_table import Owner
from gpuwitness.evidence.activity import RangeMarks
from gpuwitness.pipelines.timeline.raw_events import RawEvents


class _Range(NamedTuple):
    """One that has begun."""

    start_ns: int
    name: str
    thread: int
    depth: int


class RangeConverter:
    """For one process. A range is given once both of its marks have come."""

    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._open: dict[int, _Range] = {}
        self._early_ends_ns: dict[int, int] = {}
        self._depths = Counter[int]()
        self._free_since_ns: dict[int, dict[int, int]] = defaultdict(dict)
        """For each thread, how many depths it has used, and those at which no range is open."""

    def add(self, marks: RangeMarks) -> Iterator[RawEvents]:
        indices, threads = (
            np.frombuffer(marks.name_indices, np.int32),
            np.frombuffer(marks.threads, np.uint32),
        )
        ids, times = np.frombuffer(marks.range_ids, np.int64), np.frombuffer(marks.times_ns, np.int64).clip(0)
        rows, names = np.array([threads, indices, ids, indices >= 0, times]), dict(enumerate(marks.names))
        ended = []
        for thread, index, range_id, is_start, t_ns in rows[:, np.lexsort(rows[2:])].T.tolist():
            if is_start:
                self._open[range_id] = _Range(
                    t_ns, names.get(index) or "range", thread, self._take(thread, t_ns)
                )
            else:
                self._early_ends_ns[range_id] = t_ns
            if range_id in self._open and range_id in self._early_ends_ns:
                ended.append(self._close(range_id, self._early_ends_ns.pop(range_id)))
        return self._events(ended, None)

    def finish(self, end_ns: int) -> Iterator[RawEvents]:
        return self._events(
            [self._close(range_id, end_ns) for range_id in list(self._open)], "no end recorded"
        )

    def _take(self, thread: int, t_ns: int) -> int:
        """The lowest depth that is free by then."""
        free = self._free_since_ns[thread]
        depth = min(
            (each for each, since_ns in free.items() if since_ns <= t_ns), default=self._depths[thread]
        )
        self._depths[thread] += free.pop(depth, None) is None
        return depth

    def _close(self, range_id: int, end_ns: int) -> tuple[_Range, int]:
        begun = self._open.pop(range_id)
        end_ns = self._free_since_ns[begun.thread][begun.depth] = max(end_ns, begun.start_ns)
        return begun, end_ns

    def _events(self, ended: list[tuple[_Range, int]], detail: str | None) -> Iterator[RawEvents]:
        by_thread = defaultdict(list)
        for begun, end_ns in ended:
            by_thread[begun.thread].append((begun.start_ns, end_ns - begun.start_ns, begun.name, begun.depth))
        for thread, rows in by_thread.items():
            starts, durations, names, depths = map(list, zip(*rows, strict=True))
            fields = {"name": names, "thread": thread, "depth": depths, "detail": detail}
            times = np.array(starts, np.int64), np.array(durations, np.int64)
            yield RawEvents("range", None, f"Ranges, thread {thread}", *times, fields, self._owner)
