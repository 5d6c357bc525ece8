"""What a monitor gives: the report for one interval with loads added, and the switches themselves.

Unknown is None. A load is the share of the GPU's interval that was spent at work.
"""

from collections.abc import Hashable
from typing import Literal

import msgspec

from gpuwitness.report import GpuReport, ProcessReport, Report


class ProcessLoad(ProcessReport, kw_only=True):
    """One process in one interval. The true load lies between the low and the high one."""

    load_percent: float | None
    load_low_percent: float | None
    load_high_percent: float | None
    switches_per_second: float | None
    total_busy_ns: int | None
    """Since the monitor started."""
    container_id: str | None
    pod_uid: str | None
    slurm_job_id: str | None
    pbs_job_id: str | None = None


class GpuLoad(GpuReport, kw_only=True):
    """One GPU in one interval, which begins and ends with one of this GPU's own load samples."""

    processes: list[ProcessLoad]  # type: ignore[assignment]
    start_ns: int
    end_ns: int
    load_percent: float | None
    switching_percent: float | None
    memory_used_bytes: int | None
    memory_total_bytes: int | None
    power_watts: float | None
    power_limit_watts: float | None
    temperature_celsius: float | None


class Snapshot(Report, kw_only=True):
    """One line of `top --json`. Each starts where the one before ended."""

    gpus: list[GpuLoad]  # type: ignore[assignment]
    start_ns: int
    end_ns: int


class Event(msgspec.Struct, frozen=True):
    """A context came on to the engine, or left it. From a `gap` on, switches may be missing."""

    kind: Literal["start", "end", "gap"]
    gpu: str
    t_ns: int
    """Unix time."""
    pid: int | None = None
    driver_pid: int | None = None
    name: str | None = None


def identity(row: ProcessReport) -> Hashable:
    """The same from one interval to the next, and different for a process that reuses a pid."""
    if row.pid is not None:
        return row.pid, row.start_ticks
    return row.unnamed_because if row.driver_pid is None else row.driver_pid
