"""One GPU's timeline: its rows, and the data for the script. Times are nanoseconds from the origin."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuwitness.report import FileReport, GpuReport, Period, ProcessReport, Report, labels
from gpuwitness.report.bars import Kind, Lane, Timeline
from gpuwitness.report.figures import MOST_UNSAMPLED
from gpuwitness.units import MS, SECOND, format_duration, plural
from gpuwitness.views import text
from gpuwitness.views.html import series, words
from gpuwitness.views.html.series import Data
from gpuwitness.views.terminal import printable, shorten

_YEAR_2000_NS = 946_684_800 * SECOND
"""A file without a date counts from 1970."""
_MOST_ROWS_OF_A_ROLE = 12
_MOST_PROCESSES_IN_A_ROW, _MOST_BARS_OF_THE_REST, _MOST_GAPS, _MOST_NAMES = 2_000, 20_000, 5_000, 4_000
"""For a page, whose GPUs share them."""
_MOST_NAMES_OF_A_LANE = 400
_LEAVE_THE_TRACE_WHOLE = "census_late", "source_failed"
"""If the source that failed was the trace's, the time is among the untraced."""
_WORK: tuple[Kind, ...] = "sampled", "estimated", "measured"
_NAMED: dict[Kind, str] = {"kernels": "kernel", "copies": "transfer", "ranges": "range"}
_READINGS: dict[Kind, str] = {"load": "whole GPU", "clock": "SM clock", "power": "power"}


class Row(NamedTuple):
    """One row of the plot. `kind` names the script's class for it."""

    kind: str
    title: str
    data: Data
    role: str = ""
    tone: str = ""
    is_part: bool = False
    """Of the process above it."""
    cell_ns: int = 0


class Plot:
    """The rows, the data for the script, and what the page has to say of both."""

    def __init__(self, report: Report, gpu: GpuReport, timeline: Timeline) -> None:
        self._gpu, self._plots = gpu, len(report.gpus)
        self._zero_ns = zero_ns = text.origin_of(report, gpu.file)
        self._lanes: dict[int, list[Lane]] = defaultdict(list)
        for lane in timeline.lanes:
            self._lanes[id(lane.process)].append(lane)
        self._most_names = _MOST_NAMES // self._plots // max(sum(e.kind in _NAMED for e in timeline.lanes), 1)
        self.condensed: list[str] = []
        self.not_recorded = [
            _READINGS.get(kind, kind)
            for kind in ("kernels", "ranges", "clock", "power")
            if all(lane.kind != kind for lane in timeline.lanes)
        ]
        whole = _whole(report, gpu)
        untraced = [p for p in timeline.untraced if p.start_ns < whole.end_ns and p.end_ns > whole.start_ns]
        self.rows = [
            *([Row("intrusions", "intrusions", {})] if gpu.verdict else []),
            *self._gaps(untraced),
            self._readings("load"),
            *self._processes(),
            *(row for row in (self._readings("clock"), self._readings("power")) if row.data["series"]),
        ]
        hiding = (gap for gap in gpu.gaps if gap.code not in _LEAVE_THE_TRACE_WHOLE)
        self.data = {
            "whole": series.span(whole, zero_ns),
            "zeroUnixMs": zero_ns / MS if zero_ns > _YEAR_2000_NS else None,
            "window": gpu.window and series.span(gpu.window, zero_ns),
            "unseen": self._spans([*untraced, *timeline.unseen, *hiding]),
            "mostUnsampled": MOST_UNSAMPLED,
            "rows": [{"kind": r.kind, "title": r.title, "tone": r.tone, **r.data} for r in self.rows],
        }

    def _spans(self, periods: Sequence[Period]) -> list[Data]:
        return series.spans(periods, self._zero_ns, max(_MOST_GAPS // self._plots, 1))

    def _series(self, lanes: Sequence[Lane], *kinds: Kind) -> list[Data]:
        return [series.of(lane, self._zero_ns) for lane in lanes if lane.kind in kinds]

    def _noted(self, row: Row, lanes: Sequence[Lane], whose: str = "") -> Row:
        if cell_ns := max((lane.cell_ns for lane in lanes), default=0):
            self.condensed.append(f"{row.title}{whose} to {format_duration(cell_ns)}")
        return row._replace(cell_ns=cell_ns)

    def _gaps(self, untraced: list[Period]) -> Iterator[Row]:
        """A row for each cause, so that a long gap cannot hide a short one."""
        by_code: dict[str, list[Period]] = defaultdict(list, {"": untraced} if untraced else {})
        for gap in dict.fromkeys(self._gpu.gaps):
            by_code[gap.code].append(gap)
        for code, gaps in by_code.items():
            spans = self._spans(gaps)
            data = {"code": code, "spans": spans, "hides": code not in _LEAVE_THE_TRACE_WHOLE}
            yield (row := Row("gaps", f"gap: {code}" if code else "no trace", data))
            if len(spans) < len(gaps):
                self.condensed.append(f"{row.title}, with the time between neighbours")

    def _readings(self, kind: Kind) -> Row:
        lanes = [lane for lane in self._lanes[id(None)] if lane.kind == kind]
        return self._noted(Row(kind, _READINGS[kind], {"series": self._series(lanes, kind)}), lanes)

    def _processes(self) -> Iterator[Row]:
        """A row for each process that has bars. Where a role has too many, the least busy share one."""
        by_role: dict[str, list[ProcessReport]] = defaultdict(list)
        for process in self._gpu.processes:
            if id(process) in self._lanes:
                by_role[process.role].append(process)
        for processes in by_role.values():
            alone = (
                processes if len(processes) <= _MOST_ROWS_OF_A_ROLE else processes[: _MOST_ROWS_OF_A_ROLE - 1]
            )
            for process in alone:
                yield self._process_row(_title(process), [process])
                yield from self._parts(process)
            if rest := processes[len(alone) :]:
                yield self._process_row(plural(len(rest), "more process"), rest)

    def _process_row(self, title: str, processes: list[ProcessReport]) -> Row:
        """Where it has too many, the last become one, without their names."""
        most = _MOST_PROCESSES_IN_A_ROW // self._plots
        members = [(_title(process), self._lanes[id(process)]) for process in processes[:most]]
        if rest := [lane for process in processes[most:] for lane in self._lanes[id(process)]]:
            kinds = ([lane for lane in rest if lane.kind == kind] for kind in ("held", *_WORK))
            joined = [series.as_one(each, _MOST_BARS_OF_THE_REST // self._plots) for each in kinds if each]
            members.append((title, joined))
            self.condensed.append(f"{plural(len(processes) - most, 'process')} to one, without their names")
        groups = [*([process] for process in processes[:most]), processes[most:]]
        data = {"members": [self._member(*each, group) for each, group in zip(members, groups, strict=False)]}
        role = words.role(self._gpu, processes[0])
        drawn = [lane for _, lanes in members for lane in lanes if lane.kind not in _NAMED]
        return self._noted(Row("process", title, data, role, role or "job"), drawn)

    def _member(self, title: str, lanes: list[Lane], processes: list[ProcessReport]) -> Data:
        visits = [visit for each in processes if each.role == "other" and (visit := each.in_window)]
        intrudes = visits and Period(min(v.start_ns for v in visits), max(v.end_ns for v in visits))
        return {
            "title": title,
            "intrudes": series.span(intrudes, self._zero_ns) if intrudes else None,
            "held": self._series(lanes, "held"),
            "work": self._series(lanes, "estimated", "measured"),
            "sampled": self._series(lanes, "sampled"),
            "isMeasured": any(lane.kind == "measured" for lane in lanes),
            "wasPreempted": any(k.preemptions for p in processes if p.activity for k in p.activity.kernels),
            "missing": self._spans(next((lane.missing for lane in lanes if lane.kind == "measured"), ())),
        }

    def _parts(self, process: ProcessReport) -> Iterator[Row]:
        order, tone = list(_NAMED), words.role(self._gpu, process) or "job"
        named = (lane for lane in self._lanes[id(process)] if lane.kind in _NAMED)
        for lane in sorted(named, key=lambda lane: (order.index(lane.kind), lane.depth)):
            lane = series.with_fewer_names(lane, min(self._most_names, _MOST_NAMES_OF_A_LANE))
            names = words.kernel_names(lane.names) if lane.kind == "kernels" else lane.names
            data = {
                "series": self._series([lane], lane.kind),
                "names": [shorten(printable(name or "(unnamed)"), 160) for name in names],
                "noun": _NAMED[lane.kind],
                "missing": self._spans(lane.missing),
            }
            title = {"copies": "copies and memsets"}.get(lane.kind, lane.kind)
            title += f", level {lane.depth + 1}" * bool(lane.depth)
            yield self._noted(Row("named", title, data, "", tone, True), [lane], f" of {_title(process)}")
        if delays := process.activity and process.activity.delays:
            spans = [
                series.span(Period(each.start_ns, each.end_ns), self._zero_ns) | {"text": words.delay(each)}
                for each in sorted(delays, key=lambda each: each.start_ns)
            ]
            yield Row("delays", "longest delays", {"spans": spans}, is_part=True)


def _whole(report: Report, gpu: GpuReport) -> Period:
    """Without the time in which the observer started and ended, unless something of the job's is in it."""
    part: Report | FileReport = next((file for file in report.files if file.path == gpu.file), report)
    start_ns, end_ns = part.start_ns or 0, part.end_ns or 0
    if job := part.job:
        periods = [Period(job.start_ns, job.end_ns or end_ns), *gpu.gaps, *filter(None, [gpu.window])]
        first_ns, last_ns = min(p.start_ns for p in periods), max(p.end_ns for p in periods)
        if first_ns < end_ns and last_ns > start_ns:
            return Period(max(start_ns, first_ns), min(end_ns, last_ns))
    return Period(start_ns, end_ns)


def _title(process: ProcessReport) -> str:
    return shorten(printable(labels.title(process)), 120)
