"""One GPU's timeline, in the form that `timeline.js` reads. Times are nanoseconds from the job's start."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuwitness.analysis.summary.bars import condense
from gpuwitness.report import GpuReport, Period, ProcessReport, Report, labels
from gpuwitness.report.bars import Bars, Lane, Timeline
from gpuwitness.units import MS, SECOND, plural
from gpuwitness.views.terminal import printable

_YEAR_2000_NS = 946_684_800 * SECOND
"""A file without a date counts from 1970."""
_MOST_ROWS_OF_A_ROLE = 12
_MOST_LANES_IN_A_ROW, _MOST_BARS_OF_THE_REST, _MOST_GAPS = 2_000, 20_000, 5_000
"""For a page, whose GPUs share them."""


class Row(NamedTuple):
    """One row of the plot."""

    role: str
    title: str
    lanes: list[Lane]


class Plot(NamedTuple):
    """The rows, and the data for the script."""

    rows: list[Row]
    data: dict[str, Any]


def of(report: Report, gpu: GpuReport, timeline: Timeline) -> Plot:
    whole = next((file for file in report.files if file.path == gpu.file), report)
    zero_ns, plots, rows = (whole.job or whole).start_ns or 0, len(report.gpus), _rows(gpu, timeline)
    gaps = [{**_span(gap, zero_ns), "code": gap.code} for gap in gpu.gaps]
    data = {
        "whole": _span(Period(whole.start_ns or 0, whole.end_ns or 0), zero_ns),
        "zeroUnixMs": zero_ns / MS if zero_ns > _YEAR_2000_NS else None,
        "window": gpu.window and _span(gpu.window, zero_ns),
        "gaps": _fewer(gaps, _MOST_GAPS // plots),
        "untraced": _fewer([_span(period, zero_ns) for period in timeline.untraced], _MOST_GAPS // plots),
        "lanes": [
            {"row": number, "role": row.role, **lane}
            for number, row in enumerate(rows)
            for lane in _lanes(row, zero_ns, plots)
        ],
    }
    return Plot(rows, data)


def _title(process: ProcessReport) -> str:
    return printable(labels.title(process))


def _rows(gpu: GpuReport, timeline: Timeline) -> list[Row]:
    """A row for each process that has bars. Where a role has too many, the least busy share one."""
    lanes: dict[int, list[Lane]] = defaultdict(list)
    for lane in timeline.lanes:
        lanes[id(lane.process)].append(lane)
    roles: dict[str, list[Row]] = defaultdict(list)
    for process in gpu.processes:
        if id(process) in lanes:
            roles[process.role].append(Row(process.role, _title(process), lanes[id(process)]))
    for role, rows in roles.items():
        if len(rest := rows[_MOST_ROWS_OF_A_ROLE - 1 :]) > 1:
            shared = [lane for row in rest for lane in row.lanes]
            rows[_MOST_ROWS_OF_A_ROLE - 1 :] = [Row(role, plural(len(rest), "more process"), shared)]
    return [row for rows in roles.values() for row in rows]


def _lanes(row: Row, zero_ns: int, plots: int) -> Iterator[dict[str, Any]]:
    """Where a row has too many, the last become one, without their names."""
    most = _MOST_LANES_IN_A_ROW // plots
    for lane in row.lanes[:most]:
        yield _labels([lane], _title(lane.process), zero_ns) | _columns(lane.bars, zero_ns)
    for is_sampled in (False, True):
        if rest := [lane for lane in row.lanes[most:] if lane.is_sampled == is_sampled]:
            bars = condense([lane.bars for lane in rest], _MOST_BARS_OF_THE_REST // plots)
            yield _labels(rest, row.title, zero_ns) | _columns(bars, zero_ns)


def _labels(lanes: Sequence[Lane], title: str, zero_ns: int) -> dict[str, Any]:
    visits = [visit for lane in lanes if lane.process.role == "other" and (visit := lane.process.in_window)]
    intrudes = None
    if visits:
        intrudes = _span(Period(min(v.start_ns for v in visits), max(v.end_ns for v in visits)), zero_ns)
    return {"title": title, "sampled": lanes[0].is_sampled, "intrudes": intrudes}


def _columns(bars: Bars, zero_ns: int) -> dict[str, Any]:
    """Differences take fewer digits than times."""
    start, end, held_ns, stays = bars
    return {
        "steps": np.diff(start, prepend=zero_ns).tolist(),
        "lengths": (end - start).tolist(),
        "away": (end - start - held_ns).tolist(),
        "stays": stays.tolist(),
    }


def _span(period: Period, zero_ns: int) -> dict[str, Any]:
    return {"start": period.start_ns - zero_ns, "end": period.end_ns - zero_ns}


def _fewer(spans: list[dict[str, Any]], most: int) -> list[dict[str, Any]]:
    """Joins neighbours by a grid, along with the time between them. Nothing unseen is ever dropped."""
    if len(spans) <= most:
        return spans
    first_ns, last_ns = min(span["start"] for span in spans), max(span["start"] for span in spans)
    cells: dict[int, dict[str, Any]] = {}
    for span in spans:
        cell = cells.setdefault((span["start"] - first_ns) * most // (last_ns - first_ns + 1), dict(span))
        if cell != span:
            cell.update(start=min(cell["start"], span["start"]), end=max(cell["end"], span["end"]))
            if "code" in cell:
                cell["code"] = "several, joined"
    return list(cells.values())
