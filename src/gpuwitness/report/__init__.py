"""The report: what every view shows and what `--json` prints. `docs/report.schema.json` is made from it.

Unknown is None. Durations are integer nanoseconds, and points in time are Unix nanoseconds.
"""

from typing import Literal

import msgspec

from gpuwitness.evidence.clock_speeds import ThrottleReason
from gpuwitness.evidence.job import Rules
from gpuwitness.report.activity import ActivityReport, JobTime
from gpuwitness.report.clock_speeds import ClockRange, XidError
from gpuwitness.report.memory import UnifiedMemory

Verdict = Literal["exclusive", "contended", "unqualified"]
Evidence = Literal["traced", "sampled", "none"]
Role = Literal["job", "other", "display", "allowed", "bystander", "system", "unknown"]


class Reason(msgspec.Struct, frozen=True):
    """Something that bears on the verdict: a stable code, what was seen, and what to do."""

    code: str
    message: str
    remedy: str


class Period(msgspec.Struct, frozen=True):
    """A stretch of Unix time."""

    start_ns: int
    end_ns: int


class Presence(Period, frozen=True):
    """From a process's first time on the engine to its last, and how long it held the engine in between."""

    held_ns: int | None
    stays: int | None
    busy_ns: int | None = None
    busy_low_ns: int | None = None
    busy_high_ns: int | None = None


class CoverageGap(Period, frozen=True):
    """A stretch in which something may have been missed."""

    code: str


class ProcessReport(msgspec.Struct, kw_only=True):
    """One process on one GPU. `pid` is the observer's number for it and `driver_pid` the trace's.

    `waited_ns` is for how long others held the engine while it had work launched, before the start or after.
    """

    pid: int | None
    driver_pid: int | None
    name: str | None
    role: Role
    held_ns: int | None
    busy_ns: int | None
    busy_low_ns: int | None
    busy_high_ns: int | None
    kernel_count: int | None = None
    kernel_ns: int | None = None
    stays: int | None = None
    ran: Period | None = None
    in_window: Presence | None = None
    peak_memory_bytes: int | None = None
    memory_bytes: int | None = None
    holds_context: bool | None = None
    start_ticks: int | None = None
    user: str | None = None
    command: list[str] | None = None
    cgroups: list[str] | None = None
    unnamed_because: str | None = None
    excused_by: str | None = None
    activity: ActivityReport | None = None
    place: str | None = None
    script: str | None = None
    rank: int | None = None
    waited_ns: int | None = None
    waited_low_ns: int | None = None
    waited_high_ns: int | None = None
    energy_joules: float | None = None


class JobUse(msgspec.Struct, kw_only=True):
    """All of the job's processes on one GPU together."""

    held_ns: int | None
    busy_ns: int | None
    busy_low_ns: int | None
    busy_high_ns: int | None
    peak_memory_bytes: int | None
    energy_joules: float | None = None
    time: JobTime | None = None


class GpuReport(msgspec.Struct, kw_only=True):
    """One GPU. Its verdict is null if the job's verdict does not cover it.

    The energy of the processes, the idle energy and the unallocated energy add up to `energy_joules`. A job
    that was alone has all of the counter from its start to its end, and then `energy_is_allocated` is false.
    """

    uuid: str
    name: str | None
    lost_records: int | None
    processes: list[ProcessReport]
    index: int | None = None
    driver: str | None = None
    verdict: Verdict | None = None
    evidence: Evidence = "none"
    window: Period | None = None
    job: JobUse | None = None
    busy_ns: int | None = None
    switching_ns: int | None = None
    display_peak_percent: float | None = None
    copy_bound_percent: float | None = None
    sm_clock_mhz: ClockRange | None = None
    memory_clock_mhz: ClockRange | None = None
    throttled_ns: int | None = None
    throttled_by: dict[ThrottleReason, int] | None = None
    throttled_sm_clock_mhz: ClockRange | None = None
    energy_joules: float | None = None
    idle_energy_joules: float | None = None
    unallocated_energy_joules: float | None = None
    energy_is_allocated: bool | None = None
    xid_errors: list[XidError] | None = None
    gaps: list[CoverageGap] = []
    engines_not_covered: list[str] = []
    file: str | None = None


class JobReport(msgspec.Struct, kw_only=True):
    """The supervised command. `status` is as a shell gives it, and null if its end was not seen."""

    command: list[str]
    start_ns: int
    end_ns: int | None
    status: int | None
    timed_out: bool
    rules: Rules


class OtherInRegion(msgspec.Struct, frozen=True):
    """Someone else, and how long it held the engine in a region."""

    pid: int | None
    driver_pid: int | None
    name: str | None
    held_ns: int


class Region(msgspec.Struct, frozen=True):
    """A named part of the job. `others_ns` is how long all `others` held the engine in it."""

    name: str
    start_ns: int
    end_ns: int
    verdict: Verdict
    others_ns: int | None
    others: tuple[OtherInRegion, ...]
    codes: tuple[str, ...]


class FileReport(msgspec.Struct, kw_only=True):
    """One of the files behind a report. They are listed unless there is only one capture."""

    path: str
    format: Literal["capture", "nsys", "kineto"]
    verdict: Verdict | None
    start_ns: int | None
    end_ns: int | None
    rank: int | None
    hostname: str | None
    job: JobReport | None


class Report(msgspec.Struct, kw_only=True):
    """Who used each GPU. The verdict is null if there was no job. Notes do not bear on it."""

    schema: Literal[1]
    verdict: Verdict | None
    evidence: Evidence
    reasons: list[Reason]
    gpus: list[GpuReport]
    unified_memory: UnifiedMemory | None
    notes: list[Reason] = []
    job: JobReport | None = None
    hostname: str | None = None
    start_ns: int | None = None
    end_ns: int | None = None
    files: list[FileReport] = []
    regions: list[Region] = []
    findings: list[Reason] = []
