"""Lays one picture out on a screen of any size."""

import textwrap
from collections.abc import Iterator, Sequence

from rich.segment import Segment

from gpuwitness.report.snapshot import GpuLoad
from gpuwitness.views import loads
from gpuwitness.views.loads import Column, Row
from gpuwitness.views.terminal import printable
from gpuwitness.views.top import graph
from gpuwitness.views.top.board import Picture
from gpuwitness.views.top.look import BOLD, DIM, GOOD, PLAIN, REVERSE, WARNING, Line, Look
from gpuwitness.views.top.view import View

_LOWEST_GRAPH, _TALLEST_GRAPH = 3, 16
_LEAST_WIDTHS = {"LOAD%": 5, "RANGE": 6, "MEMORY": 8}
"""So that the columns stand still while the figures change."""


class Layout:
    """The lines of the screen."""

    def __init__(self, picture: Picture, view: View, look: Look, width: int) -> None:
        self._picture, self._view, self._look, self._width = picture, view, look, width
        self._rows = view.arrange(picture.rows)
        self._selected = self._rows[view.position(self._rows)] if self._rows else None

    def lines(self, height: int) -> list[Line]:
        """The GPUs get about half of the screen, and the processes the rest."""
        warnings = self._warnings()
        room = height - len(warnings) - 1
        gpus = list(self._gpus(max(room * 3 // 5, 1)))
        table = self._table(max(1, room - len(gpus) - 1))
        filler: list[Line] = [[]] * (room - len(gpus) - len(table))
        return [*gpus, *table, *filler, *warnings, self._detail()]

    def _gpus(self, room: int) -> Iterator[Line]:
        """If there is no room for every graph, the selected process's GPU has the only one."""
        gpus = self._picture.snapshot.gpus
        focus = self._selected.gpu.uuid if self._selected else gpus[0].uuid
        graphed = {gpu.uuid for gpu in gpus} if room // len(gpus) > _LOWEST_GRAPH else {focus}
        height = min((room - len(gpus)) // len(graphed), _TALLEST_GRAPH)
        cells = [loads.gpu_cells(gpu) for gpu in gpus]
        widths = self._look.widths([*cells, ["", "", "100%", "", "", "", ""]])
        first = max(0, next((n for n, gpu in enumerate(gpus) if gpu.uuid == focus), 0) - room + 1)
        for gpu, texts in list(zip(gpus, cells, strict=True))[first : first + room]:
            yield self._gpu(gpu, texts, widths)
            if gpu.uuid in graphed and height > 1:
                yield from graph.graph(self._picture.history[gpu.uuid], self._width, height, self._look)

    def _gpu(self, gpu: GpuLoad, texts: list[str], widths: list[int]) -> Line:
        fit, spare = self._look.fit, self._width - sum(widths) - 2 * len(widths)
        title = f"{fit(texts[0], widths[0])}  {fit(texts[1], max(4, widths[1] + min(spare, 0)))} "
        figures = [fit(text, width, right=True) for text, width in zip(texts[2:6], widths[2:6], strict=True)]
        bar = graph.bar(self._picture.history[gpu.uuid][-1], spare - 2, self._look) if spare > 9 else []
        return [
            Segment(title + " " * bool(bar), BOLD),
            *bar,
            Segment(f" {figures[0]}", BOLD),
            Segment(f"  {'  '.join(figures[1:])}  ", PLAIN),
            Segment(texts[6], GOOD if texts[6] == "traced" else WARNING),
        ]

    def _table(self, room: int) -> list[Line]:
        view, rows = self._view, self._rows
        columns = loads.columns_for(self._picture.rows, len(self._picture.snapshot.gpus))
        shown = [rows[n] for n in view.scroll(rows, room)]
        cells = [[column.text(row) for column in columns] for row in shown]
        titles = [self._title(column) for column in columns]
        least = [" " * _LEAST_WIDTHS.get(column.title, 0) for column in columns]
        widths = self._look.widths([row[:-1] for row in (titles, least, *cells)])
        header = [Segment(f"   {self._cells(columns, titles, widths)}", BOLD + REVERSE)]
        if not rows:
            why = "No process matches the filter." if view.words else "No process was seen."
            return [header, [Segment(f"   {why}", DIM)]]
        texts = (self._cells(columns, row, widths) for row in cells)
        return [header, *map(self._row, shown, texts)]

    def _title(self, column: Column) -> str:
        arrows = "▲▼" if self._look.unicode else "^v"
        return column.title + (arrows[self._view.descending] if column is self._view.column else "")

    def _cells(self, columns: Sequence[Column], texts: Sequence[str], widths: Sequence[int]) -> str:
        fit, gap = self._look.fit, " " if self._width < 100 else "  "
        cells = [fit(texts[n], width, right=bool(columns[n].number)) for n, width in enumerate(widths)]
        return fit(gap.join([*cells, texts[-1][: self._width]]), self._width - 3)

    def _row(self, row: Row, text: str) -> Line:
        ink = self._picture.inks.get(row.key)
        is_selected = row is self._selected
        style = BOLD if is_selected else DIM if row.absence or not row.process else PLAIN
        return [
            Segment(">" if is_selected else " ", BOLD),
            self._look.swatch(ink) if ink else Segment(" ", PLAIN),
            Segment(f" {text}", style),
        ]

    def _warnings(self) -> list[Line]:
        """The first in full. The help screen has them all."""
        snapshot = self._picture.snapshot
        reasons = [*snapshot.reasons, *snapshot.notes]
        if not reasons:
            return []
        more = f" (and {len(reasons) - 1} more: press ?)" if len(reasons) > 1 else ""
        text = self._look.text(printable(reasons[0].message + more))
        lines = textwrap.wrap(text, max(self._width, 10), max_lines=2, placeholder=" ...")
        return [[Segment(line, WARNING)] for line in lines]

    def _detail(self) -> Line:
        """What the selected row's columns have no room for."""
        if (row := self._selected) is None:
            return []
        text = "Time that the GPU spent between contexts. It belongs to nobody."
        if process := row.process:
            is_named = process.command or process.name
            text = row.command if is_named else f"Not named: {process.unnamed_because}."
            if row.load_percent is None and not row.absence:
                text = f"Load unknown; it may be in another row. {text}"
        place = f"{self._view.position(self._rows) + 1}/{len(self._rows)}"
        return [Segment(self._look.fit(f"{place}  {text}", self._width), DIM)]
