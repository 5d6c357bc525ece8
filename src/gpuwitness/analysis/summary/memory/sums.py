"""Adds up Unified Memory figures: of processes, of address ranges and of several files."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import get_args

import numpy as np
from msgspec.structs import astuple, replace

from gpuwitness.analysis.measure.unified_memory import by_kernel
from gpuwitness.analysis.measure.unified_memory.by_address import BLOCK, PAGE, Blocks
from gpuwitness.analysis.measure.unified_memory.by_time import SERIES, Course
from gpuwitness.analysis.summary.memory.findings import findings
from gpuwitness.evidence.memory import MEMORY_KINDS
from gpuwitness.report.memory import (
    CauseName,
    DirectionName,
    GpuFaults,
    HotRange,
    Interval,
    Migrated,
    NotCollected,
    Reuse,
    UnifiedMemory,
)
from gpuwitness.units import SECOND

DIRECTIONS: tuple[DirectionName, ...] = get_args(DirectionName)
CAUSES: tuple[CauseName, ...] = get_args(CauseName)
"""Both in the order of the evidence's numbers."""


def migrated(
    direction: DirectionName, cause: CauseName, size: int, count: int | None, duration_ns: int | None
) -> Migrated:
    speed = size * SECOND / duration_ns if duration_ns and duration_ns > 0 else None
    return Migrated(direction, cause, size, count, duration_ns, speed)


def add_counts(counts: Iterable[int | None]) -> int | None:
    """With a part unknown, a sum is a lower bound, and a sum of zero is unknown."""
    counts = list(counts)
    total = sum(count or 0 for count in counts)
    return None if None in counts and not total else total


def add_gpu_faults(parts: Iterable[GpuFaults | None]) -> GpuFaults | None:
    parts = list(parts)
    if (total := add_counts(part.total if part else None for part in parts)) is None:
        return None
    typed = [part for part in parts if part and part.read is not None]
    if parts and not typed:
        return GpuFaults(total)
    read, write, atomic, prefetch = (sum(astuple(part)[n] for part in typed) for n in range(1, 5))
    return GpuFaults(total, read, write, atomic, prefetch, total - read - write - atomic - prefetch)


def add_migrations(rows: Iterable[Migrated]) -> list[Migrated]:
    groups: dict[tuple[DirectionName, CauseName], list[Migrated]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: (DIRECTIONS.index(row.direction), CAUSES.index(row.cause))):
        groups[row.direction, row.cause].append(row)
    return [
        migrated(
            *kind,
            sum(row.bytes for row in group),
            _add_if_all_known([row.count for row in group]),
            _add_if_all_known([row.duration_ns for row in group]),
        )
        for kind, group in groups.items()
    ]


def add_reuse(parts: Iterable[Reuse]) -> Reuse:
    sums = map(sum, zip(*map(astuple, parts), strict=True))
    return Reuse(**dict(zip(Reuse.__struct_fields__, sums, strict=False)))


def _add_if_all_known(values: list[int | None]) -> int | None:
    return None if None in values else sum(value or 0 for value in values)


MOST_RANGES = 10
_ALIKE = 1.5
"""Neighbouring blocks are one range while neither is this many times as busy as the other."""


def ranges_of(pid: int, blocks: Blocks) -> Iterator[HotRange]:
    numbers, cpu_faults, gpu_faults, moved = blocks.activity()
    if not len(numbers):
        return
    heat = moved + PAGE * (cpu_faults + gpu_faults)
    unlike = np.maximum(heat[1:], heat[:-1]) > _ALIKE * np.minimum(heat[1:], heat[:-1])
    firsts = np.flatnonzero(np.append(True, (np.diff(numbers) > 1) | unlike))
    lengths = np.diff(firsts, append=len(numbers))
    for index in np.argsort(-np.add.reduceat(heat, firsts) / lengths, kind="stable")[:MOST_RANGES]:
        span = slice(firsts[index], firsts[index] + lengths[index])
        yield HotRange(
            pid=pid,
            address=hex(int(numbers[span.start]) * BLOCK % (1 << 64)),
            size_bytes=int(lengths[index]) * BLOCK,
            cpu_faults=int(cpu_faults[span].sum()),
            gpu_faults=int(gpu_faults[span].sum()),
            moved_bytes=int(moved[span].sum()),
        )


def hottest(ranges: Iterable[HotRange]) -> list[HotRange]:
    """By traffic for their size. A fault weighs as much as moving a page."""

    def heat(each: HotRange) -> float:
        faults = (each.cpu_faults or 0) + (each.gpu_faults or 0)
        return ((each.moved_bytes or 0) + PAGE * faults) / each.size_bytes

    return sorted(ranges, key=heat, reverse=True)[:MOST_RANGES]


_SILENT = UnifiedMemory(
    cpu_faults=None,
    gpu_faults=None,
    migrations=[],
    migrations_collected=False,
    not_collected=[
        NotCollected(
            kind,
            None,
            "one of the files says nothing of Unified Memory",
            "Record each part with `gpuwitness run --faults`.",
        )
        for kind in MEMORY_KINDS
    ],
)


def merge_summaries(summaries: Iterable[UnifiedMemory | None]) -> UnifiedMemory | None:
    """A count that only some files have becomes a lower bound. The findings are made anew from the sums."""
    given = list(summaries)
    if not any(given) or len(given) == 1:
        return given[0] if given else None
    parts = [part or _SILENT for part in given]
    migrations = add_migrations(row for part in parts for row in part.migrations)
    known = {(p.cpu_faults is None, p.gpu_faults is None, p.migrations_collected) for p in parts}
    reuse = [part.reuse for part in parts if part.reuse]
    launched = [part.kernels for part in parts if part.kernels is not None]
    memory = UnifiedMemory(
        cpu_faults=add_counts(part.cpu_faults for part in parts),
        gpu_faults=add_gpu_faults(part.gpu_faults for part in parts),
        migrations=migrations,
        migrations_collected=bool(migrations) or all(part.migrations_collected for part in parts),
        exact=len(known) == 1 and all(part.exact for part in parts),
        not_collected=list(dict.fromkeys(each for part in parts for each in part.not_collected)),
        gaps=list(dict.fromkeys(gap for part in parts for gap in part.gaps)),
        processes=[process for part in parts for process in part.processes],
        hottest_ranges=hottest(each for part in parts for each in part.hottest_ranges),
        reuse=add_reuse(reuse) if reuse else None,
        course=_course([step for part in parts for step in part.course]),
        kernels=by_kernel.busiest(each for part in launched for each in part) if launched else None,
    )
    memory.findings = findings(memory)
    return memory


def _course(steps: list[Interval]) -> list[Interval]:
    """Each step goes to the new one that holds its middle."""
    course, unknown = Course(), dict[str, None]()
    middles = np.array([(step.start_ns + step.end_ns) // 2 for step in steps], np.int64)
    for series in SERIES:
        amounts = [getattr(step, series) for step in steps]
        course.add(series, middles, np.array([amount or 0 for amount in amounts], np.int64))
        if add_counts(amounts) is None:
            unknown[series] = None
    return [replace(step, **unknown) for step in course.intervals(lambda t_ns: t_ns)]
