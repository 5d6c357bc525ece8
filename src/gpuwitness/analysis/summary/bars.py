"""Condenses any number of stays into a bounded number of bars, and drops none.

Only the fullest lanes give up detail: their stays that start in the same cell of a grid become one bar.
A process that seldom runs keeps every stay, and a stay that is far from its process's others stays exact.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from gpuwitness.analysis.identity.resolver import Resolver
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.process_table import RESIDENT, UNSEEN, Owner
from gpuwitness.analysis.measure.totals import Step
from gpuwitness.intervals import Ints
from gpuwitness.report import GpuReport, Period, ProcessReport, Report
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
        self._piles: dict[str, dict[tuple[Owner, bool], _Pile]] = defaultdict(lambda: defaultdict(_Pile))
        self._added = 0

    def follow(self, analysis: Analysis) -> None:
        self._analysis = analysis
        analysis.listeners.append(self._add)

    def conclude(self, report: Report) -> None:
        self._fit()
        self.timelines = [
            Timeline(list(self._lanes(gpu, report)), list(self._untraced(gpu, report))) for gpu in report.gpus
        ]
        self._piles.clear()
        del self._analysis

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
                self._piles[step.gpu][owner, not step.traced].add(bars)
                self._added += len(bars.start)
        if self._added > self._most_bars:
            self._fit()

    def _fit(self) -> None:
        """Each lane gets an equal share of what the smaller ones have left."""
        piles = [pile for gpu in self._piles.values() for pile in gpu.values()]
        piles.sort(key=len)
        left, self._added = self._most_bars, 0
        for done, pile in enumerate(piles):
            pile.shrink(left // (len(piles) - done))
            left -= len(pile)

    def _lanes(self, gpu: GpuReport, report: Report) -> Iterator[Lane]:
        allow = report.job.rules.allow if report.job else ()
        rows = _RowFinder(gpu, Resolver(self._analysis, self._analysis.devices[gpu.uuid], allow))
        offset_ns = self._analysis.wall_clock.unix_ns(0)
        for (owner, is_sampled), pile in self._piles[gpu.uuid].items():
            start, end, held_ns, stays = pile.bars()
            if row := rows.find(owner, int(start[0]) + offset_ns):
                yield Lane(row, Bars(start + offset_ns, end + offset_ns, held_ns, stays), is_sampled)

    def _untraced(self, gpu: GpuReport, report: Report) -> Iterator[Period]:
        unix_ns, seen_ns, end_ns = self._analysis.wall_clock.unix_ns, report.start_ns or 0, report.end_ns or 0
        for interval in self._analysis.coverage_log.intervals(gpu.uuid, "trace"):
            if seen_ns < (until_ns := min(unix_ns(interval.start_ns), end_ns)):
                yield Period(seen_ns, until_ns)
            seen_ns = max(seen_ns, unix_ns(interval.end_ns))
        if seen_ns < end_ns:
            yield Period(seen_ns, end_ns)


def condense(lanes: Sequence[Bars], most_bars: int) -> Bars:
    """Several lanes as one."""
    columns = [np.concatenate(column) for column in zip(*lanes, strict=True)]
    order, pile = columns[0].argsort(kind="stable"), _Pile()
    pile.add(Bars(*(column[order] for column in columns)))
    pile.shrink(most_bars)
    return pile.bars()


class _Pile:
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


class _RowFinder:
    """Finds an owner's row in the report. Rows that have the same numbers differ in when they first ran."""

    def __init__(self, gpu: GpuReport, resolver: Resolver) -> None:
        self._resolver = resolver
        self._rows: dict[Hashable, dict[int | None, ProcessReport]] = defaultdict(dict)
        for row in gpu.processes:
            key = row.driver_pid if row.start_ticks is None else (row.pid, row.start_ticks)
            self._rows[key].setdefault(row.ran.start_ns if row.ran else None, row)

    def find(self, owner: Owner, first_ns: int) -> ProcessReport | None:
        if owner in (RESIDENT, UNSEEN):  # they have a row only if something ran
            return self._rows[None].get(first_ns) or self._rows[None].get(None)
        process, client = self._resolver.process(owner), self._resolver.clients.get(owner)
        rows = self._rows[process.key if process else client.pid if client else owner.driver_pid]
        return rows.get(first_ns) or next(iter(rows.values()), None)


def _traced(step: Step, start_ns: int, end_ns: int) -> Iterator[tuple[Owner, Bars]]:
    for owner, (start, end) in step.stays.items():
        begins = (start >= start_ns) & (start < end_ns) & ((start != step.attached_ns) | (end == start))
        start, end = np.maximum(start, start_ns), np.minimum(end, end_ns)
        present = (end > start) | begins
        start, end = start[present], np.maximum.accumulate(end[present])  # packets may overlap
        held_ns = np.minimum(end - start, np.diff(end, prepend=start[:1]))
        yield owner, Bars(start, end, held_ns, begins[present].astype(np.int64))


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
            whole.lanes.append(
                lane if id(row) in kept else lane._replace(process=rows[identity(row), row.user])
            )
        whole.untraced.extend(untraced)
    return whole
