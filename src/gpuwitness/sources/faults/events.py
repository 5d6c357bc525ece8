"""The driver's queue entries as evidence."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuwitness.evidence.memory import CpuFaults, Direction, GpuFaults, MemoryRecord, Migrations
from gpuwitness.sources.faults import uvm

_CPU = 0
_CPU_FAULT = {"address": ("<u8", 8), "t_ns": ("<i8", 16)}
_GPU_FAULT = _CPU_FAULT | {"access": ("u1", 2), "gpu": ("u1", 3)}
_MIGRATION = {
    "cause": ("u1", 1),
    "from": ("u1", 2),
    "to": ("u1", 3),
    "address": ("<u8", 8),
    "size": ("<u8", 16),
    "t_ns": ("<i8", 24),
    "end_ns": ("<i8", 32),
    "gpu_start_ns": ("<i8", 48),
    "gpu_end_ns": ("<i8", 56),
}


def decode(entries: bytes, pid: int, gpus: Mapping[int, str], offset_ns: int) -> Iterator[MemoryRecord]:
    """`offset_ns` takes the driver's clock, `CLOCK_MONOTONIC_RAW`, to ours."""
    cpu_faults, gpu_faults, moves = tables(entries)
    if len(cpu_faults):
        yield CpuFaults(pid, (cpu_faults["t_ns"] + offset_ns).tobytes(), cpu_faults["address"].tobytes())
    yield from _gpu_faults(gpu_faults, pid, gpus, offset_ns)
    yield from _migrations(moves, pid, gpus, offset_ns)


def tables(entries: bytes) -> list[NDArray[Any]]:
    """The CPU's faults, the GPUs' faults and the migrations."""
    kinds = {uvm.CPU_FAULT: _CPU_FAULT, uvm.GPU_FAULT: _GPU_FAULT, uvm.MIGRATION: _MIGRATION}
    return [_select(entries, kind, fields) for kind, fields in kinds.items()]


def _select(entries: bytes, kind: int, fields: dict[str, tuple[str, int]]) -> NDArray[Any]:
    formats, offsets = zip(*fields.values(), strict=True)
    layout = np.dtype(
        {"names": [*fields], "formats": formats, "offsets": offsets, "itemsize": uvm.ENTRY_BYTES}
    )
    kinds = np.frombuffer(entries, np.uint8)[:: uvm.ENTRY_BYTES]
    return np.frombuffer(entries, layout)[np.flatnonzero(kinds == kind)]


def _gpu_faults(
    faults: NDArray[Any], pid: int, gpus: Mapping[int, str], offset_ns: int
) -> Iterator[GpuFaults]:
    for number in np.flatnonzero(np.bincount(faults["gpu"])).tolist():
        rows = faults[faults["gpu"] == number]
        # The driver merges faults on one page and counts them as one, but sends an entry for each.
        rows = rows[np.append(True, (np.diff(rows["t_ns"]) != 0) | (np.diff(rows["address"]) != 0))]
        columns = rows["t_ns"] + offset_ns, rows["address"], np.ones(len(rows), np.uint32), rows["access"]
        yield GpuFaults(pid, gpus.get(number), *(column.tobytes() for column in columns))


def _migrations(
    moves: NDArray[Any], pid: int, gpus: Mapping[int, str], offset_ns: int
) -> Iterator[Migrations]:
    numbers = np.where(moves["to"] == _CPU, moves["from"], moves["to"])
    for number in np.flatnonzero(np.bincount(numbers)).tolist():
        if number == _CPU:  # between NUMA nodes
            continue
        rows = moves[numbers == number]
        ways = [rows["from"] == _CPU, rows["to"] == _CPU], [Direction.HtoD, Direction.DtoH]
        columns = (
            rows["t_ns"] + offset_ns,
            (rows["gpu_end_ns"] - rows["gpu_start_ns"]).clip(min=0),
            rows["address"],
            rows["size"],
            np.select(*ways, Direction.DtoD).astype(np.uint8),
            rows["cause"],
        )
        yield Migrations(pid, gpus.get(number), *(column.tobytes() for column in columns))
