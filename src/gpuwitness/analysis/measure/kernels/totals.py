"""Adds up one process's activities on one GPU.

In a PID namespace we learn only at the end which pid of the trace a process was. So time is kept by who
held the engine, and `summary` decides whose that was.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from gpuwitness.analysis.measure.clock_speeds import ClockSpeedLog
from gpuwitness.analysis.measure.kernels.columns import (
    BLOCK,
    COUNTS,
    END,
    GRID,
    LAUNCH,
    NAME,
    OPERATION,
    START,
)
from gpuwitness.analysis.measure.kernels.gaps import Gaps
from gpuwitness.analysis.measure.kernels.launch_times import Configurations, LaunchTimes
from gpuwitness.analysis.measure.kernels.longest import Longest
from gpuwitness.analysis.measure.kernels.overlay import Overlay, Residency
from gpuwitness.analysis.measure.kernels.preemption import Preemptions
from gpuwitness.analysis.measure.kernels.ranges import Ranges, by_number
from gpuwitness.analysis.measure.process_table import Owner
from gpuwitness.evidence.activity import UNKNOWN_LAUNCH, Activities, Operation
from gpuwitness.intervals import Flags, Interval, Intervals, Ints
from gpuwitness.units import FOREVER, US

_NOT_WORK_OF_THE_GPU = Operation.COPY_HTOH, Operation.GRAPH_SPAN


@dataclass
class Sum:
    """The activities of one kind."""

    count: int = 0
    duration_ns: int = 0
    size_bytes: int | None = 0


@dataclass
class Tally:
    """The launches of one kernel or graph."""

    count: int = 0
    duration_ns: int = 0
    longest_ns: int = 0
    untraced_count: int = 0
    untraced_ns: int = 0
    held_ns: Counter[Owner] = field(default_factory=Counter)
    preemptions: dict[Owner, Preemptions] = field(default_factory=lambda: defaultdict(Preemptions))
    """Of the launches within which an owner got the engine again."""
    clean_us: set[int] = field(default_factory=set)
    """The durations of those that lay in a single stay."""
    configurations: Configurations = field(default_factory=dict)


@dataclass
class Busy:
    """The parts of the time in which anything was in flight."""

    in_flight_ns: int = 0
    kernels_ns: int = 0
    transfers_ns: int = 0
    """Copies and memsets, which have engines of their own."""
    held_ns: Counter[Owner] = field(default_factory=Counter)
    """The rest, where the trace covers it."""
    returns: Counter[Owner] = field(default_factory=Counter)
    untraced_ns: int = 0


class KernelTotals:
    """An activity is counted in the period in which it starts, and its time where it falls."""

    def __init__(self, from_ns: int, to_ns: int, ranges: Ranges, pauses: Sequence[Interval]) -> None:
        self.sums: dict[Operation, Sum] = defaultdict(Sum)
        self.tallies: dict[tuple[Operation, str], Tally] = defaultdict(Tally)
        self.times = LaunchTimes()
        """Of the launches that lie wholly in the period."""
        self.busy, self.ranges, self.gaps = Busy(), ranges, Gaps(ranges, pauses)
        self.by_range = Counter[int]()
        """The duration of the work that was launched in each."""
        self.has_launch_times = False
        self.preemptions: dict[Owner, Longest] = defaultdict(Longest)
        """The stays that lay within a launch."""
        self.first_ns, self.last_ns = FOREVER, -FOREVER
        self.listeners: list[Callable[[int, Residency], None]] = []
        """Follow each call of `settle`."""
        self._period = from_ns, to_ns
        self.name_numbers: dict[str, int] = {}
        self._pending: list[Ints] = []
        self._settled_ns = self._computing_until_ns = -FOREVER
        self._holders: set[Owner] = set()
        """Who held the engine during the latest unbroken work."""

    @property
    def earliest_pending_ns(self) -> int:
        return min((int(rows[START].min()) for rows in self._pending), default=FOREVER)

    def add(self, batch: Activities) -> None:
        start = np.frombuffer(batch.starts_ns, np.int64)
        end = start + np.frombuffer(batch.durations_ns, np.int64).clip(0)
        operations = np.frombuffer(batch.operations, np.uint8)
        numbers = np.array(
            [self.name_numbers.setdefault(name, len(self.name_numbers)) for name in (*batch.names, "")]
        )
        names = numbers.take(np.frombuffer(batch.name_indices, np.uint32), mode="clip")
        from_ns, to_ns = self._period
        counts = (start >= from_ns) & (start < to_ns)
        optional = batch.grids, batch.blocks, batch.launches_ns
        grids, blocks, launches = (np.frombuffer(each or bytes(start.nbytes), np.int64) for each in optional)
        self.has_launch_times |= bool(launches.any())
        times = start.clip(from_ns, to_ns), end.clip(from_ns, to_ns)
        rows = np.array([*times, operations, names, counts, grids, blocks, launches])
        inside = (counts | (rows[END] > rows[START])) & (operations <= max(Operation))
        if inside.any():
            rows = rows[:, inside]
            self._add_up(rows, np.frombuffer(batch.sizes_bytes, np.int64)[inside])
            self._pending.append(rows)

    def settle(self, until_ns: int, residency: Residency) -> None:
        """Every activity that starts before then has come, and so have the stays."""
        if self._pending:
            rows = np.concatenate(self._pending, axis=1)
            self._add_busy(rows, until_ns, residency)
            ended = rows[END] <= until_ns
            self._add_to_ranges(rows[:, ended])
            for operation in (Operation.KERNEL, Operation.GRAPH, Operation.GRAPH_SPAN):
                if (launches := ended & (rows[OPERATION] == operation)).any():
                    self._add_launches(operation, rows[:, launches], residency)
            self._pending = [] if ended.all() else [rows[:, ~ended]]
        for listener in self.listeners:
            listener(until_ns, residency)

    def _add_up(self, rows: Ints, sizes: Ints) -> None:
        self.first_ns = min(self.first_ns, int(rows[START].min()))
        self.last_ns = max(self.last_ns, int(rows[END].max()))
        for operation in np.unique(rows[OPERATION]).tolist():
            total, these = self.sums[Operation(operation)], rows[OPERATION] == operation
            counted = sizes[these & (rows[COUNTS] > 0)]
            total.count += len(counted)
            total.duration_ns += int((rows[END, these] - rows[START, these]).sum())
            if total.size_bytes is not None:
                total.size_bytes = None if (counted < 0).any() else total.size_bytes + int(counted.sum())

    def _add_to_ranges(self, rows: Ints) -> None:
        if len(self.ranges.names) > 1:
            rows = rows[:, (rows[LAUNCH] != UNKNOWN_LAUNCH) & ~np.isin(rows[OPERATION], _NOT_WORK_OF_THE_GPU)]
            self.by_range.update(by_number(self.ranges.at(rows[LAUNCH]), rows[END] - rows[START]))

    def _add_busy(self, pending: Ints, until_ns: int, residency: Residency) -> None:
        """What comes too late is cut off where we have already counted, so no time counts twice."""
        rows = pending[:, ~np.isin(pending[OPERATION], _NOT_WORK_OF_THE_GPU)]
        start, end = np.maximum(rows[START], self._settled_ns), np.minimum(rows[END], until_ns)

        def union(these: Flags) -> Intervals:
            return Intervals.union(start[these], end[these])

        whole, transfers = Intervals.union(start, end), union(rows[OPERATION] >= Operation.MEMSET)
        if not whole.length_ns:
            return
        span = int(whole.start[0]), int(whole.end[-1])
        not_computing = Intervals.union(*np.hstack([whole.complement(*span), transfers]))
        computing = Intervals.union(*not_computing.complement(*span))
        overlay, busy = residency.overlay(*computing), self.busy
        busy.in_flight_ns += whole.length_ns
        busy.kernels_ns += union(rows[OPERATION] == Operation.KERNEL).length_ns
        busy.transfers_ns += transfers.length_ns
        busy.untraced_ns += int((computing.end - computing.start)[overlay.untraced].sum())
        busy.held_ns.update({owner: int(held_ns.sum()) for owner, held_ns in overlay.held_ns.items()})
        self._add_returns(computing, overlay, residency)
        self.gaps.add(whole, pending, list(self.name_numbers), residency)
        self._settled_ns = span[1]

    def _add_returns(self, computing: Intervals, overlay: Overlay, residency: Residency) -> None:
        """Every stay but the first within unbroken work, which may go on from the last settling."""
        returns, cut = self.busy.returns, computing.start[:1]
        returns.update({owner: int((met - 1).clip(0).sum()) for owner, met in overlay.stays.items()})
        earlier = self._holders if cut.tolist() == [self._computing_until_ns] else set()
        if earlier:
            across = residency.overlay(cut, cut).stays
            again = earlier & overlay.stays.keys()
            returns.update(owner for owner in again if overlay.stays[owner][0] and not across[owner][0])
        if len(cut):
            self._holders = {owner for owner, met in overlay.stays.items() if met[-1]}
            self._holders |= earlier if len(computing.start) == 1 else set()
            self._computing_until_ns = int(computing.end[-1])

    def _add_launches(self, operation: Operation, rows: Ints, residency: Residency) -> None:
        rows = rows[:, np.lexsort(rows[[BLOCK, GRID, NAME]])]
        numbers, firsts = np.unique(rows[NAME], return_index=True)
        names = list(self.name_numbers)
        tallies = [self.tallies[operation, names[number]] for number in numbers.tolist()]
        duration, overlay = rows[END] - rows[START], residency.overlay(rows[START], rows[END])
        columns = [rows[COUNTS], duration, rows[COUNTS] * overlay.untraced, duration * overlay.untraced]
        sums, longest = np.add.reduceat(columns, firsts, axis=1), np.maximum.reduceat(duration, firsts)
        for tally, (count, duration_ns, untraced, untraced_ns), longest_ns in zip(
            tallies, sums.T.tolist(), longest.tolist(), strict=True
        ):
            tally.count += count
            tally.duration_ns += duration_ns
            tally.longest_ns = max(tally.longest_ns, longest_ns)
            tally.untraced_count += untraced
            tally.untraced_ns += untraced_ns
        for owner, held in overlay.held_ns.items():
            for tally, held_ns in zip(tallies, np.add.reduceat(held, firsts).tolist(), strict=True):
                tally.held_ns[owner] += held_ns
        numbered = dict(zip(numbers.tolist(), tallies, strict=True))
        self._add_preemptions(numbered, rows, overlay, residency)
        if operation is not Operation.GRAPH_SPAN:
            self._list_preemptions(rows[:, ~overlay.clean & ~overlay.untraced], names, residency)
        whole = (rows[COUNTS] > 0) & (rows[END] < self._period[1])
        self._add_times(numbered, rows[:, whole], overlay.clean[whole], residency.clock_speeds)

    def _list_preemptions(self, rows: Ints, names: list[str], residency: Residency) -> None:
        def kernel_of(stays: Intervals, n: int) -> str:
            """Of several that the stay preempted, the first to end, since that is the first to be settled."""
            preempted = rows[:, (rows[START] < stays.start[n]) & (rows[END] > stays.end[n])]
            return names[int(preempted[NAME, preempted[END].argmin()])]

        for owner, stays in residency.within(rows[START], rows[END]):
            self.preemptions[owner].add(stays.end - stays.start, *stays, partial(kernel_of, stays))

    def _add_times(self, tallies: dict[int, Tally], rows: Ints, clean: Flags, clocks: ClockSpeedLog) -> None:
        """`rows` are in the order of their names, grids and blocks."""
        keys = rows[[NAME, GRID, BLOCK]]
        is_first = np.diff(keys, prepend=-1).any(axis=0)
        firsts = keys[:, is_first].T.tolist()
        distinct = [self.times.number(tallies[name].configurations, *shape) for name, *shape in firsts]
        numbers = np.array(distinct, np.int64)[is_first.cumsum() - 1]
        self.times.add(numbers, rows[START], rows[END], clean, clocks)

    def _add_preemptions(
        self, tallies: dict[int, Tally], rows: Ints, overlay: Overlay, residency: Residency
    ) -> None:
        """`tallies` are by the number of their name."""
        start, end, names = rows[START], rows[END], rows[NAME]
        from_ns, to_ns = self._period
        whole = overlay.clean & (start > from_ns) & (end < to_ns)
        for key in np.unique(
            _microseconds((end - start)[whole]) * len(self.name_numbers) + names[whole]
        ).tolist():
            duration_us, name = divmod(key, len(self.name_numbers))
            tallies[name].clean_us.add(duration_us)
        for owner, stays in overlay.stays.items():
            if len(at := np.flatnonzero(stays > 1)):
                held_us = _microseconds(overlay.held_ns[owner][at])
                columns = [names[at], held_us, stays[at] - 1, *residency.saves(owner, start[at], end[at])]
                for name, launch_us, times, timed, saving_ns in np.array(columns).T.tolist():
                    preemptions = tallies[name].preemptions[owner]
                    preemptions.launches[launch_us, times] += 1
                    preemptions.timed += timed
                    preemptions.saving_ns += saving_ns


def _microseconds(duration_ns: Ints) -> Ints:
    """Rounded, so that a long run has few different values to keep."""
    return (duration_ns + US // 2) // US
