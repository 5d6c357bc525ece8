"""One GPU's Xid errors, and the time in which they would have been reported."""

from collections import Counter, defaultdict

from gpuwitness.analysis.measure.series import Series
from gpuwitness.evidence.machine import XidErrors
from gpuwitness.intervals import Interval, IntervalUnion
from gpuwitness.units import FOREVER


class XidLog:
    """An error has the time of the frame that brought it."""

    def __init__(self) -> None:
        self._counts: dict[int, Series[float]] = defaultdict(Series)
        self._watched = IntervalUnion()
        self._latest = Interval(-FOREVER, -FOREVER)
        """The time that the last record vouches for, unless another comes."""

    def add(self, record: XidErrors, t_ns: int) -> None:
        self._watched.add(Interval(self._latest.start_ns, min(self._latest.end_ns, t_ns)))
        self._latest = Interval(t_ns, t_ns + record.valid_ns)
        for xid, count in Counter(record.xids).items():
            self._counts[xid].add(Interval(t_ns, t_ns), count)

    def watched_ns(self, period: Interval) -> int:
        return sum(each.shared_ns(period) for each in (*self._watched.touching(period), self._latest))

    def errors(self, period: Interval) -> list[tuple[int, int, int]]:
        """(time, Xid, count). One at the edge between two periods belongs to the earlier."""
        return [
            (when.start_ns, xid, round(count))
            for xid, series in self._counts.items()
            for when, count in series.touching(period)
            if period.start_ns < when.end_ns <= period.end_ns
        ]

    def forget(self, before_ns: int) -> None:
        self._watched.forget(before_ns)
        for series in self._counts.values():
            series.forget(before_ns)
