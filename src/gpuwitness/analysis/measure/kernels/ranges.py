"""The ranges that one process named on the host, and which was the innermost at each moment."""

from collections import Counter

import numpy as np

from gpuwitness.evidence.activity import RangeMarks
from gpuwitness.intervals import Intervals, Ints
from gpuwitness.units import FOREVER

NO_RANGE = 0
"""The number of the empty name."""
_MOST_NAMES, _OTHER_NAMES = 4096, "(further ranges)"
_MOST_CHANGES = 100_000
"""Work starts, and a gap ends, long before a process has opened and closed this many ranges."""


class Ranges:
    """Of the open ranges on all threads, the innermost is the one that began last.

    Threads are not told apart, because PyTorch launches a backward pass on another than the caller's.
    """

    def __init__(self, from_ns: int = -FOREVER, to_ns: int = FOREVER) -> None:
        self.names = [""]
        self.counts, self.durations_ns = Counter[int](), Counter[int]()
        """By the number of the name, for the period."""
        self._period = from_ns, to_ns
        self._numbers = {"": NO_RANGE}
        self._pending: list[Ints] = []
        self._open: dict[int, tuple[int, int]] = {}
        """The name's number and the start, for each id, in the order of their starts."""
        self._since_ns, self._innermost = np.array([-FOREVER]), np.array([NO_RANGE])

    def add(self, marks: RangeMarks) -> None:
        indices = np.frombuffer(marks.name_indices, np.int32).astype(np.int64)
        numbers = np.array([*map(self._number, marks.names), NO_RANGE]).take(indices, mode="clip")
        times, ids = np.frombuffer(marks.times_ns, np.int64), np.frombuffer(marks.range_ids, np.int64)
        self._pending.append(np.array([numbers, ids, indices < 0, times]))

    def settle(self, until_ns: int) -> None:
        """Every mark before then has come."""
        if not self._pending:
            return
        marks = np.hstack(self._pending)
        due = marks[-1] < until_ns
        self._pending = [] if due.all() else [marks[:, ~due]]
        marks = marks[:, due][:, np.lexsort(marks[1:, due])]
        innermost = np.array([self._step(*mark) for mark in marks.T.tolist()], np.int64)
        since_ns = np.append(self._since_ns, marks[-1].clip(self._since_ns[-1]))
        self._since_ns = since_ns[-_MOST_CHANGES - len(innermost) :]
        self._innermost = np.append(self._innermost, innermost)[-len(self._since_ns) :]
        self._since_ns[0], self._innermost[0] = -FOREVER, NO_RANGE

    def finish(self, end_ns: int) -> None:
        """A range that was never closed lasts until then."""
        self.settle(FOREVER)
        for range_id in list(self._open):
            self._step(NO_RANGE, range_id, True, end_ns)

    def at(self, times_ns: Ints) -> Ints:
        return self._innermost[self._since_ns.searchsorted(times_ns, "right") - 1]

    def shares(self, intervals: Intervals) -> Counter[int]:
        """For how long each range was the innermost in them."""
        if not len(intervals.start):
            return Counter()
        first, stop = self._since_ns.searchsorted([intervals.start[0], intervals.end[-1]], "right").tolist()
        edges = np.array([intervals.start[0], *self._since_ns[first:stop], intervals.end[-1]])
        return by_number(self._innermost[first - 1 : stop], intervals.overlap(edges[:-1], edges[1:])[0])

    def around(self, start_ns: int, end_ns: int) -> str:
        """The one that was the innermost for most of the time."""
        shares = self.shares(Intervals(np.array([start_ns]), np.array([end_ns])))
        return self.names[max(shares, key=shares.__getitem__, default=NO_RANGE)]

    def _number(self, name: str) -> int:
        if name not in self._numbers and len(self.names) > _MOST_NAMES:
            name = _OTHER_NAMES
        if name not in self._numbers:
            self._numbers[name] = len(self.names)
            self.names.append(name)
        return self._numbers[name]

    def _step(self, number: int, range_id: int, is_end: bool, t_ns: int) -> int:
        """Opens or closes one, and gives the innermost after that."""
        if not is_end:
            self._open[range_id] = number, t_ns
        elif range_id in self._open:
            (number, start_ns), (from_ns, to_ns) = self._open.pop(range_id), self._period
            if start_ns < to_ns and t_ns >= from_ns:
                self.counts[number] += 1
                self.durations_ns[number] += max(min(t_ns, to_ns) - max(start_ns, from_ns), 0)
        return next(reversed(self._open.values()))[0] if self._open else NO_RANGE


def by_number(numbers: Ints, times_ns: Ints) -> Counter[int]:
    """The sum of the times for each number."""
    sums = np.bincount(numbers, times_ns)
    return Counter({number: round(sums[number]) for number in np.flatnonzero(sums).tolist()})
