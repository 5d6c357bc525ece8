"""Who used, or could have used, one GPU's copy and video engines."""

from collections import defaultdict, deque
from collections.abc import Collection, Sequence
from itertools import pairwise, starmap

import numpy as np

from gpuwitness.analysis.measure.copies.counters import Counters, SlotCounters
from gpuwitness.analysis.measure.copies.threads import Sleep
from gpuwitness.analysis.measure.load.copy_load import Separated, proven_copies, separate
from gpuwitness.analysis.measure.load.slots import Slots
from gpuwitness.analysis.measure.process_list import ContextLifetime, ProcessList
from gpuwitness.analysis.measure.process_table import COPIES, UNSEEN, Owner, ProcessTable
from gpuwitness.analysis.measure.series import Series
from gpuwitness.analysis.timing import ALLOCATION_LOOP_NS, LISTED_LATE_NS, NOTHING_QUEUED_NS
from gpuwitness.evidence.other_engines import EngineWork, OtherEngine
from gpuwitness.intervals import Floats, Interval, IntervalUnion
from gpuwitness.units import FOREVER

_LOADED_PERCENT, _FULL_PERCENT = 5, 99


class OtherEngines:
    """Traced work is kept by owner. Of copies there is no trace on Linux, so it keeps what bounds them."""

    def __init__(self, process_table: ProcessTable, process_list: ProcessList, sleep: Sleep) -> None:
        self.work: dict[tuple[OtherEngine, Owner], Series[float]] = defaultdict(Series)
        """Under `UNSEEN`, the periods from which records are missing."""
        self.counters = Counters()
        self.copy_load = IntervalUnion()
        """When GPM proves load that was not the graphics and compute engine's."""
        self.unknown_load = Series[float]()
        """The least busy time of each loaded slot for which no GPM says on which engine it was."""
        self._process_table, self._process_list, self._sleep = process_table, process_list, sleep
        self._unloaded = IntervalUnion()
        self._idle_since: dict[Owner, int] = {}
        """The start of each holder's sleep, once a quiet moment in it has been found."""
        self._full_since_ns = FOREVER
        self._residents: deque[set[Owner]] = deque([set(), set()], maxlen=2)

    def add_work(self, work: EngineWork) -> None:
        for pid, start_ns, end_ns, busy_ns in work.rows:
            owner = self._process_table.traced(pid, start_ns)
            self.work[work.engine, owner].add(Interval(start_ns, end_ns), busy_ns)
        if work.lost:
            self.work[work.engine, UNSEEN].add(Interval(*work.lost), 0)

    def is_idle(self, owner: Owner, period: Interval) -> bool:
        """It slept throughout, and what it had queued before was done: no copy was going on at some time."""
        if not (sleep := self._sleep.around(owner.process, period)):
            return False
        if self._idle_since.get(owner) == sleep.start_ns:
            return True
        before = Interval(sleep.start_ns, period.start_ns)
        quiet = (*self.counters.quiet.touching(before), *self._unloaded.touching(before))
        return any(each.shared_ns(sleep) >= NOTHING_QUEUED_NS for each in quiet)

    def separate(
        self, slots: Slots, on_engine: Sequence[Collection[Owner]], held: Floats
    ) -> tuple[Separated, Owner]:
        """Takes each step's slots in turn. Also gives the only one who can have copied, or else `COPIES`."""
        step, counters = Interval(int(slots.edges[0]), int(slots.edges[-1])), self.counters.take(slots)
        periods = list(starmap(Interval, pairwise(slots.edges.tolist())))
        full_since_ns = self._note(slots, periods, counters, on_engine)
        holders = self._process_list.during(step)
        awake = [owner for owner in holders if not self.is_idle(owner, step)]
        has_outsider = not self._process_table.in_host_pid_namespace and all(
            self._process_list.memory.has_unlisted_holder(t_ns) is not False for t_ns in step
        )
        copier = awake[0] if len(awake) == 1 and not has_outsider else COPIES
        if len(holders) + has_outsider < 2:
            nothing = np.zeros(len(slots))
            return Separated(slots, nothing, nothing, nothing > 0), copier

        is_in_doubt, shows_copies = np.zeros((2, len(slots)), bool)
        is_freeing = self._process_list.memory.freed_ns > step.start_ns - ALLOCATION_LOOP_NS
        for index, slot in enumerate(periods):
            listed = {owner: t for owner, t in holders.items() if t.overlaps(*slot)}
            working = self._working(listed, on_engine[index])
            is_in_doubt[index] = has_outsider or any(p in listed and p not in working for p in awake)
            arrivals = (-FOREVER if listed[p].preexisting else listed[p].first_ns for p in working)
            came_ns = min(arrivals, default=-FOREVER)
            shows_copies[index] = is_freeing or full_since_ns[index] < came_ns - LISTED_LATE_NS
        return separate(slots, counters, held, is_in_doubt, shows_copies & (slots.percent > 0)), copier

    def _working(
        self, listed: dict[Owner, ContextLifetime], on_engine: Collection[Owner]
    ) -> Collection[Owner]:
        """In a PID namespace the trace has other pids than the lists, so the newest holders are taken."""
        if self._process_table.in_host_pid_namespace:
            return listed.keys() & on_engine
        return sorted(listed, key=lambda owner: -listed[owner].first_ns)[: len(on_engine)]

    def forget(self, before_ns: int) -> None:
        """A monitor has no window, and needs only what the next step does."""
        now = Interval(before_ns, before_ns)
        sleeps = {owner: self._sleep.around(owner.process, now) for owner in self._process_list.during(now)}
        self._idle_since = {p: s.start_ns for p, s in sleeps.items() if s and self.is_idle(p, now)}
        self.work.clear()
        for part in (self.counters, self.copy_load, self.unknown_load, self._unloaded):
            part.forget(before_ns)

    def _note(
        self,
        slots: Slots,
        periods: list[Interval],
        counters: SlotCounters,
        on_engine: Sequence[Collection[Owner]],
    ) -> list[int]:
        """Gives, for each slot, since when the GPU had been under a full load that may be copies."""
        has_copies, full_since_ns = proven_copies(slots, counters) > 0, []
        for index, (slot, percent) in enumerate(zip(periods, slots.percent.tolist(), strict=True)):
            if percent == 0:
                self._unloaded.add(slot)
            elif has_copies[index]:
                self.copy_load.add(slot)
            elif percent >= _LOADED_PERCENT and np.isnan(counters.graphics[index]):
                self.unknown_load.add(slot, slots.least_busy[index])
            if (now := set(on_engine[index])) and now != self._residents[-1]:
                if len(now) > 1 or now & self._residents[0]:  # processes take turns, so they compute
                    self._full_since_ns = FOREVER
                self._residents.append(now)
            if slots.is_sampled[index]:
                is_full = percent >= _FULL_PERCENT and len(now) < 2 and not counters.is_covered[index]
                self._full_since_ns = min(self._full_since_ns, slot.start_ns) if is_full else FOREVER
            full_since_ns.append(self._full_since_ns)
        return full_since_ns
