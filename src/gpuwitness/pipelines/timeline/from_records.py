"""Events straight from evidence: gauges, kernels, copies, faults and migrations."""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any

import numpy as np

from gpuwitness.analysis.measure.process_table import Owner, ProcessTable
from gpuwitness.evidence.activity import DIRECTIONS, UNKNOWN_SIZE, Activities, Operation
from gpuwitness.evidence.machine import Gauges
from gpuwitness.evidence.memory import Access, Cause, CpuFaults, Direction, GpuFaults, Migrations
from gpuwitness.evidence.processes import Census
from gpuwitness.evidence.stream import AnyRecord
from gpuwitness.pipelines.timeline.events import Kind
from gpuwitness.pipelines.timeline.raw_events import RawEvents, instants

_WORK: dict[int, tuple[Kind, str | None]] = {
    Operation.KERNEL: ("kernel", None),
    Operation.GRAPH: ("graph", None),
    Operation.GRAPH_SPAN: ("graph", None),
    Operation.MEMSET: ("memset", "memset"),
    Operation.COPY: ("copy", "copy"),
    **{operation: ("copy", name) for operation, name in DIRECTIONS.items()},
}
"""The kind, and the name where the operation says it all."""


class RecordConverter:
    """Keeps what earlier records said of each GPU's gauges."""

    def __init__(self, process_table: ProcessTable) -> None:
        self._process_table = process_table
        self._memory_bytes: dict[str, dict[Owner, int | None]] = {}

    def add(self, record: AnyRecord, t_ns: int) -> Iterator[RawEvents]:
        match record:
            case Gauges():
                yield from _gauges(record)
            case Census():
                yield from self._holders(record)
            case Activities():
                owner = Owner(None) if record.pid is None else self._process_table.listed(record.pid, t_ns)
                yield from _activities(record, owner)
            case CpuFaults() | GpuFaults():
                yield _faults(record, self._process_table.listed(record.pid, t_ns))
            case Migrations():
                yield _migrations(record, self._process_table.listed(record.pid, t_ns))

    def _holders(self, census: Census) -> Iterator[RawEvents]:
        """Each process's memory when it changes. One that has left the list has none."""
        before = self._memory_bytes.get(census.gpu, {})
        now = {self._process_table.listed(h.pid, census.t_ns): h.memory_bytes for h in census.holders}
        self._memory_bytes[census.gpu] = now
        gone: dict[Owner, int | None] = {owner: 0 for owner, size in before.items() if size is not None}
        for owner, size in (gone | now).items():
            if size is not None and size != before.get(owner):
                fields = {"name": "memory", "value": size}
                yield RawEvents("memory", census.gpu, "Memory", *instants([census.t_ns]), fields, owner)


def _gauges(gauges: Gauges) -> Iterator[RawEvents]:
    readings: dict[Kind, float | None] = {"memory": gauges.memory_used_bytes, "power": gauges.power_watts}
    for kind, value in readings.items():
        if value is not None:
            fields: dict[str, Any] = {"name": kind, "value": value}
            yield RawEvents(kind, gauges.gpu, kind.title(), *instants([gauges.t_ns]), fields)


def _activities(batch: Activities, owner: Owner) -> Iterator[RawEvents]:
    columns = batch.starts_ns, batch.durations_ns, batch.sizes_bytes
    start, duration, size = (np.frombuffer(column, np.int64) for column in columns)
    indices, names = np.frombuffer(batch.name_indices, np.uint32), dict(enumerate(batch.names))
    keys = np.frombuffer(batch.streams, np.uint32).astype(np.int64) << 8
    keys |= np.frombuffer(batch.operations, np.uint8)
    order = keys.argsort(kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(order) else ():
        stream, operation = divmod(int(keys[rows[0]]), 256)
        kind, name = _WORK.get(operation, _WORK[Operation.COPY])
        fields: dict[str, Any] = {"name": name or [names.get(n) or kind for n in indices[rows].tolist()]}
        if name:
            fields["size_bytes"] = [None if each == UNKNOWN_SIZE else each for each in size[rows].tolist()]
        title = "Copies" if name else "Graphs" if operation == Operation.GRAPH_SPAN else "Kernels"
        lane = f"{title}, stream {stream}"
        fields["stream"] = stream
        yield RawEvents(kind, batch.gpu, lane, start[rows], duration[rows], fields, owner)


def _faults(batch: CpuFaults | GpuFaults, owner: Owner) -> RawEvents:
    times = instants(np.frombuffer(batch.times_ns, np.int64))
    fields = {"name": "fault", "count": 1, "address": _addresses(batch.addresses)}
    if isinstance(batch, CpuFaults):
        return RawEvents("cpu_fault", None, "CPU page faults", *times, fields, owner)
    fields["name"] = _words(batch.accesses, Access)
    fields["count"] = np.frombuffer(batch.counts, np.uint32).tolist()
    return RawEvents("gpu_fault", batch.gpu, "GPU page faults", *times, fields, owner)


def _migrations(batch: Migrations, owner: Owner) -> RawEvents:
    start, duration = np.frombuffer(batch.starts_ns, np.int64), np.frombuffer(batch.durations_ns, np.int64)
    directions = {each.value: each.name for each in Direction}
    fields = {
        "name": [directions[number] for number in batch.directions],
        "size_bytes": np.frombuffer(batch.sizes_bytes, np.uint64).tolist(),
        "address": _addresses(batch.addresses),
        "detail": _words(batch.causes, Cause),
    }
    return RawEvents("migration", batch.gpu, "Migrations", start, duration, fields, owner)


def _addresses(column: bytes) -> list[int | None]:
    return [address or None for address in np.frombuffer(column, np.uint64).tolist()]


def _words(column: bytes, numbering: type[IntEnum]) -> list[str]:
    words = {each.value: each.name.lower() for each in numbering}
    return [words.get(number, "unknown") for number in column]
