"""Context switches, which `--gpuctxsw=true` records for every process on a GPU."""

from collections.abc import Iterator

import numpy as np

from gpuwitness.evidence.coverage import Coverage
from gpuwitness.evidence.engine import ClockPair, Switches, Tag
from gpuwitness.evidence.stream import AnyRecord
from gpuwitness.intervals import Ints
from gpuwitness.storage.nsys.export import PID, Export
from gpuwitness.storage.nsys.targets import Targets, owner_sql
from gpuwitness.storage.nsys.work import GRAPHS, KERNELS
from gpuwitness.storage.profile import START_NS, Chunk, groups
from gpuwitness.units import FOREVER

_TABLE = "GPU_CONTEXT_SWITCH_EVENTS"
_SAVE_END, _RESTORE_START = 7, 8
_TIME, _ROW, _GPU, _TAG, _PID, _CONTEXT, _SEQUENCE = range(7)
_SEQUENCE_WRAP = 1 << 16
_NO_SEQUENCE = -1


class Trace:
    """The context switches in one export."""

    def __init__(self, export: Export, targets: Targets) -> None:
        self._export, self._targets = export, targets
        self._sequences: dict[int, int] = {}
        gpu, sequence = export.column(_TABLE, "gpuId"), export.column(_TABLE, "seqNo")
        self._columns = ["timestamp", "rowid", f"ifnull({gpu}, 0)", "tag", PID, "contextId"]
        self._columns.append(f"ifnull({sequence}, {_NO_SEQUENCE})")
        rows = export.select(_TABLE, f"DISTINCT CAST({self._columns[_GPU]} AS INT)")
        self.gpu_ids = [int(number) for (number,) in rows]
        self.chunks = export.chunks(_TABLE, self._columns, self._convert, end="timestamp")
        for gpu_id in self.gpu_ids:
            for row in self._loose_ends(gpu_id):
                self.chunks.append(Chunk.of(self._convert, np.array([row], np.int64).T, row[_TIME]))

    def coverage(self) -> Iterator[AnyRecord]:
        for device in map(self._targets.by_id, self.gpu_ids):
            yield from self._targets.introduce(device=device)
            yield ClockPair(device.gpu.uuid, START_NS, START_NS, START_NS)  # nsys has one clock for all
            yield Coverage(device.gpu.uuid, "trace", blind_to=("copy", "video"))

    def _loose_ends(self, gpu_id: int) -> Iterator[list[int]]:
        """The records that the first and the last stay lack.

        An export does not say when its trace began and ended, so these stays reach only as far as their
        process's kernels prove.
        """
        first, last = (self._outermost(gpu_id, order) for order in ("ASC", "DESC"))
        if first and first[_TAG] == _SAVE_END:
            start_ns = min([first[_TIME], *self._kernel_times("min(start)", first[_PID], gpu_id)])
            yield [start_ns, -FOREVER, gpu_id, _RESTORE_START, first[_PID], first[_CONTEXT], _NO_SEQUENCE]
        if last and last[_TAG] == _RESTORE_START:
            end_ns = max([last[_TIME], *self._kernel_times("max(end)", last[_PID], gpu_id)])
            yield [end_ns, FOREVER, gpu_id, _SAVE_END, last[_PID], last[_CONTEXT], _NO_SEQUENCE]

    def _outermost(self, gpu_id: int, order: str) -> list[int]:
        where = f"WHERE {self._columns[_GPU]} = {gpu_id} AND tag IN ({_SAVE_END}, {_RESTORE_START})"
        clauses = f"{where} ORDER BY timestamp {order}, rowid {order} LIMIT 1"
        return [cell for row in self._export.integers(_TABLE, self._columns, clauses) for cell in row]

    def _kernel_times(self, time: str, pid: int, gpu_id: int) -> Iterator[int]:
        for table in (KERNELS, GRAPHS):
            rows = self._export.integers(table, [owner_sql(), time], f"WHERE {PID} = {pid} GROUP BY 1")
            for owner, t_ns in rows:
                if self._targets.owner(owner)[1] == self._targets.by_id(gpu_id):
                    yield t_ns

    def _convert(self, columns: Ints) -> Iterator[AnyRecord]:
        for pid in np.unique(columns[_PID]).tolist():
            yield from self._targets.introduce(pid)
        for gpu_id, rows in groups(columns[:, np.lexsort(columns[[_ROW, _TIME]])], _GPU):
            lost = self._lost_before(gpu_id, rows[_SEQUENCE])
            cuts = sorted({0, *np.flatnonzero(lost).tolist()})
            for cut, run in zip(cuts, np.split(rows, cuts[1:], axis=1), strict=True):
                yield _batch(self._targets.by_id(gpu_id).gpu.uuid, run, int(lost[cut]))

    def _lost_before(self, gpu_id: int, sequence: Ints) -> Ints:
        """For each row, by the numbers that it skips. A small step back is disorder, not a loss."""
        lost, numbered = np.zeros_like(sequence), np.flatnonzero(sequence != _NO_SEQUENCE)
        if numbered.size:
            numbers = sequence[numbered]
            skipped = (np.diff(numbers, prepend=self._sequences.get(gpu_id, numbers[0])) - 1) % _SEQUENCE_WRAP
            lost[numbered] = np.where(skipped < _SEQUENCE_WRAP - 16, skipped, 0)
            self._sequences[gpu_id] = int(numbers[-1])
        return lost


def _batch(gpu: str, rows: Ints, lost_before: int) -> Switches:
    """The other tags mark steps within a switch."""
    rows = rows[:, np.isin(rows[_TAG], (_SAVE_END, _RESTORE_START))]
    return Switches(
        gpu,
        tags=np.where(rows[_TAG] == _RESTORE_START, Tag.START, Tag.END).astype(np.uint8).tobytes(),
        pids=rows[_PID].astype(np.uint32).tobytes(),
        contexts=rows[_CONTEXT].astype(np.uint32).tobytes(),
        steps_ns=np.diff(rows[_TIME], prepend=0).tobytes(),
        lost_before=lost_before,
    )
