"""The Unified Memory summary as text."""

from collections.abc import Collection, Iterator, Sequence

import click

from gpuwitness.evidence.memory import MemoryKind
from gpuwitness.report.memory import (
    Finding,
    GpuFaults,
    Interval,
    Migrated,
    ProcessPaging,
    Reuse,
    UnifiedMemory,
    bytes_moved,
)
from gpuwitness.units import SECOND, format_bytes, format_duration, plural
from gpuwitness.views.terminal import printable, shorten, table, wrap

_ACCESSES = {
    "read": "a kernel loaded from a page that the GPU did not have",
    "write": "it stored to a page that the GPU did not have, or could only read",
    "atomic": "the same, in an atomic operation",
    "prefetch": "a prefetch instruction or the hardware asked ahead, and nothing waited",
    "unknown": "counted, but the type was not recorded",
}
_DIRECTIONS = {"HtoD": "host to GPU", "DtoH": "GPU to host", "DtoD": "GPU to GPU"}
_CAUSES = {"user_prefetch": "the program's prefetch", "speculative_prefetch": "the driver's prefetch"}
_KINDS = {"gpu_faults": "GPU faults", "cpu_faults": "CPU faults", "migrations": "migrations"}
_SERIES = {
    "gpu_faults": "GPU faults",
    "cpu_faults": "CPU faults",
    "to_gpu_bytes": "to the GPU",
    "to_host_bytes": "to the host",
}
_LEVELS = " .:-=+*#"
_MOST_ROWS, _MOST_PROCESSES = 5, 16


def blocks(memory: UnifiedMemory | None, origin_ns: int, width: int) -> list[list[str]]:
    """Paragraphs for `text.render`. Times are shown from `origin_ns`."""
    if memory is None:
        return []
    return [
        [click.style("Unified Memory", bold=True), *_totals(memory), *_not_collected(memory, width)],
        [line for finding in (*memory.gaps, *memory.findings) for line in _finding(finding, width)],
        list(_processes(memory.processes)),
        list(_ranges(memory)),
        list(_course(memory.course, origin_ns)),
        list(_kernels(memory, width)),
    ]


def _totals(memory: UnifiedMemory) -> Iterator[str]:
    def figure(amount: int | None, text: str) -> str:
        if not amount:
            return "not collected" if amount is None else "none occurred"
        return text if memory.exact else f"at least {text}"

    gpu_faults = memory.gpu_faults.total if memory.gpu_faults else None
    moved = bytes_moved(memory.migrations) if memory.migrations_collected else None
    yield f"  GPU faults: {figure(gpu_faults, _count(gpu_faults))}"
    if memory.gpu_faults and gpu_faults:
        yield from _accesses(memory.gpu_faults)
    yield f"  CPU faults: {figure(memory.cpu_faults, _count(memory.cpu_faults))}"
    yield f"  Migrations: {figure(moved, _size(moved))}"
    if memory.migrations:
        header = ["direction", "cause", "size", "count", "throughput"]
        yield from _table(header, [_migrated(row) for row in memory.migrations], {2, 3, 4})
    if memory.reuse and memory.reuse.distinct_bytes:
        yield from _reuse(memory.reuse)


def _accesses(faults: GpuFaults) -> Iterator[str]:
    if faults.read is None:
        yield "    Only counted. Types, causes and addresses need events, which --faults=count omits."
        return
    rows = [[name, _count(getattr(faults, name)), meaning] for name, meaning in _ACCESSES.items()]
    yield from (f"    {line}" for line in table(rows if faults.unknown else rows[:-1], {1}))


def _migrated(row: Migrated) -> list[str]:
    cause = _CAUSES.get(row.cause, row.cause.replace("_", " "))
    speed = "?" if row.bytes_per_second is None else f"{format_bytes(row.bytes_per_second)}/s"
    return [_DIRECTIONS[row.direction], cause, _size(row.bytes), _count(row.count), speed]


def _reuse(reuse: Reuse) -> Iterator[str]:
    yield (
        f"  Of {_size(reuse.distinct_bytes)} that moved, {_size(reuse.round_trip_bytes)} went both ways. "
        f"Moved the same way more than once: {_size(reuse.moved_again_bytes)}."
    )
    if reuse.unplaced_bytes:
        yield f"  That leaves out {_size(reuse.unplaced_bytes)} of traffic whose addresses were not kept."


def _not_collected(memory: UnifiedMemory, width: int) -> Iterator[str]:
    return (line for finding in not_collected(memory) for line in _finding(finding, width))


def not_collected(memory: UnifiedMemory) -> Iterator[Finding]:
    groups: dict[tuple[str, str], tuple[dict[MemoryKind, None], dict[int | None, None]]] = {}
    for each in memory.not_collected:
        kinds, pids = groups.setdefault((each.cause, each.remedy), ({}, {}))
        kinds[each.kind] = pids[each.pid] = None
    for (cause, remedy), (kinds, pids) in groups.items():
        what = "" if len(kinds) == len(_KINDS) else f" ({', '.join(_KINDS[kind] for kind in kinds)})"
        whose = "" if None in pids else f" for pid {shorten(', '.join(map(str, pids)), 60)}"
        message = f"Not collected{whose}{what}: {cause.rstrip('.')}."
        yield Finding("not_collected", message, remedy)


def _finding(finding: Finding, width: int) -> Iterator[str]:
    yield from wrap(f"{finding.message} [{finding.code}]", "  * ", width)
    yield from (click.style(line, dim=True) for line in wrap(finding.remedy, "    ", width))


def _processes(processes: list[ProcessPaging]) -> Iterator[str]:
    def figures(faults: GpuFaults | None, moved: list[Migrated] | None) -> list[str]:
        to_host = None if moved is None else bytes_moved(moved, "DtoH")
        to_gpu = None if moved is None else bytes_moved(moved) - bytes_moved(moved, "DtoH")
        return [_count(faults.total if faults else None), _size(to_gpu), _size(to_host)]

    rows = []
    for each in processes[:_MOST_PROCESSES]:
        gpus = [shorten(printable(gpu.uuid or "?"), 13) for gpu in each.gpus]
        where = gpus[0] if len(gpus) == 1 else "all"
        own = [_count(each.cpu_faults), *figures(each.gpu_faults, each.migrations)]
        rows.append([str(each.pid), where, *own, shorten(printable(each.name or ""), 32)])
        for name, gpu in zip(gpus, each.gpus, strict=True) if len(gpus) > 1 else ():
            rows.append(["", name, "", *figures(gpu.gpu_faults, gpu.migrations), ""])
    if rows:
        yield "  By process"
        header = ["pid", "GPU", "CPU faults", "GPU faults", "to the GPU", "to the host", "process"]
        yield from _table(header, rows, {0, 2, 3, 4, 5})
    if (more := len(processes) - _MOST_PROCESSES) > 0:
        yield f"    and {plural(more, 'more process')}, which --json lists"


def _ranges(memory: UnifiedMemory) -> Iterator[str]:
    ranges = memory.hottest_ranges[:_MOST_ROWS]
    places = ([str(each.pid), each.address, _size(each.size_bytes)] for each in ranges)
    figures = ([_count(each.cpu_faults), _count(each.gpu_faults), _size(each.moved_bytes)] for each in ranges)
    rows = [place + rest for place, rest in zip(places, figures, strict=True)]
    if rows:
        yield "  Hottest address ranges"
        yield from _table(["pid", "from", "size", "CPU faults", "GPU faults", "moved"], rows, {0, 2, 3, 4, 5})


def _course(course: list[Interval], origin_ns: int) -> Iterator[str]:
    if len(course) < 2:
        return
    start, end = ((t_ns - origin_ns) / SECOND for t_ns in (course[0].start_ns, course[-1].end_ns))
    step = format_duration(course[0].end_ns - course[0].start_ns)
    yield f"  From {start:.3f} to {end:.3f} s, in steps of {step}"
    for series, title in _SERIES.items():
        amounts = [max(getattr(interval, series) or 0, 0) for interval in course]
        if peak := max(amounts):
            line = "".join(_LEVELS[-(-amount * (len(_LEVELS) - 1) // peak)] for amount in amounts)
            yield f"    {title:<11} |{line}| peak {_size(peak) if 'bytes' in series else _count(peak)}"


def _kernels(memory: UnifiedMemory, width: int) -> Iterator[str]:
    rows = [
        [
            *(_count(each.gpu_faults), _count(each.launches), format_duration(each.duration_ns)),
            shorten(printable(each.name), max(width - 38, 20)),
        ]
        for each in (memory.kernels or [])[:_MOST_ROWS]
    ]
    if rows:
        yield "  Kernels during which the GPU faults fell"
        yield from _table(["faults", "launches", "duration", "kernel"], rows, {0, 1, 2})


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], right: Collection[int]) -> Iterator[str]:
    first, *lines = table([header, *rows], right)
    yield click.style(f"    {first}", dim=True)
    yield from (f"    {line}" for line in lines)


def _count(count: int | None) -> str:
    return "?" if count is None else f"{count:,}"


def _size(size: int | None) -> str:
    return "?" if size is None else format_bytes(size)
