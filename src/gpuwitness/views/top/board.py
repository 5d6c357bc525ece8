"""What the app remembers between snapshots: history, who has which colour, and who has just left."""

from collections import Counter, deque
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

from gpuwitness.report.snapshot import GpuLoad, Snapshot
from gpuwitness.units import SECOND
from gpuwitness.views.loads import Row, rows_of
from gpuwitness.views.top.look import INKS, OVERHEAD, UNKNOWN, Ink

Stack = tuple[tuple[Ink, float], ...]
"""One interval of a graph: percentages from the bottom up."""

LINGER_NS = 5 * SECOND
_LONGEST_HISTORY = 500


class Picture(NamedTuple):
    """One moment, which later snapshots do not change."""

    snapshot: Snapshot
    rows: list[Row]
    inks: Mapping[Hashable, Ink]
    history: Mapping[str, tuple[Stack, ...]]


class Board:
    """The rows and graphs that are on screen."""

    def __init__(self) -> None:
        self._rows: dict[Hashable, Row] = {}
        self._inks: dict[Hashable, Ink] = {}
        self._history: dict[str, deque[Stack]] = {}
        self._turn = 0

    def add(self, snapshot: Snapshot) -> Picture:
        present = {gpu.uuid: list(rows_of(gpu)) for gpu in snapshot.gpus}
        recent = {
            key: row for key, row in self._rows.items() if snapshot.end_ns - row.gpu.end_ns <= LINGER_NS
        }
        rows: dict[Hashable, Row] = {key: _absent(row) for key, row in recent.items()}
        self._rows = rows | {row.key: row for some in present.values() for row in some}
        self._inks = {key: ink for key, ink in self._inks.items() if key in self._rows}
        for gpu in snapshot.gpus:
            history = self._history.setdefault(gpu.uuid, deque(maxlen=_LONGEST_HISTORY))
            history.append(self._stack(gpu, present[gpu.uuid]))
        histories = {uuid: tuple(history) for uuid, history in self._history.items()}
        return Picture(snapshot, list(self._rows.values()), dict(self._inks), histories)

    def _stack(self, gpu: GpuLoad, rows: list[Row]) -> Stack:
        """A process gets its ink when it first works, and keeps its place in the stack."""
        if gpu.evidence == "none":
            return ((UNKNOWN, 100.0),)
        loads: dict[Hashable, float] = {row.key: row.load_percent for row in rows if row.load_percent}
        for row in sorted(rows, key=lambda row: -(row.load_percent or 0)):
            if row.key in loads and row.key not in self._inks:
                self._inks[row.key] = self._fresh_ink(gpu) if row.process else OVERHEAD
        layers = [(ink, loads[key]) for key, ink in self._inks.items() if key in loads]
        return tuple(sorted(layers, key=lambda layer: layer[0] == OVERHEAD))

    def _fresh_ink(self, gpu: GpuLoad) -> Ink:
        """The least used on this GPU. They go round, so that a newcomer does not inherit a history."""
        used = Counter(ink for key, ink in self._inks.items() if self._rows[key].gpu.uuid == gpu.uuid)
        ink = min(INKS[self._turn :] + INKS[: self._turn], key=lambda ink: used[ink])
        self._turn = (INKS.index(ink) + 1) % len(INKS)
        return ink


def _absent(row: Row) -> Row:
    """Only the driver's list can say that a process has ended. Any other may just be pausing."""
    was_listed = row.process is not None and row.process.holds_context is not None
    return replace(row, load_percent=None, absence="ended" if was_listed else "-")
