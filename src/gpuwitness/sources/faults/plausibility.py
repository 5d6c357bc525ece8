"""Whether a tracker's entries are what we take them for. No call tells us their layout."""

import numpy as np

from gpuwitness.evidence.memory import CpuFaults, Direction, GpuFaults, MemoryRecord, Migrations
from gpuwitness.sources.faults import events, uvm
from gpuwitness.units import MS, SECOND

_PAGE = 4096
_SLACK = uvm.Counts(cpu_faults=64, gpu_faults=64, to_gpu_bytes=2 << 20, to_host_bytes=2 << 20)
"""The driver counts an event and queues it at different moments."""
_NAMES = "CPU faults", "GPU faults", "bytes to a GPU", "bytes to the host"


def flaw(entries: bytes, from_ns: int, to_ns: int) -> str | None:
    """What cannot be true of entries that the driver made between these two times on its clock."""
    cpu_faults, gpu_faults, moves = events.tables(entries)
    times_ns = np.concatenate([rows["t_ns"] for rows in (cpu_faults, gpu_faults, moves)])
    processors = np.concatenate([gpu_faults["gpu"], moves["from"], moves["to"]])
    on_gpu_ns, on_cpu_ns = moves["gpu_end_ns"] - moves["gpu_start_ns"], moves["end_ns"] - moves["t_ns"]
    flaws = {
        "is of a kind that we did not ask for": len(times_ns) * uvm.ENTRY_BYTES != len(entries),
        "has a time outside the run": (times_ns < from_ns - SECOND) | (times_ns > to_ns + SECOND),
        "names no GPU": (processors >= uvm.PROCESSOR_SLOTS).any() or not gpu_faults["gpu"].all(),
        "moves no whole pages": (moves["size"] == 0) | ((moves["size"] | moves["address"]) % _PAGE != 0),
        "has a transfer's times wrong": np.abs(on_gpu_ns) > on_cpu_ns + 100 * MS,
    }
    return next((f"an entry {what}" for what, found in flaws.items() if np.any(found)), None)


def add(seen: uvm.Counts, record: MemoryRecord) -> uvm.Counts:
    """Counts events as the driver's counters do."""
    match record:
        case CpuFaults():
            return seen._replace(cpu_faults=seen.cpu_faults + len(record.times_ns) // 8)
        case GpuFaults():
            return seen._replace(gpu_faults=seen.gpu_faults + len(record.accesses))
        case Migrations():
            sizes, ways = np.frombuffer(record.sizes_bytes, "u8"), np.frombuffer(record.directions, "u1")
            return seen._replace(
                to_gpu_bytes=seen.to_gpu_bytes + int(sizes[ways == Direction.HtoD].sum()),
                to_host_bytes=seen.to_host_bytes + int(sizes[ways == Direction.DtoH].sum()),
            )
    return seen


def excess(more: uvm.Counts, less: uvm.Counts) -> str | None:
    """The first figure of which `more` has over a quarter more. A wrong layout is off by far more."""
    for name, high, low, slack in zip(_NAMES, more, less, _SLACK, strict=True):
        if high > 1.25 * low + slack:
            return f"{high:,} against {low:,} {name}"
    return None
