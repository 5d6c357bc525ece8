"""A table of the regions, a row for each name."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import median_low
from typing import get_args

import click

from gpuwitness.report import Region, Verdict
from gpuwitness.report.figures import whole_sum
from gpuwitness.units import format_duration, plural
from gpuwitness.views.terminal import printable, shorten, table

_MOST_ROWS = 20


def lines(regions: list[Region]) -> Iterator[str]:
    by_name: dict[str, list[Region]] = defaultdict(list)
    for region in regions:
        by_name[region.name].append(region)
    if not by_name:
        return
    groups = sorted(by_name.values(), key=lambda group: all(each.verdict == "exclusive" for each in group))
    titles = ["name", *get_args(Verdict), "median if exclusive", "others held"]
    header, *rows = table([titles, *map(_row, groups[:_MOST_ROWS])], right=range(1, len(titles)))
    yield click.style("Regions", bold=True)
    yield click.style(f"  {header}", dim=True)
    yield from (f"  {row}" for row in rows)
    if (more := len(groups) - _MOST_ROWS) > 0:
        yield f"  and {plural(more, 'more name')}, which --json lists"


def _row(regions: list[Region]) -> list[str]:
    counts, others_ns = Counter(each.verdict for each in regions), whole_sum(r.others_ns for r in regions)
    lengths_ns = [each.end_ns - each.start_ns for each in regions if each.verdict == "exclusive"]
    return [
        shorten(printable(regions[0].name), 40),
        *(f"{counts[verdict]:,}" for verdict in get_args(Verdict)),
        format_duration(median_low(lengths_ns)) if lengths_ns else "?",
        "?" if others_ns is None else format_duration(others_ns),
    ]
