"""A lane's bars in the form that `script/series.js` reads. Differences take fewer digits than times."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuwitness.analysis.summary.lanes.grid import Grid
from gpuwitness.report import Period
from gpuwitness.report.bars import SEVERAL_NAMES, Bars, Lane, Named, Readings, Work

Data = dict[str, Any]


def of(lane: Lane, zero_ns: int) -> Data:
    """A column of zeros is left out."""
    start, end, amount_ns, *_ = bars = lane.bars
    columns: Data = {"steps": np.diff(start, prepend=zero_ns), "lengths": end - start}
    columns["away"] = end - start - amount_ns
    match bars:
        case Bars():
            columns["more"] = bars.stays - 1
        case Named():
            columns |= {"more": bars.counts - 1, "name": bars.name}
        case Work():
            columns |= {"below": bars.busy_ns - bars.low_ns, "above": bars.high_ns - bars.busy_ns}
            columns["unknown"] = bars.unknown_ns
        case Readings():
            columns |= {"mean": (bars.integral / bars.known_ns).round(1), "throttled": bars.throttled_ns}
    return {"size": len(start), "cell": lane.cell_ns} | {k: v.tolist() for k, v in columns.items() if v.any()}


def with_fewer_names(lane: Lane, most: int) -> Lane:
    """Keeps those of the most time, and only those that its bars have."""
    bars = lane.bars
    assert isinstance(bars, Named)
    is_named = bars.name != SEVERAL_NAMES
    times = np.bincount(bars.name[is_named], bars.covered_ns[is_named] + 1)
    kept = (-times).argsort(kind="stable")[: min(most, np.count_nonzero(times))]
    numbers = np.full(len(times) + 1, SEVERAL_NAMES)
    numbers[kept] = np.arange(len(kept))
    return lane._replace(bars=bars._replace(name=numbers[bars.name]), names=[lane.names[n] for n in kept])


def as_one(lanes: Sequence[Lane], most_bars: int) -> Lane:
    """Of lanes of one kind."""
    (grid := Grid([lane.bars for lane in lanes])).shrink(most_bars)
    return lanes[0]._replace(bars=grid.bars(), cell_ns=max(grid.cell_ns, *(lane.cell_ns for lane in lanes)))


def spans(periods: Sequence[Period], zero_ns: int, most: int) -> list[Data]:
    """Joins neighbours by a grid, along with the time between them. Nothing unseen is ever dropped."""
    cells: dict[int, Data] = {}
    starts = [period.start_ns for period in periods]
    first_ns, last_ns = min(starts, default=0), max(starts, default=0)
    for n, period in enumerate(sorted(periods, key=lambda period: period.start_ns)):
        number = (
            n if len(periods) <= most else (period.start_ns - first_ns) * most // (last_ns - first_ns + 1)
        )
        cell = cells.setdefault(number, span(period, zero_ns) | {"count": 0})
        cell.update(end=max(cell["end"], period.end_ns - zero_ns), count=cell["count"] + 1)
    return list(cells.values())


def span(period: Period, zero_ns: int) -> Data:
    return {"start": period.start_ns - zero_ns, "end": period.end_ns - zero_ns}
