"""A comparison as text."""

from collections import Counter
from collections.abc import Iterator

import click

from gpuwitness.report.comparison import FileComparison, Row
from gpuwitness.units import format_duration, plural
from gpuwitness.views.terminal import printable, shorten, table, wrap

_HEADLINES = {
    "same": ("green", "nothing is more than {limit} slower"),
    "faster": ("green", "{rows} faster, and nothing more than {limit} slower"),
    "slower": ("red", "{rows} more than {limit} slower"),
    "unknown": ("yellow", "we cannot tell whether NEW is more than {limit} slower"),
}
_MOST_ROWS, _MOST_REASONS = 20, 6


def render(comparison: FileComparison, width: int) -> str:
    verdict, rows = comparison.verdict, comparison.rows
    colour, words = _HEADLINES[verdict]
    deciding = plural(sum(row.verdict == verdict for row in rows), "row")
    words = words.format(limit=f"{comparison.max_slowdown_percent:g}%", rows=f"{deciding} of {len(rows):,}")
    blocks = [[f"{click.style(verdict.upper(), fg=colour, bold=True)}: {words}"], list(_table(rows, width))]
    blocks.append(
        [*_reasons(rows, width), *(line for n in comparison.notes for line in wrap(n, "  * ", width))]
    )
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _table(rows: list[Row], width: int) -> Iterator[str]:
    cells = [["verdict", "base", "new", "change", "95% interval"], *map(_cells, rows[:_MOST_ROWS])]
    header, *lines = table(cells, right=range(1, 5))
    yield click.style(f"  {header}  name", dim=True)
    for line, row in zip(lines, rows, strict=False):
        name = shorten(printable(row.name).removeprefix("void "), max(width - len(header) - 4, 20))
        yield f"  {line:{len(header)}}  {name}"
        details = [f"grid {row.grid}, block {row.block}"] if row.grid else []
        if details := details + ([f"[{row.reason.code}]"] if row.reason else []):
            yield f"  {'':{len(header)}}  {' '.join(details)}"
    if (more := len(rows) - _MOST_ROWS) > 0:
        yield f"  and {more:,} more, which --json lists"


def _cells(row: Row) -> list[str]:
    times = ("?" if ns is None else format_duration(ns) for ns in (row.base_ns, row.new_ns))
    change, low, high = ("?" if r is None else f"{r - 1:+.1%}" for r in (row.ratio, row.low, row.high))
    interval = "?" if row.ratio is None else f"{low} to {high}"
    return [row.verdict if row.counts else "left out", *times, change, interval]


def _reasons(rows: list[Row], width: int) -> Iterator[str]:
    counts = Counter(row.reason for row in rows if row.reason and row.counts)
    for reason, count in counts.most_common(_MOST_REASONS):
        yield from wrap(f"{plural(count, 'row')}: {reason.message} [{reason.code}]", "  * ", width)
        yield from wrap(reason.remedy, "    ", width)
