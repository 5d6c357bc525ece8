"""Which rows the user wants to see, in what order, and which of them is selected."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from gpuwitness.views import loads
from gpuwitness.views.loads import Column, Row

_LARGEST_FIRST = (loads.LOAD, loads.RANGE, loads.SECONDS, loads.MEMORY, loads.SWITCHES)


@dataclass
class View:
    """The user's sorting, filter and selection."""

    column: Column = loads.LOAD
    descending: bool = True
    words: str = ""
    selected: Hashable = None
    """A row's key. Until the user moves, the selection is the first row."""
    first_shown: int = 0

    def sort_by(self, column: Column) -> None:
        self.column, self.descending = column, column in _LARGEST_FIRST

    def arrange(self, rows: Sequence[Row]) -> list[Row]:
        """A row without a value comes last in either direction."""
        words, number, text = self.words.casefold().split(), self.column.number, self.column.text
        rows = [row for row in rows if all(word in _searched(row) for word in words)]
        values = [(number(row) if number else text(row).casefold() or None, row) for row in rows]
        known = [(value, row) for value, row in values if value is not None]
        known.sort(key=lambda pair: pair[0], reverse=self.descending)
        return [row for _, row in known] + [row for value, row in values if value is None]

    def position(self, rows: Sequence[Row]) -> int:
        return next((n for n, row in enumerate(rows) if row.key == self.selected), 0)

    def move(self, rows: Sequence[Row], steps: int) -> None:
        if rows:
            self.selected = rows[max(0, min(self.position(rows) + steps, len(rows) - 1))].key

    def scroll(self, rows: Sequence[Row], room: int) -> range:
        """The rows to show. It moves no further than it must to keep the selection in sight."""
        position = self.position(rows)
        first = max(min(self.first_shown, position), position - room + 1)
        self.first_shown = max(0, min(first, len(rows) - room))
        return range(self.first_shown, min(len(rows), self.first_shown + room))


def _searched(row: Row) -> str:
    texts = [f"gpu{row.gpu.index}", row.command, loads.PID.text(row), loads.WORKLOAD.text(row)]
    if process := row.process:
        texts += filter(None, (process.user, process.name, process.container_id, process.pod_uid))
    return " ".join(texts).casefold()
