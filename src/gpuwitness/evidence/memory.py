"""Page faults and migrations of managed (Unified) memory.

Events travel in batches of one process and one GPU, a packed column for each field. Batches may come in
any order, and so may the events in one. Some 65,536 events make a good batch. `pid` is the observer's number.

A count is known only where a `MemoryCoverage` says that it was collected, or where there are events.
"""

from array import array
from collections.abc import Iterable
from enum import IntEnum
from typing import Literal

from gpuwitness.evidence.record import Count, Record, Time

MemoryKind = Literal["cpu_faults", "gpu_faults", "migrations"]
MEMORY_KINDS: tuple[MemoryKind, ...] = ("cpu_faults", "gpu_faults", "migrations")


class Access(IntEnum):
    """What a GPU wanted with a page. The driver and Nsight Systems use the same numbers."""

    UNKNOWN = 0
    READ = 1
    WRITE = 2
    ATOMIC = 3
    PREFETCH = 4


class Cause(IntEnum):
    """Why memory moved. The driver and Nsight Systems use the same numbers."""

    UNKNOWN = 0
    USER_PREFETCH = 1
    PAGE_FAULT = 2
    SPECULATIVE_PREFETCH = 3
    EVICTION = 4
    ACCESS_COUNTERS = 5


class Direction(IntEnum):
    """Where a migration went, as it is stored."""

    HtoD = 0
    DtoH = 1
    DtoD = 2


def _column(code: str, values: Iterable[int]) -> bytes:
    return array(code, values).tobytes()


def _require_rows(what: str, rows: int, *columns: tuple[bytes, int]) -> None:
    if any(len(column) != rows * width for column, width in columns):
        raise ValueError(f"the columns of a batch of {what} differ in length")


class CpuFaults(Record, tag="cpu_faults", frozen=True):
    """The CPU touched managed pages that it had no mapping for. A row is one fault."""

    pid: int
    times_ns: bytes
    """i64."""
    addresses: bytes
    """u64."""

    def __post_init__(self) -> None:
        _require_rows("CPU faults", len(self.times_ns) // 8, (self.times_ns, 8), (self.addresses, 8))

    @classmethod
    def pack(cls, pid: int, times_ns: Iterable[int], addresses: Iterable[int]) -> "CpuFaults":
        return cls(pid, _column("q", times_ns), _column("Q", addresses))


class GpuFaults(Record, tag="gpu_faults", frozen=True):
    """A GPU touched managed pages that it had no mapping for. A row is a group of faults."""

    pid: int
    gpu: str | None
    times_ns: bytes
    """i64."""
    addresses: bytes
    """u64."""
    counts: bytes
    """u32, the faults in each group."""
    accesses: bytes
    """One `Access` a byte. A number that it lacks is read as unknown."""

    def __post_init__(self) -> None:
        columns = (self.times_ns, 8), (self.addresses, 8), (self.counts, 4)
        _require_rows("GPU faults", len(self.accesses), *columns)

    @classmethod
    def pack(
        cls,
        pid: int,
        gpu: str | None,
        times_ns: Iterable[int],
        addresses: Iterable[int],
        counts: Iterable[int],
        accesses: Iterable[int],
    ) -> "GpuFaults":
        columns = _column("q", times_ns), _column("Q", addresses), _column("I", counts)
        return cls(pid, gpu, *columns, _column("B", accesses))


class Migrations(Record, tag="migrations", frozen=True):
    """Managed memory moved. Between two GPUs, `gpu` is the one that received it, where that is known."""

    pid: int
    gpu: str | None
    starts_ns: bytes
    """i64."""
    durations_ns: bytes
    """i64."""
    addresses: bytes
    """u64. An address of 0 is unknown."""
    sizes_bytes: bytes
    """u64."""
    directions: bytes
    """One `Direction` a byte."""
    causes: bytes
    """One `Cause` a byte. A number that it lacks is read as unknown."""

    def __post_init__(self) -> None:
        wide = self.starts_ns, self.durations_ns, self.addresses, self.sizes_bytes
        _require_rows("migrations", len(self.causes), (self.directions, 1), *((c, 8) for c in wide))
        if self.directions.translate(None, bytes(Direction)):
            raise ValueError("a migration has no known direction")

    @classmethod
    def pack(
        cls,
        pid: int,
        gpu: str | None,
        starts_ns: Iterable[int],
        durations_ns: Iterable[int],
        addresses: Iterable[int],
        sizes_bytes: Iterable[int],
        directions: Iterable[int],
        causes: Iterable[int],
    ) -> "Migrations":
        times = _column("q", starts_ns), _column("q", durations_ns)
        extents = _column("Q", addresses), _column("Q", sizes_bytes)
        return cls(pid, gpu, *times, *extents, _column("B", directions), _column("B", causes))


class MemoryCounters(Record, tag="memory_counters", frozen=True):
    """What the driver's own totals for a process grew by since the record before. They miss no event."""

    pid: int
    t_ns: Time
    cpu_faults: Count = 0
    gpu_faults: Count = 0
    to_gpu_bytes: Count = 0
    to_host_bytes: Count = 0


class MemoryCoverage(Record, tag="memory_coverage", frozen=True):
    """These kinds were collected, so that no event means that none occurred."""

    kinds: tuple[MemoryKind, ...]
    pid: int | None = None
    """None stands for every process that no `MemoryUnavailable` names."""
    name: str | None = None
    """The process's name, where no `Process` record gives one."""
    counters_only: bool = False
    """There are totals, but no events."""


class MemoryUnavailable(Record, tag="memory_unavailable", frozen=True):
    """These kinds were not collected, or nothing says whether they were."""

    kinds: tuple[MemoryKind, ...]
    cause: str
    """A clause, such as "the capture did not ask for them"."""
    remedy: str
    """A sentence with the flag or the command that collects them."""
    pid: int | None = None
    """None stands for every process."""


class MemoryGap(Record, tag="memory_gap", frozen=True):
    """Something was collected, but not all of it.

    `implausible_events` and `implausible_counters` also withdraw the events that came before.
    """

    code: Literal[
        "attached_late",
        "lost_events",
        "tracker_failed",
        "implausible_events",
        "implausible_counters",
        "system_memory_unseen",
    ]
    pid: int | None = None
    events: Count | None = None
    """How many were lost, if anyone counted."""
    detail: str = ""


MemoryRecord = (
    CpuFaults | GpuFaults | Migrations | MemoryCounters | MemoryCoverage | MemoryUnavailable | MemoryGap
)
