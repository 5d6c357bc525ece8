"""From the totals to the report."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.unified_memory.totals import Account, GpuAccount, MemoryTotals
from gpuwitness.analysis.summary.memory import sums
from gpuwitness.analysis.summary.memory.collection import Collection
from gpuwitness.analysis.summary.memory.findings import findings
from gpuwitness.evidence.memory import MEMORY_KINDS, MemoryKind
from gpuwitness.report import GpuReport
from gpuwitness.report.memory import (
    Finding,
    GpuFaults,
    GpuPaging,
    HotRange,
    Interval,
    Migrated,
    ProcessPaging,
    UnifiedMemory,
    bytes_moved,
)

_Row = TypeVar("_Row", HotRange, Interval)
_FIGURES: dict[MemoryKind, tuple[str, ...]] = {
    "cpu_faults": ("cpu_faults",),
    "gpu_faults": ("gpu_faults",),
    "migrations": ("moved_bytes", "to_gpu_bytes", "to_host_bytes"),
}
_ROUGH_KERNELS = Finding(
    "kernels_approximate",
    "There were too many kernels or GPU faults to match each one, so the list of kernels is approximate.",
    "Narrow the period, or record a shorter stretch of the job.",
)


def summarise(analysis: Analysis, gpus: Iterable[GpuReport] = ()) -> UnifiedMemory | None:
    """None if no source spoke of Unified Memory. `gpus` give names, and show whom no tracker reached."""
    totals = analysis.memory
    if not totals.sources:
        return None
    rows = [(row.pid, row) for gpu in gpus for row in gpu.processes if row.pid]
    job_pids = {pid for pid, row in rows if row.role == "job" and analysis.job}
    collection = Collection(totals, analysis.coverage_log, job_pids)
    names = {pid: row.name for pid, row in rows}
    processes = [_process(pid, names.get(pid), collection) for pid in collection.pids]
    memory = _totals(processes or [_process(None, None, collection)])
    memory.processes, memory.exact, memory.gaps = processes, collection.is_exact, collection.gaps()
    unknown = _unknown_kinds(memory)
    memory.not_collected = [each for k in MEMORY_KINDS for each in collection.missing(k, k in unknown)]
    course = totals.counted_course if collection.counters_only else totals.course
    memory.course = [_blank(step, unknown) for step in course.intervals(analysis.wall_clock.unix_ns)]
    if not collection.counters_only:
        _add_details(memory, totals)
    memory.findings = findings(memory)
    return memory


def _totals(processes: list[ProcessPaging]) -> UnifiedMemory:
    migrations = sums.add_migrations(row for each in processes for row in each.migrations or ())
    return UnifiedMemory(
        cpu_faults=sums.add_counts(each.cpu_faults for each in processes),
        gpu_faults=sums.add_gpu_faults(each.gpu_faults for each in processes),
        migrations=migrations,
        migrations_collected=bool(migrations) or all(each.migrations is not None for each in processes),
    )


def _add_details(memory: UnifiedMemory, totals: MemoryTotals) -> None:
    accounts, unknown = totals.accounts, _unknown_kinds(memory)
    hottest = sums.hottest(r for pid in accounts for r in sums.ranges_of(pid, accounts[pid].blocks))
    memory.hottest_ranges = [_blank(each, unknown) for each in hottest]
    if memory.migrations_collected:
        memory.reuse = sums.add_reuse(part for each in accounts.values() for part in each.blocks.reuse())
    if memory.gpu_faults:
        memory.kernels = totals.kernels.by_name()
    if memory.kernels is not None and not totals.kernels.is_exact:
        memory.gaps.append(_ROUGH_KERNELS)


def _process(pid: int | None, name: str | None, collection: Collection) -> ProcessPaging:
    """The counters have the last word: what they saw beyond the events is of unknown type or cause."""

    def is_known(kind: MemoryKind, seen: object) -> bool:
        return bool(seen) or (collection.has(kind, pid) and collection.is_whole(kind, pid))

    account = collection.account(pid)
    gpus = [_gpu(uuid, gpu, is_known("gpu_faults", gpu.faults.any())) for uuid, gpu in account.gpus.items()]
    cpu_faults = max(account.cpu_faults, account.counted["cpu_faults"])
    typed = _gpu_faults(GpuAccount(sum((gpu.faults for gpu in account.gpus.values()), GpuAccount().faults)))
    untyped = GpuFaults(max(account.counted["gpu_faults"] - typed.total, 0))
    is_typed = bool(typed.total) or not collection.counters_only
    gpu_faults = sums.add_gpu_faults([typed, untyped]) if is_typed else untyped
    migrations = [row for gpu in gpus for row in gpu.migrations]
    migrations = sums.add_migrations([*migrations, *_only_counted(account, migrations)])
    return ProcessPaging(
        pid=pid or 0,
        name=name or account.name,
        cpu_faults=cpu_faults if is_known("cpu_faults", cpu_faults) else None,
        gpu_faults=gpu_faults if is_known("gpu_faults", typed.total + untyped.total) else None,
        migrations=migrations if is_known("migrations", migrations) else None,
        gpus=sorted(gpus, key=lambda gpu: gpu.uuid or ""),
    )


def _gpu(uuid: str | None, account: GpuAccount, has_faults: bool) -> GpuPaging:
    migrations = [
        sums.migrated(
            sums.DIRECTIONS[direction], sums.CAUSES[cause], *account.moves[:, direction, cause].tolist()
        )
        for direction, cause in np.argwhere(account.moves[1])
    ]
    faults = _gpu_faults(account) if has_faults else None
    return GpuPaging(uuid=uuid, gpu_faults=faults, migrations=migrations)


def _gpu_faults(account: GpuAccount) -> GpuFaults:
    unknown, read, write, atomic, prefetch = account.faults.tolist()
    return GpuFaults(int(account.faults.sum()), read, write, atomic, prefetch, unknown)


def _only_counted(account: Account, seen: list[Migrated]) -> Iterator[Migrated]:
    for direction, series in zip(sums.DIRECTIONS, ("to_gpu_bytes", "to_host_bytes"), strict=False):
        if (size := account.counted[series] - bytes_moved(seen, direction)) > 0:
            yield Migrated(direction, "unknown", size)


def _unknown_kinds(memory: UnifiedMemory) -> list[MemoryKind]:
    known = memory.cpu_faults is not None, memory.gpu_faults is not None, memory.migrations_collected
    return [kind for kind, is_known in zip(MEMORY_KINDS, known, strict=True) if not is_known]


def _blank(row: _Row, unknown: list[MemoryKind]) -> _Row:
    return replace(row, **{name: None for kind in unknown for name in _FIGURES[kind] if hasattr(row, name)})
