"""Adds up the evidence of Unified Memory as it arrives."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuwitness.analysis.measure.totals import Totals
from gpuwitness.analysis.measure.unified_memory.by_address import Allowance, Blocks, Moves
from gpuwitness.analysis.measure.unified_memory.by_kernel import Kernels
from gpuwitness.analysis.measure.unified_memory.by_time import SERIES, Course
from gpuwitness.evidence import memory
from gpuwitness.evidence.activity import Activities
from gpuwitness.evidence.stream import AnyRecord
from gpuwitness.intervals import Ints


@dataclass
class GpuAccount:
    """One process's faults and migrations on one GPU."""

    faults: Ints = field(default_factory=lambda: np.zeros(len(memory.Access), np.int64))
    moves: Ints = field(
        default_factory=lambda: np.zeros((3, len(memory.Direction), len(memory.Cause)), np.int64)
    )
    """Bytes, count and duration, each by direction and cause."""


@dataclass
class Account:
    """One process."""

    blocks: Blocks
    name: str | None = None
    seen: set[memory.MemoryKind] = field(default_factory=set)
    cpu_faults: int = 0
    gpus: dict[str | None, GpuAccount] = field(default_factory=lambda: defaultdict(GpuAccount))
    counted: Counter[str] = field(default_factory=Counter)
    """By the driver's counters, under the names of `SERIES`."""


class MemoryTotals:
    """The faults and migrations of every process in a period."""

    def __init__(self, period: Totals) -> None:
        self.sources: set[str] = set()
        self.accounts: dict[int, Account] = {}
        self.coverage: list[memory.MemoryCoverage] = []
        self.refusals: list[memory.MemoryUnavailable] = []
        self.gaps: list[memory.MemoryGap] = []
        self.course, self.counted_course = Course(), Course()
        self.kernels = Kernels()
        self._period, self._allowance = period, Allowance()

    def add(self, record: AnyRecord, source: str) -> None:
        if isinstance(record, Activities):
            self.kernels.add_activities(record)
        elif isinstance(record, memory.MemoryRecord):
            self.sources.add(source)
            self._add(record)

    def _add(self, record: memory.MemoryRecord) -> None:
        match record:
            case memory.CpuFaults():
                self._add_cpu_faults(record, self._account(record.pid, "cpu_faults"))
            case memory.GpuFaults():
                self._add_gpu_faults(record, self._account(record.pid, "gpu_faults"))
            case memory.Migrations():
                self._add_migrations(record, self._account(record.pid, "migrations"))
            case memory.MemoryCounters():
                self._add_counters(record, self._account(record.pid))
            case memory.MemoryCoverage():
                self.coverage.append(record)
                if record.pid is not None:
                    account = self._account(record.pid, *record.kinds)
                    account.name = record.name or account.name
            case memory.MemoryUnavailable():
                self.refusals.append(record)
            case memory.MemoryGap():
                self.gaps.append(record)

    def _account(self, pid: int, *seen: memory.MemoryKind) -> Account:
        if pid not in self.accounts:
            self.accounts[pid] = Account(Blocks(self._allowance))
        self.accounts[pid].seen.update(seen)
        return self.accounts[pid]

    def _add_cpu_faults(self, batch: memory.CpuFaults, account: Account) -> None:
        t_ns, addresses = self._in_period(_wide(batch.times_ns), _wide(batch.addresses))
        counts = np.ones_like(t_ns)
        account.cpu_faults += len(t_ns)
        account.blocks.add_faults("cpu_faults", addresses, counts)
        self.course.add("cpu_faults", t_ns, counts)

    def _add_gpu_faults(self, batch: memory.GpuFaults, account: Account) -> None:
        t_ns, addresses, counts, accesses = self._in_period(
            _wide(batch.times_ns),
            _wide(batch.addresses),
            np.frombuffer(batch.counts, np.uint32),
            _members(batch.accesses, len(memory.Access)),
        )
        np.add.at(account.gpus[batch.gpu].faults, accesses, counts)
        account.blocks.add_faults("gpu_faults", addresses, counts)
        self.course.add("gpu_faults", t_ns, counts)
        self.kernels.add_faults(batch.pid, batch.gpu, t_ns, counts)

    def _add_migrations(self, batch: memory.Migrations, account: Account) -> None:
        *columns, durations = self._in_period(
            *map(_wide, (batch.starts_ns, batch.addresses, batch.sizes_bytes)),
            _members(batch.directions, len(memory.Direction)),
            _members(batch.causes, len(memory.Cause)),
            _wide(batch.durations_ns),
        )
        moves = Moves(*columns)
        kinds = moves.direction * len(memory.Cause) + moves.cause
        amounts = moves.size, np.ones_like(durations), durations
        for sums, column in zip(account.gpus[batch.gpu].moves, amounts, strict=True):
            np.add.at(sums.reshape(-1), kinds, column)
        account.blocks.add_moves(moves)
        to_host = moves.direction == memory.Direction.DtoH
        self.course.add("to_gpu_bytes", moves.t_ns[~to_host], moves.size[~to_host])
        self.course.add("to_host_bytes", moves.t_ns[to_host], moves.size[to_host])

    def _add_counters(self, counters: memory.MemoryCounters, account: Account) -> None:
        if self._period.from_ns <= counters.t_ns < self._period.to_ns:
            for series in SERIES:
                account.counted[series] += (amount := getattr(counters, series))
                self.counted_course.add(series, np.array([counters.t_ns]), np.array([amount]))

    def _in_period(self, t_ns: Ints, *columns: NDArray[Any]) -> list[Ints]:
        inside = (t_ns >= self._period.from_ns) & (t_ns < self._period.to_ns)
        return [column[inside].astype(np.int64, copy=False) for column in (t_ns, *columns)]


def _wide(column: bytes) -> Ints:
    return np.frombuffer(column, np.int64)


def _members(column: bytes, known: int) -> NDArray[np.uint8]:
    """A number that we do not know becomes 0, which means unknown."""
    numbers = np.frombuffer(column, np.uint8)
    return numbers * (numbers < known)
