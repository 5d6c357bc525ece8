"""Condenses any number of stays into a bounded number of bars, and drops none.

Only the fullest lanes give up detail: their stays that start in the same cell of a grid become one bar.
A process that seldom runs keeps every stay, and a stay that is far from its process's others stays exact.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.process_table import Owner
from gpuwitness.analysis.measure.totals import Step
from gpuwitness.analysis.summary.build import build_report
from gpuwitness.analysis.summary.processes import Rows
from gpuwitness.evidence.job import Rules
from gpuwitness.intervals import Interval, Ints
from gpuwitness.report import GpuReport, Period, Report
from gpuwitness.report.bars import Bars, Lane, Timeline
from gpuwitness.report.snapshot import identity

MOST_BARS = 100_000
_LEAST_BARS_A_LANE = 2
_MOST_PARTS = 64


class Lanes:
    """Makes the timelines of one page: `follow` an analysis, and `conclude` it."""

    def __init__(self, most_bars: int = MOST_BARS) -> None:
        self.timelines: list[Timeline] = []
        """One for each GPU, in the order of the report."""
        self._most_bars = most_bars
        self._grids: dict[str, dict[tuple[Owner, bool], _Grid]] = defaultdict(lambda: defaultdict(_Grid))
        self._added = 0

    def follow(self, analysis: Analysis) -> None:
        self._analysis = analysis
        analysis.listeners.append(self._add)

    def conclude(self, rules: Rules | None = None) -> Report:
        """Builds the analysis's report, to whose rows the lanes belong."""
        rows: dict[str, Rows] = {}
        analysis, report = self._analysis, build_report(self._analysis, rules, rows.__setitem__)
        offset_ns = analysis.wall_clock.unix_ns(0)
        period = Interval((report.start_ns or 0) - offset_ns, (report.end_ns or 0) - offset_ns)
        self._fit()
        for uuid, of_gpu in rows.items():
            holes = analysis.coverage_log.untraced(uuid, period)
            untraced = [Period(start_ns + offset_ns, end_ns + offset_ns) for start_ns, end_ns in holes]
            self.timelines.append(Timeline(list(self._lanes(uuid, of_gpu, offset_ns)), untraced))
        self._grids.clear()
        del self._analysis
        return report

    def share(self, parts: int) -> "Lanes":
        """For one of several analyses on the same page."""
        return Lanes(most_bars=self._most_bars // parts)

    def _add(self, step: Step) -> None:
        totals = self._analysis.totals
        start_ns, end_ns = max(step.start_ns, totals.from_ns), min(step.end_ns, totals.to_ns)
        if start_ns >= end_ns:
            return
        for owner, bars in (_traced if step.traced else _sampled)(step, start_ns, end_ns):
            if len(bars.start):
                self._grids[step.gpu][owner, not step.traced].add(bars)
                self._added += len(bars.start)
        if self._added > self._most_bars:
            self._fit()

    def _fit(self) -> None:
        """Each lane gets an equal share of what the smaller ones have left."""
        grids = [grid for gpu in self._grids.values() for grid in gpu.values()]
        grids.sort(key=len)
        left, self._added = self._most_bars, 0
        for done, grid in enumerate(grids):
            grid.shrink(left // (len(grids) - done))
            left -= len(grid)

    def _lanes(self, gpu: str, rows: Rows, offset_ns: int) -> Iterator[Lane]:
        for (owner, is_sampled), grid in self._grids[gpu].items():
            start, end, held_ns, stays = grid.bars()
            if row := rows.by_owner.get(owner):
                yield Lane(row, Bars(start + offset_ns, end + offset_ns, held_ns, stays), is_sampled)


def condense(lanes: Sequence[Bars], most_bars: int) -> Bars:
    """Several lanes as one."""
    columns = [np.concatenate(column) for column in zip(*lanes, strict=True)]
    order, grid = columns[0].argsort(kind="stable"), _Grid()
    grid.add(Bars(*(column[order] for column in columns)))
    grid.shrink(most_bars)
    return grid.bars()


class _Grid:
    """One lane's bars, on a grid whose cells are 2 ** `_shift` nanoseconds long."""

    def __init__(self) -> None:
        self._shift = 0
        self._parts: list[Bars] = []
        self._is_joined = False

    def __len__(self) -> int:
        return len(self.bars().start)

    def add(self, bars: Bars) -> None:
        self._parts.append(bars)
        self._is_joined = False
        if len(self._parts) > _MOST_PARTS:
            self._join()

    def bars(self) -> Bars:
        if not self._is_joined:
            self._join()
        return self._parts[0]

    def shrink(self, most_bars: int) -> None:
        while len(self) > max(most_bars, _LEAST_BARS_A_LANE):
            self._shift += 1
            self._join()

    def _join(self) -> None:
        start, end, held_ns, stays = map(np.concatenate, zip(*self._parts, strict=True))
        goes_on = (stays[1:] == 0) & (held_ns[1:] == end[1:] - start[1:]) & (start[1:] <= end[:-1])
        is_apart = (np.diff(start >> self._shift) != 0) & ~goes_on
        first = np.flatnonzero(np.concatenate([[True], is_apart]))
        sums = np.add.reduceat(held_ns, first), np.add.reduceat(stays, first)
        self._parts, self._is_joined = [Bars(start[first], np.maximum.reduceat(end, first), *sums)], True


def _traced(step: Step, start_ns: int, end_ns: int) -> Iterator[tuple[Owner, Bars]]:
    return ((owner, step.stays_in(owner, start_ns, end_ns)) for owner in step.stays)


def _sampled(step: Step, start_ns: int, end_ns: int) -> Iterator[tuple[Owner, Bars]]:
    slots = step.shares.slots
    edges = np.clip(slots.edges, start_ns, end_ns)
    for owner, busy in zip(step.shares.owners, step.shares.busy.T, strict=True):
        busy_ns: Ints = (busy * np.diff(edges) / slots.length).astype(np.int64)
        at = np.flatnonzero(busy_ns)
        yield owner, Bars(edges[at], edges[at + 1], busy_ns[at], np.zeros_like(at))


Part = tuple[Report, list[Timeline]]


def join_timelines(joined: Report, parts: Sequence[Part]) -> list[Timeline]:
    """One for each GPU of `joined`, the report that was made from the parts' reports."""
    return [_timeline(gpu, parts) for gpu in joined.gpus]


def _timeline(gpu: GpuReport, parts: Sequence[Part]) -> Timeline:
    """A GPU that is in one part only has kept its rows."""
    whole, kept = Timeline([], []), set(map(id, gpu.processes))
    rows = {(identity(row), row.user): row for row in gpu.processes}
    for report, timelines in parts:
        by_uuid = {each.uuid: timeline for each, timeline in zip(report.gpus, timelines, strict=True)}
        absent = Timeline([], [Period(report.start_ns or 0, report.end_ns or 0)])
        lanes, untraced = by_uuid.get(gpu.uuid, absent)
        for lane in lanes:
            row = lane.process
            row = row if id(row) in kept else rows[identity(row), row.user]
            whole.lanes.append(lane._replace(process=row))
        whole.untraced.extend(untraced)
    return whole
