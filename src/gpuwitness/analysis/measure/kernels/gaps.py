"""The time between one process's activities: whether it was idle, or had launched work that had to wait.

Time is kept by who held the engine, as in `totals`.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpuwitness.analysis.measure.kernels.columns import END, LAUNCH, NAME, OPERATION, START
from gpuwitness.analysis.measure.kernels.longest import Longest
from gpuwitness.analysis.measure.kernels.overlay import CLOCK_ERROR_NS, LONGEST_WAIT_NS, Residency
from gpuwitness.analysis.measure.kernels.ranges import Ranges, by_number
from gpuwitness.analysis.measure.process_table import Owner
from gpuwitness.evidence.activity import UNKNOWN_LAUNCH, Operation
from gpuwitness.intervals import Flags, Interval, Intervals, Ints
from gpuwitness.report.activity import LONG_GAP_NS, SHORT_GAP_NS
from gpuwitness.units import FOREVER


@dataclass
class Waits:
    """Of the time in which launched work was waiting, what one owner held."""

    held_ns: int = 0
    by_launch: Counter[tuple[bool, int]] = field(default_factory=Counter)
    """By whether it was a graph's span that waited, and by the number of its name."""
    longest: Longest = field(default_factory=Longest)
    possible_ns: int = 0
    """The most that it can have added before work whose launch time is unknown."""


@dataclass
class Idle:
    """The gaps, each up to the start of the next work or of its wait."""

    short_ns: int = 0
    long_ns: int = 0
    long_count: int = 0
    by_range: Counter[int] = field(default_factory=Counter)
    longest: Longest = field(default_factory=Longest)


class Found(NamedTuple):
    """The latest gaps and waits, with the start of the kernel and of the graph's span behind each wait."""

    idle: Intervals
    waits: Intervals
    held_ns: dict[Owner, Ints]
    kernels_ns: Ints
    graphs_ns: Ints


class Gaps:
    """Work waits from its launch, or from the end of the process's earlier work, until it starts.

    Only kernels and graphs need the engine. If one stay lasts from the launch to the start, nobody was in
    the way, and the time counts as idle. Work can seem to start just before its stay does, so stays are
    looked for a little beyond it.
    """

    def __init__(self, ranges: Ranges, pauses: Sequence[Interval]) -> None:
        self.idle = Idle()
        self.waits: dict[Owner, Waits] = defaultdict(Waits)
        self.waiting_ns = self.waiting_stays = 0
        """With the switches that ended the waits, and how many stays fell in them."""
        self.possible_ns = 0
        """The most that waits and their switches can have taken, where launch times are unknown."""
        self.untraced_ns = 0
        """Work may have been waiting, and the trace does not cover it."""
        self.unrecorded_ns = 0
        """The profiler was off."""
        self.listeners: list[Callable[[Found], None]] = []
        self._ranges, self._pauses = ranges, pauses
        self._last_end_ns = FOREVER

    def add(self, in_flight: Intervals, rows: Ints, names: Sequence[str], residency: Residency) -> None:
        """`in_flight` goes on from the last call. `rows` have its activities, and any known later ones."""
        start, end = np.append(self._last_end_ns, in_flight.end[:-1]), in_flight.start
        self._last_end_ns = int(in_flight.end[-1])
        is_gap = end > start
        for pause in self._pauses:
            is_off = is_gap & (start < pause.end_ns) & (end > pause.start_ns)
            self.unrecorded_ns += int((end - start)[is_off].sum())
            is_gap &= ~is_off
        start, end = start[is_gap], end[is_gap]
        kernels = _NextWork(rows[:, rows[OPERATION] <= Operation.GRAPH], START, end)
        graphs = _NextWork(rows[:, rows[OPERATION] == Operation.GRAPH_SPAN], END, end + 1)
        launched = np.minimum(kernels.launch_ns, graphs.launch_ns).clip(start, end)
        unknown = kernels.lacks_launch & (launched > start)
        end[unknown] -= self._add_possible_waits(start[unknown], end[unknown], residency)
        queued = np.flatnonzero((launched < end) & ~unknown)
        of_graph = np.where(graphs.launch_ns <= end, graphs.name, -1)
        waiting = kernels.name[queued], of_graph[queued]
        is_wait, held_ns = self._add_waits(launched[queued], end[queued], *waiting, names, residency)
        waited = queued[is_wait]
        waits, end[waited] = Intervals(launched[waited], end[waited]), launched[waited]
        self._add_idle(idle := Intervals(start[end > start], end[end > start]))
        for listener in self.listeners:
            graphs_ns = np.where(of_graph < 0, FOREVER, graphs.start_ns)[waited]
            listener(Found(idle, waits, held_ns, kernels.start_ns[waited], graphs_ns))

    def _add_waits(
        self, start: Ints, end: Ints, kernel: Ints, graph: Ints, names: Sequence[str], residency: Residency
    ) -> tuple[Flags, dict[Owner, Ints]]:
        """In which of the intervals the engine changed hands, and who held it. -1 stands for no name."""
        overlay = residency.overlay(start, end + CLOCK_ERROR_NS)
        self.untraced_ns += int((end - start)[overlay.untraced].sum())
        waited: Flags = ~overlay.clean & ~overlay.untraced
        start, end, kernel, graph = start[waited], end[waited], kernel[waited], graph[waited]
        self.waiting_ns += int((end - start).sum())
        shown = np.where(graph < 0, kernel, graph)
        for owner, held in overlay.held_ns.items():
            if (held := held[waited]).any():
                waits = self.waits[owner]
                waits.held_ns += int(held.sum())
                waits.longest.add(held, start, end, lambda n: names[shown[n]])
                for is_span, numbers in ((False, kernel), (True, graph)):
                    for number, ns in by_number(numbers[numbers >= 0], held[numbers >= 0]).items():
                        waits.by_launch[is_span, number] += ns
                self.waiting_stays += int(overlay.stays[owner][waited].sum())
        return waited, {owner: held[waited] for owner, held in overlay.held_ns.items()}

    def _add_possible_waits(self, start: Ints, end: Ints, residency: Residency) -> Ints:
        """Gives how much of each gap may have been a wait. A stay causes one time slice of that at most."""
        overlay, costs = (
            residency.overlay(np.maximum(start, end - LONGEST_WAIT_NS), end + CLOCK_ERROR_NS),
            residency.costs,
        )
        resumed, doubt = residency.overlay(end, end + CLOCK_ERROR_NS).stays, np.zeros_like(end)
        self.untraced_ns += int((end - start)[overlay.untraced].sum())
        for owner, held in overlay.held_ns.items():
            most = np.minimum(held, overlay.stays[owner] * costs.longest_turn_ns) * ~overlay.clean
            if most.any():
                self.waits[owner].possible_ns += int(most.sum())
                switching = overlay.stays[owner] * (2 * costs.hand_over_ns + costs.most_ns)
                doubt += (most + switching) * (most > 0) * (resumed.get(owner, 0) == 0)
        possible: Ints = np.minimum(doubt, end - start)
        self.possible_ns += int(possible.sum())
        return possible

    def _add_idle(self, gaps: Intervals) -> None:
        (start, end), idle = gaps, self.idle
        is_long = (length := end - start) >= LONG_GAP_NS
        idle.short_ns += int(length[length < SHORT_GAP_NS].sum())
        idle.long_ns += int(length[is_long].sum())
        idle.long_count += int(is_long.sum())
        idle.by_range.update(self._ranges.shares(gaps))
        idle.longest.add(length, start, end, lambda n: self._ranges.around(int(start[n]), int(end[n])))


class _NextWork:
    """For each of some moments, the launches whose `column` is not before it."""

    def __init__(self, rows: Ints, column: int, times_ns: Ints) -> None:
        rows = rows[:, rows[column].argsort(kind="stable")]
        first, lacks = rows[column].searchsorted(times_ns), rows[LAUNCH] == UNKNOWN_LAUNCH
        launches = np.append(np.where(lacks, rows[START], rows[LAUNCH]), FOREVER)
        self.launch_ns: Ints = np.minimum.accumulate(launches[::-1])[::-1][first]
        """By when one of them had been launched."""
        self.name: Ints = np.append(rows[NAME], -1)[first]
        self.start_ns: Ints = np.append(rows[START], FOREVER)[first]
        self.lacks_launch: Flags = np.append(lacks, False)[first]
        """These three are of the first."""
