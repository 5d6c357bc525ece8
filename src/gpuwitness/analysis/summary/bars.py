"""The timelines of a page: a bounded number of bars, in lanes that belong to the report's rows."""

from collections.abc import Iterator, Sequence

from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.process_table import RESIDENT, UNSEEN, Owner
from gpuwitness.analysis.measure.totals import Step
from gpuwitness.analysis.summary.build import build_report
from gpuwitness.analysis.summary.lanes import steps
from gpuwitness.analysis.summary.lanes.grid import Grids, Key
from gpuwitness.analysis.summary.lanes.power import PowerBars
from gpuwitness.analysis.summary.lanes.profiled import ProfiledBars
from gpuwitness.analysis.summary.processes import Rows
from gpuwitness.evidence.activity import Activities, RangeMarks
from gpuwitness.evidence.job import Rules
from gpuwitness.evidence.machine import Gauges
from gpuwitness.evidence.stream import AnyRecord, Frame
from gpuwitness.intervals import Interval
from gpuwitness.report import GpuReport, Period, ProcessReport, Report
from gpuwitness.report.bars import Lane, Timeline
from gpuwitness.report.snapshot import identity

MOST_BARS = 160_000
_PROFILED = "measured", "kernels", "copies", "ranges"


class Lanes:
    """Makes the timelines of one page: `follow` an analysis, and `conclude` it."""

    def __init__(self, most_bars: int = MOST_BARS) -> None:
        self.timelines: list[Timeline] = []
        """One for each GPU, in the order of the report."""
        self._most_bars = most_bars

    def follow(self, analysis: Analysis) -> None:
        self._analysis, self._grids = analysis, Grids(self._most_bars)
        self._period = Interval(analysis.totals.from_ns, analysis.totals.to_ns)
        self._power = PowerBars(self._grids, self._period)
        self._profiled = ProfiledBars(analysis, self._grids, self._period)
        analysis.listeners.append(self._add_step)
        analysis.record_listeners.append(self._add_record)
        analysis.kernels.listeners.append(self._profiled.settle)

    def conclude(self, rules: Rules | None = None) -> Report:
        """Builds the analysis's report, to whose rows the lanes belong."""
        rows: dict[str, Rows] = {}
        analysis, report = self._analysis, build_report(self._analysis, rules, rows.__setitem__)
        offset_ns = analysis.wall_clock.unix_ns(0)
        period = Interval((report.start_ns or 0) - offset_ns, (report.end_ns or 0) - offset_ns)
        self._profiled.finish(period.end_ns)
        self._grids.fit()
        for uuid, of_gpu in rows.items():
            untraced = map(self._in_unix_time, analysis.coverage_log.untraced(uuid, period))
            lanes = self._one_kind_of_work(uuid, list(self._lanes(uuid, of_gpu, period)))
            self.timelines.append(Timeline(lanes, list(untraced), self._unseen(uuid)))
        del self._analysis, self._grids, self._power, self._profiled
        return report

    def share(self, parts: int) -> "Lanes":
        """For one of several analyses on the same page."""
        return Lanes(most_bars=self._most_bars // parts)

    def _add_step(self, step: Step) -> None:
        period = Interval(max(step.start_ns, self._period.start_ns), min(step.end_ns, self._period.end_ns))
        if period.length_ns > 0:
            for key, bars in steps.bars_of(step, period, self._analysis.devices[step.gpu].clock_speeds):
                self._grids.add(key, bars)

    def _add_record(self, record: AnyRecord, frame: Frame) -> None:
        if isinstance(record, Gauges):
            self._power.add(record)
        elif isinstance(record, Activities | RangeMarks):
            self._profiled.add(record, frame.t_ns)

    def _in_unix_time(self, period: Interval) -> Period:
        return Period(*map(self._analysis.wall_clock.unix_ns, period))

    def _unseen(self, gpu: str) -> list[Period]:
        grid = self._grids.by_key.get(Key("held", gpu, UNSEEN))
        edges = zip(grid.bars().start.tolist(), grid.bars().end.tolist(), strict=True) if grid else ()
        return [self._in_unix_time(Interval(*each)) for each in edges]

    def _lanes(self, gpu: str, rows: Rows, period: Interval) -> Iterator[Lane]:
        offset_ns = self._analysis.wall_clock.unix_ns(0)
        grids = {key: grid for k, grid in self._grids.by_key.items() if (key := self._profiled.on(gpu, k))}
        # Work cannot run without the engine. If it seems to have, the trace knows the process by another pid.
        traced = {key.owner for key in grids if key.holder and _is_own(key, rows)}
        for key, grid in grids.items():
            is_switched_out = key.holder and key.owner in traced and not _is_own(key, rows)
            if ((row := _row(key, rows)) or not key.owner) and not is_switched_out:
                bars = grid.bars()
                bars = bars._replace(start=bars.start + offset_ns, end=bars.end + offset_ns)
                lane = Lane(key.kind, row, bars, grid.cell_ns, depth=key.depth)
                if key.owner and key.kind in _PROFILED:
                    missing = list(map(self._in_unix_time, self._profiled.missing(key.owner, period)))
                    lane = lane._replace(names=self._profiled.names(key.owner), missing=missing)
                yield lane

    def _one_kind_of_work(self, gpu: str, lanes: list[Lane]) -> list[Lane]:
        """As in the report, the estimate gives way to kernels, unless some of those are missing."""
        has_samples = bool(self._analysis.coverage_log.intervals(gpu, "samples"))
        measured = {id(e.process) for e in lanes if e.kind == "measured" and not (e.missing and has_samples)}
        unwanted = {True: ("estimated", "sampled"), False: ("measured",)}
        return [lane for lane in lanes if lane.kind not in unwanted[id(lane.process) in measured]]


def _row(key: Key, rows: Rows) -> ProcessReport | None:
    if key.owner is None:
        return None
    row = rows.by_owner.get(key.owner)
    if key.kind not in _PROFILED or (row and row.activity):
        return row
    return _profiled_row(key.owner, rows)


def _profiled_row(owner: Owner, rows: Rows) -> ProcessReport | None:
    """Under WSL2 a row's owner is the Windows driver's client, and that of its kernels our own process."""
    return next((r for r in rows.in_order if r.activity and (r.pid, r.start_ticks) == owner.process), None)


def _is_own(key: Key, rows: Rows) -> bool:
    return key.holder == RESIDENT or (
        key.holder is not None and rows.by_owner.get(key.holder) is _row(key, rows)
    )


Part = tuple[Report, list[Timeline]]


def join_timelines(joined: Report, parts: Sequence[Part]) -> list[Timeline]:
    """One for each GPU of `joined`, the report that was made from the parts' reports."""
    return [_timeline(gpu, parts) for gpu in joined.gpus]


def _timeline(gpu: GpuReport, parts: Sequence[Part]) -> Timeline:
    """A GPU that is in one part only has kept its rows."""
    unseen: list[Period] = []
    whole, kept = Timeline([], [], unseen), set(map(id, gpu.processes))
    rows = {(identity(row), row.user): row for row in gpu.processes}
    for report, timelines in parts:
        by_uuid = {each.uuid: timeline for each, timeline in zip(report.gpus, timelines, strict=True)}
        absent = Timeline([], [Period(report.start_ns or 0, report.end_ns or 0)])
        lanes, untraced, unseen_here = by_uuid.get(gpu.uuid, absent)
        for lane in lanes:
            if (row := lane.process) and id(row) not in kept:
                row = rows[identity(row), row.user]
            whole.lanes.append(lane._replace(process=row))
        whole.untraced.extend(untraced)
        unseen += unseen_here
    return whole
