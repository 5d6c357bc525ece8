"""A GPU's history, stacked by process."""

from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import groupby

from rich.segment import Segment
from rich.style import Style

from gpuwitness.views.top.board import Stack
from gpuwitness.views.top.look import DIM, PLAIN, UNKNOWN, Ink, Line, Look

_EIGHTHS = " ▁▂▃▄▅▆▇█"
_BLANK = Segment(" ", PLAIN)
_AXIS_WIDTH = 6


def graph(history: Sequence[Stack], width: int, height: int, look: Look) -> list[Line]:
    """A column for each interval, the latest on the right."""
    room = max(1, width - _AXIS_WIDTH)
    columns = [_cells(stack, height, look) for stack in history[-room:]]
    lines = []
    for y in reversed(range(height)):
        label = "100%" if y == height - 1 else "0%" if y == 0 else ""
        axis = f"{label:>4} {'│' if look.unicode else '|'}" + " " * (room - len(columns))
        lines.append([Segment(axis, DIM), *_joined([column[y] for column in columns])])
    return lines


def bar(stack: Stack, width: int, look: Look) -> Line:
    """One interval, on its side."""
    cells = [_whole(_shares(stack, x, width), look) for x in range(width)]
    return [Segment("[", DIM), *_joined(cells), Segment("]", DIM)]


@lru_cache(maxsize=4096)
def _cells(stack: Stack, height: int, look: Look) -> tuple[Segment, ...]:
    draw = _split if look.blocks else _whole
    return tuple(draw(_shares(stack, y, height), look) for y in range(height))


def _shares(stack: Stack, cell: int, cells: int) -> list[tuple[Ink | None, float]]:
    """What fills one cell, from the bottom up. None is idle time."""
    shares: list[tuple[Ink | None, float]] = []
    top = 0.0
    for ink, percent in (*stack, (None, 100.0)):
        bottom, top = top, top + percent * cells / 100
        if (share := min(top, cell + 1) - max(bottom, cell)) > 0:
            shares.append((ink, share))
    return shares


def _whole(shares: list[tuple[Ink | None, float]], look: Look) -> Segment:
    """The largest process, unless the cell is mostly idle."""
    inked = {ink: share for ink, share in shares if ink}
    if sum(share for ink, share in shares if ink) < 0.5:
        return _BLANK
    return _swatch(max(inked, key=inked.__getitem__), look)


def _split(shares: list[tuple[Ink | None, float]], look: Look) -> Segment:
    """A cell has two colours, so its two largest shares divide it."""
    largest = sorted(range(len(shares)), key=lambda n: -shares[n][1])[:2]
    (lower, below), (upper, above) = shares[min(largest)], shares[max(largest)]
    if lower is None or lower == UNKNOWN:
        return _whole(shares, look)
    if lower == upper:
        return _block(lower, upper, 8)
    filled = 1 - above if upper is None else below / (below + above)
    return _block(lower, upper, round(8 * filled))


@cache
def _block(lower: Ink, upper: Ink | None, eighths: int) -> Segment:
    if eighths == 8:  # a background leaves no seam where the font's block is shorter than the line
        upper = lower
    return Segment(_EIGHTHS[eighths], Style(color=lower.colour, bgcolor=upper.colour if upper else None))


@cache
def _swatch(ink: Ink, look: Look) -> Segment:
    return look.swatch(ink)


def _joined(cells: list[Segment]) -> Line:
    """Painting costs by the number of segments."""
    runs = groupby(cells, key=lambda cell: cell.style)
    return [Segment("".join(cell.text for cell in run), style) for style, run in runs]
