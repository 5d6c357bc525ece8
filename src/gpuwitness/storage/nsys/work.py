"""Kernels, graph launches, copies and memsets."""

from collections.abc import Iterator

import numpy as np

from gpuwitness.evidence.activity import UNKNOWN_SIZE, Operation
from gpuwitness.evidence.stream import AnyRecord
from gpuwitness.intervals import Ints
from gpuwitness.storage import profile
from gpuwitness.storage.calls import Calls
from gpuwitness.storage.nsys.export import CALLS, PID, THREAD_PID, Export
from gpuwitness.storage.nsys.targets import Targets, owner_sql
from gpuwitness.storage.profile import DELAY, Chunk, groups

KERNELS, GRAPHS, COPIES, MEMSETS = (
    f"CUPTI_ACTIVITY_KIND_{kind}" for kind in ("KERNEL", "GRAPH_TRACE", "MEMCPY", "MEMSET")
)
IS_MIGRATION = "copyKind BETWEEN 11 AND 13"

_COPY_KINDS = {
    Operation.COPY_HTOD: "1, 3",  # a CUDA array is on the device
    Operation.COPY_DTOH: "2, 4",
    Operation.COPY_DTOD: "5, 6, 7, 8",
    Operation.COPY_HTOH: "9",
    Operation.COPY_PTOP: "10",
}
_ID_BITS = 32
_NO_NAME = -1
"""A name is the number of a string. Below this one are graphs, which have only a number of their own."""


def chunks(export: Export, targets: Targets) -> list[Chunk]:
    calls = _calls(export)

    def name_of(number: int) -> str:
        return f"graph {_NO_NAME - 1 - number}" if number < _NO_NAME else export.string(number)

    def convert(columns: Ints) -> Iterator[AnyRecord]:
        for owner, rows in groups(columns, profile.OWNER):
            pid, device = targets.owner(owner)
            yield from targets.introduce(pid, device)
            yield from profile.records(device.gpu.uuid, pid, rows, name_of)

    def with_delays(columns: Ints) -> Ints:
        columns[DELAY] = calls.delays_ns(columns[DELAY], columns[0])
        return columns

    def dimensions(table: str, of: str) -> str:
        """As `pack_dimensions` has them."""
        return "({} << 32) | ({} << 16) | {}".format(*(export.column(table, of + axis) for axis in "XYZ"))

    def read(table: str, operation: str, name: str = "NULL", where: str = "1") -> list[Chunk]:
        columns = ["start", "end - start", owner_sql(), operation, f"ifnull({name}, {_NO_NAME})"]
        size = f"ifnull({export.column(table, 'bytes')}, {UNKNOWN_SIZE})"
        columns += (
            export.column(table, "streamId"),
            size,
            dimensions(table, "grid"),
            dimensions(table, "block"),
            _call_id(PID, export.column(table, "correlationId")),
        )
        return [each.then(with_delays) for each in export.chunks(table, columns, convert, where=where)]

    cases = " ".join(f"WHEN copyKind IN ({kinds}) THEN {copy:d}" for copy, kinds in _COPY_KINDS.items())
    return [
        *read(KERNELS, f"{Operation.KERNEL:d}", export.column(KERNELS, "demangledName", "shortName")),
        *read(GRAPHS, f"{Operation.GRAPH:d}", f"{_NO_NAME - 1} - {export.column(GRAPHS, 'graphId')}"),
        *read(MEMSETS, f"{Operation.MEMSET:d}"),
        *read(COPIES, f"CASE {cases} ELSE {Operation.COPY:d} END", where=f"NOT ifnull({IS_MIGRATION}, 0)"),
    ]


def _calls(export: Export) -> Calls:
    calls = Calls()
    if {"end", "globalTid", "correlationId"} <= export.columns(CALLS):
        where = "correlationId > 0 AND globalTid > 0 AND end NOT NULL"
        for columns in export.batches(CALLS, [_call_id(THREAD_PID, "correlationId"), "end"], where):
            for _, (_, ids, ends_ns) in groups(np.vstack([columns[0] >> _ID_BITS, columns]), 0):
                calls.add(ids, ends_ns)  # each process's apart, for a narrow span of ids
    return calls


def _call_id(pid: str, correlation: str) -> str:
    """Each process counts its calls for itself."""
    return correlation if correlation == "NULL" else f"({pid} << {_ID_BITS} | {correlation})"
