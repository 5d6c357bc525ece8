"""A snapshot as rows of text, for `top --once` and for the app."""

import math
import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from gpuwitness.report.labels import name_text, pid_text
from gpuwitness.report.snapshot import GpuLoad, ProcessLoad, Snapshot, identity
from gpuwitness.units import SECOND, format_bytes
from gpuwitness.views.terminal import printable, shorten, table
from gpuwitness.views.text import UNKNOWN

SWITCHING = "switching"
_WIDE_POINTS = 2
"""Bounds that are further apart than this are shown."""


@dataclass(frozen=True)
class Row:
    """A process, or time that belongs to none that we can name."""

    gpu: GpuLoad
    key: tuple[str, Hashable]
    command: str
    load_percent: float | None
    process: ProcessLoad | None = None
    absence: str | None = None
    """A word in place of its load, if it is no longer in the snapshot."""


class Column(NamedTuple):
    """One column of the table."""

    title: str
    text: Callable[[Row], str]
    number: Callable[[Row], float | None] | None = None
    """What a column of numbers sorts by."""


def rows_of(gpu: GpuLoad) -> Iterator[Row]:
    for process in gpu.processes:
        yield Row(gpu, (gpu.uuid, identity(process)), _command(process), process.load_percent, process)
    if gpu.switching_percent:
        yield Row(gpu, (gpu.uuid, SWITCHING), "(switching overhead)", gpu.switching_percent)


def columns_for(rows: Sequence[Row], gpus: int) -> list[Column]:
    """Those that have something to say."""
    has_workloads = any(map(WORKLOAD.text, rows))
    return [c for c in COLUMNS if (c is not GPU or gpus > 1) and (c is not WORKLOAD or has_workloads)]


def gpu_cells(gpu: GpuLoad) -> list[str]:
    sizes = gpu.memory_used_bytes, gpu.memory_total_bytes
    used, total = (_number(size and size / 2**30, ".1f") for size in sizes)
    return [
        f"GPU {_number(gpu.index, 'd')}",
        printable((gpu.name or gpu.uuid).removeprefix("NVIDIA ")),
        f"{_number(gpu.load_percent, '.0f')}%",
        f"{used}/{total} GiB",
        f"{_number(gpu.power_watts, '.0f')}/{_number(gpu.power_limit_watts, '.0f')} W",
        f"{_number(gpu.temperature_celsius, '.0f')} C",
        "no evidence" if gpu.evidence == "none" else gpu.evidence + (", gaps" if gpu.gaps else ""),
    ]


def heading(snapshot: Snapshot) -> str:
    when = datetime.fromtimestamp(snapshot.end_ns // SECOND)
    length_s = (snapshot.end_ns - snapshot.start_ns) / SECOND
    return f"{printable(snapshot.hostname or '')}  {when}  over {length_s:.1f} s".lstrip()


def render(snapshot: Snapshot, width: int | None = None) -> str:
    lines = [heading(snapshot), *table([gpu_cells(gpu) for gpu in snapshot.gpus], right={2, 3, 4, 5}), ""]
    rows = [r for gpu in snapshot.gpus for r in sorted(rows_of(gpu), key=lambda r: -(r.load_percent or 0))]
    if rows:
        columns = columns_for(rows, len(snapshot.gpus))
        cells = [[c.title for c in columns], *([c.text(row) or "-" for c in columns] for row in rows)]
        body = table(cells, right={n for n, column in enumerate(columns) if column.number})
        lines += [shorten(line, width) if width else line for line in body]
    else:
        lines.append("No process was seen.")
    lines += [printable(f"* {each.message} {each.remedy}") for each in (*snapshot.reasons, *snapshot.notes)]
    return "\n".join(lines)


def _command(process: ProcessLoad) -> str:
    if process.command:
        program, *arguments = process.command
        # A process that has set its own title has all of it in the first word.
        return printable(" ".join([program if " " in program else os.path.basename(program), *arguments]))
    return printable(name_text(process))


def _workload(process: ProcessLoad) -> str:
    if job_id := process.slurm_job_id or process.pbs_job_id:
        return f"job {job_id}"
    return f"pod {process.pod_uid[:8]}" if process.pod_uid else (process.container_id or "")[:12]


def _load(row: Row) -> str:
    if row.absence:
        return row.absence
    return "<0.1" if 0 < (row.load_percent or 0) < 0.05 else _number(row.load_percent, ".1f")


def _range(process: ProcessLoad) -> str:
    low, high = process.load_low_percent, process.load_high_percent
    if low is None or high is None or (high - low <= _WIDE_POINTS and process.load_percent is not None):
        return ""
    return f"{math.floor(low)}-{math.ceil(high)}"


def _seconds(process: ProcessLoad) -> str:
    seconds = process.total_busy_ns and process.total_busy_ns / SECOND
    return _number(seconds, ".2f" if (seconds or 0) < 100 else ".0f")


def _memory(process: ProcessLoad) -> str:
    if process.holds_context is False:
        return ""
    return UNKNOWN if process.memory_bytes is None else format_bytes(process.memory_bytes)


def _switches(process: ProcessLoad) -> str:
    rate = process.switches_per_second
    return _number(rate, ".1f" if 0 < (rate or 0) < 0.95 else ".0f")


def _number(value: float | None, spec: str) -> str:
    return UNKNOWN if value is None else format(value, spec)


def _of_process(
    title: str, text: Callable[[ProcessLoad], str], field: str | None = None, momentary: bool = False
) -> Column:
    """A `momentary` figure is not shown for a process that has left."""

    def has_it(row: Row) -> bool:
        return not (momentary and row.absence)

    return Column(
        title,
        lambda row: text(row.process) if row.process and has_it(row) else "",
        (lambda row: getattr(row.process, field, None) if has_it(row) else None) if field else None,
    )


GPU = Column("GPU", lambda row: _number(row.gpu.index, "d"), lambda row: row.gpu.index)
PID = _of_process("PID", lambda process: pid_text(process) or "", "pid")
USER = _of_process("USER", lambda process: shorten(printable(process.user or UNKNOWN), 10))
WORKLOAD = _of_process("IN", _workload)
LOAD = Column("LOAD%", _load, lambda row: row.load_percent)
RANGE = _of_process("RANGE", _range, "load_high_percent", momentary=True)
SECONDS = _of_process("GPU-S", _seconds, "total_busy_ns")
MEMORY = _of_process("MEMORY", _memory, "memory_bytes", momentary=True)
SWITCHES = _of_process("SW/S", _switches, "switches_per_second", momentary=True)
COMMAND = Column("COMMAND", lambda row: row.command)
COLUMNS = (GPU, PID, USER, WORKLOAD, LOAD, RANGE, SECONDS, MEMORY, SWITCHES, COMMAND)
