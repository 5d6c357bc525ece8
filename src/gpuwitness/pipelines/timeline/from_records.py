"""Events straight from evidence: gauges, clocks, faults and migrations."""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any

import numpy as np

from gpuwitness.analysis.measure.process_table import Owner, ProcessTable
from gpuwitness.evidence.clock_speeds import ClockSpeeds
from gpuwitness.evidence.machine import Gauges
from gpuwitness.evidence.memory import Access, Cause, CpuFaults, Direction, GpuFaults, Migrations
from gpuwitness.evidence.processes import Census
from gpuwitness.evidence.stream import AnyRecord
from gpuwitness.pipelines.timeline.events import Kind
from gpuwitness.pipelines.timeline.raw_events import RawEvents, instants

SM_CLOCK = "SM clock"


class RecordConverter:
    """Keeps what earlier records said of each GPU's gauges."""

    def __init__(self, process_table: ProcessTable) -> None:
        self._process_table = process_table
        self._memory_bytes: dict[str, dict[Owner, int | None]] = {}
        self._sm_mhz: dict[str, int | None] = {}

    def add(self, record: AnyRecord, t_ns: int) -> Iterator[RawEvents]:
        match record:
            case Gauges():
                yield from _gauges(record)
            case Census():
                yield from self._holders(record)
            case ClockSpeeds() if record.sm_mhz != self._sm_mhz.get(record.gpu):
                self._sm_mhz[record.gpu], fields = record.sm_mhz, {"name": "SM clock", "value": record.sm_mhz}
                yield RawEvents("sm_clock", record.gpu, SM_CLOCK, *instants([record.t_ns]), fields)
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
