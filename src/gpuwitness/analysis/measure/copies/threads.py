"""When the processes that hold a context were asleep."""

from collections import defaultdict

from gpuwitness.evidence.other_engines import ThreadActivity
from gpuwitness.evidence.processes import ProcessKey
from gpuwitness.intervals import Interval, IntervalUnion


class Sleep:
    """The periods in which only the driver's own thread ran in each process."""

    def __init__(self) -> None:
        self._periods: dict[ProcessKey, IntervalUnion] = defaultdict(IntervalUnion)
        self._seen_ns: dict[ProcessKey, int] = {}
        self._asleep: set[ProcessKey] = set()

    def add(self, activity: ThreadActivity) -> None:
        for key in activity.asleep:
            # A reading is the end of one period and the start of the next, though it takes a moment.
            start_ns = self._seen_ns[key] if key in self._asleep else activity.start_ns
            self._periods[key].add(Interval(start_ns, activity.end_ns))
        self._asleep = set(activity.asleep)
        self._seen_ns |= dict.fromkeys((*activity.awake, *activity.asleep), activity.end_ns)

    def is_visible(self, key: ProcessKey | None) -> bool:
        return key in self._seen_ns

    def around(self, key: ProcessKey | None, period: Interval) -> Interval | None:
        """The sleep that lasted for the whole period."""
        sleeps = self._periods[key].touching(period) if key in self._periods else ()
        return next((sleep for sleep in sleeps if sleep.contains(period)), None)

    def forget(self, before_ns: int) -> None:
        self._seen_ns = {key: t_ns for key, t_ns in self._seen_ns.items() if t_ns >= before_ns}
        self._asleep &= self._seen_ns.keys()
        kept = {key: periods for key, periods in self._periods.items() if key in self._seen_ns}
        self._periods = defaultdict(IntervalUnion, kept)
        for periods in self._periods.values():
            periods.forget(before_ns)
