"""The report as a few lines that read at a glance."""

import os
import shlex
from collections.abc import Iterator
from datetime import datetime, timezone

import click
from msgspec.structs import replace

from gpuwitness.report import (
    FileReport,
    GpuReport,
    JobReport,
    JobUse,
    Period,
    Presence,
    ProcessReport,
    Reason,
    Report,
)
from gpuwitness.report.activity import ActivityReport
from gpuwitness.report.figures import Figures
from gpuwitness.report.labels import name_text, pid_text
from gpuwitness.units import SECOND, format_bytes, format_duration, format_energy, plural
from gpuwitness.views import activity, clock_speeds, files, job_time, memory, regions
from gpuwitness.views.terminal import printable, shorten, table, wrap

UNKNOWN, TOP = "?", 5
_HEADLINES = {
    "exclusive": ("green", "the job had the GPU to itself"),
    "contended": ("red", "someone else used the GPU while the job was on it"),
    "unqualified": ("yellow", "we cannot tell whether the job had the GPU to itself"),
}
_MOST_ROWS, _MOST_OF_A_KIND = 40, 3


def render(report: Report, width: int = 100, top: int = TOP) -> str:
    """With colour codes, which `click.echo` removes where unwanted. `top` limits each table of work."""
    blocks = [[_headline(report), *_job(report), *files.lines(report.files)]]
    blocks += [list(_reasons(report.reasons, width))]
    covers_none = not any(gpu.verdict for gpu in report.gpus)
    for gpu in report.gpus:
        if not report.job or gpu.verdict or (gpu.processes and covers_none):
            origin_ns = origin_of(report, gpu.file)
            blocks.append([*_gpu(gpu, origin_ns, width), *activity.lines(gpu, origin_ns, top, width)])
    blocks.append(list(_reasons(report.findings, width)))
    blocks.append(list(regions.lines(report.regions)))
    blocks += memory.blocks(report.unified_memory, origin_of(report), width)
    blocks.append(list(_reasons(report.notes, width)))
    return "\n\n".join("\n".join(block) for block in blocks if block)


def origin_of(report: Report, path: str | None = None) -> int:
    """What seconds count from: the start of the job, or else of the report or of one of its files."""
    part: Report | FileReport = next((file for file in report.files if file.path == path), report)
    return (part.job or part).start_ns or 0


def date(unix_ns: int) -> str:
    try:
        return f"{datetime.fromtimestamp(unix_ns // SECOND, timezone.utc):%Y-%m-%d %H:%M:%S} UTC"
    except (OverflowError, ValueError):
        return UNKNOWN


def label(row: ProcessReport) -> str:
    return printable(
        name_text(
            replace(
                row, name=row.name and shorten(row.name, 32), script=row.script and shorten(row.script, 32)
            )
        )
    )


def busy(use: ProcessReport | JobUse | Presence) -> str:
    """With its bounds where they are wide."""
    if use.busy_low_ns is None or use.busy_high_ns is None:
        return UNKNOWN
    if use.busy_ns is None:
        return f"{UNKNOWN} ({format_duration(use.busy_low_ns)} to {format_duration(use.busy_high_ns)})"
    if use.busy_high_ns - use.busy_low_ns <= 0.1 * use.busy_ns:
        return format_duration(use.busy_ns)
    if use.busy_high_ns == use.busy_ns and isinstance(use, ProcessReport) and use.activity:
        return f"up to {format_duration(use.busy_ns)}"
    return "{} ({} to {})".format(*map(format_duration, (use.busy_ns, use.busy_low_ns, use.busy_high_ns)))


def _headline(report: Report) -> str:
    if report.verdict is None and len(report.files) > 1:
        return click.style(f"GPU use in {len(report.files):,} files", bold=True)
    if report.verdict is None:
        length_ns = (report.end_ns or 0) - (report.start_ns or 0)
        where = f" on {printable(report.hostname)}" if report.hostname else ""
        return click.style(f"GPU use over {format_duration(length_ns)}{where}", bold=True)
    colour, meaning = _HEADLINES[report.verdict]
    rows = (row for gpu in report.gpus for row in gpu.processes)
    excused = any(row.role in ("allowed", "display") and row.in_window for row in rows)
    if report.verdict == "exclusive" and excused:
        meaning += ", apart from those excused below"
    return f"{click.style(report.verdict.upper(), fg=colour, bold=True)}: {meaning}"


def _job(report: Report) -> Iterator[str]:
    if job := report.job:
        line = shlex.join([*map(os.path.basename, job.command[:1]), *job.command[1:]])
        yield f"  {shorten(printable(line), 60)}  {_ending(job)}"
        yield from [f"  Rules from {printable(job.rules.file)}"] if job.rules.file else []
        yield from [f"  {period}"] if (period := period_line(report)) else []
    elif report.start_ns and not report.files:  # one capture or history; a profile may have no date
        yield f"  Times are seconds since {date(report.start_ns)}"


def period_line(report: Report) -> str:
    """Empty unless the figures leave out part of the job, or reach beyond one that was only watched."""
    if (job := report.job) and len(report.files) < 2:
        start_ns, end_ns = report.start_ns or job.start_ns, report.end_ns or job.start_ns
        period = " to ".join(f"{(t_ns - job.start_ns) / SECOND:.3f}" for t_ns in (start_ns, end_ns))
        if start_ns > job.start_ns or end_ns < (job.end_ns or 0):
            return f"The figures cover {period} s, and the verdict the whole job."
        if _was_only_watched(job) and (start_ns, end_ns) != (job.start_ns, job.end_ns):
            return f"The figures cover {period} s, and the verdict only the time watched."
    return ""


def _was_only_watched(job: JobReport) -> bool:
    return job.end_ns is not None and job.status is None and not job.timed_out


def _ending(job: JobReport) -> str:
    if job.end_ns is None:
        return "(its end was not recorded)"
    how = (
        "watched" if _was_only_watched(job) else "timed out" if job.timed_out else f"exit status {job.status}"
    )
    return f"({how}, {format_duration(job.end_ns - job.start_ns)})"


def _reasons(reasons: list[Reason], width: int) -> Iterator[str]:
    for code in dict.fromkeys(reason.code for reason in reasons):
        kind = [reason for reason in reasons if reason.code == code]
        for reason in kind[:_MOST_OF_A_KIND]:
            yield from wrap(f"{reason.message} [{code}]", "  * ", width)
            is_to_paste = reason.remedy.startswith("--")
            remedy = (
                [f"    {printable(reason.remedy)}"] if is_to_paste else wrap(reason.remedy, "    ", width)
            )
            yield from (click.style(line, dim=True) for line in remedy)
        if len(kind) > _MOST_OF_A_KIND:
            yield f"  * {len(kind) - _MOST_OF_A_KIND:,} more like that. [{code}]"


def _gpu(gpu: GpuReport, origin_ns: int, width: int) -> Iterator[str]:
    number = "GPU" if gpu.index is None else f"GPU {gpu.index}"
    title = printable(f"{number}: {gpu.name or 'unnamed'} ({shorten(gpu.uuid, 13)})")
    only_own = gpu.evidence == "none" and any(row.activity for row in gpu.processes)
    seen = "others not seen" if only_own else "no evidence" if gpu.evidence == "none" else gpu.evidence
    yield f"{click.style(title, bold=True)}, {seen}" + (f", in {printable(gpu.file)}" if gpu.file else "")
    if gpu.job:
        memory = UNKNOWN if gpu.job.peak_memory_bytes is None else format_bytes(gpu.job.peak_memory_bytes)
        yield f"  Job: GPU time {busy(gpu.job)}, peak memory {memory}"
        yield from job_time.of_job(gpu, width)
    yield from (click.style(f"  {line}", fg="yellow") for line in clock_speeds.lines(gpu, origin_ns))
    yield from job_time.energy(gpu, width)
    if gpu.display_peak_percent is not None:
        yield f"  Display: {gpu.display_peak_percent:.1f}% in its busiest second"
    if gpu.processes:
        yield from _processes(gpu, origin_ns)
    if excuses := dict.fromkeys(row.excused_by for row in gpu.processes if row.excused_by):
        yield f"  Excused by {printable(' '.join(excuses))}"
    if gpu.engines_not_covered and not only_own:
        yield click.style(f"  Engines not traced: {printable(', '.join(gpu.engines_not_covered))}", dim=True)


def _processes(gpu: GpuReport, origin_ns: int) -> Iterator[str]:
    rows = [["role", "pid", "user", "busy", "held", "stays", "energy", "when", "process"]]
    rows += [_process(row, gpu, origin_ns) for row in gpu.processes[:_MOST_ROWS]]
    has_roles = gpu.verdict or any(row.role != "other" for row in gpu.processes)  # else other than whom?
    left_out = {"role": not has_roles, "energy": not gpu.energy_is_allocated}
    kept = [column for column in zip(*rows, strict=True) if not left_out.get(column[0])]
    right = {n for n, column in enumerate(kept) if column[0] in ("pid", "held", "stays", "energy")}
    header, *lines = table(list(zip(*kept, strict=True)), right)
    yield click.style(f"  {header}", dim=True)
    yield from (f"  {line}" for line in lines)
    if (more := len(gpu.processes) - _MOST_ROWS) > 0:
        yield f"  and {plural(more, 'more process')}, which --json lists"
    if gpu.window and any(map(shown_visit, gpu.processes)):
        yield f"  The others' rows cover only the job's window, {_when(gpu.window, origin_ns)}"
    if gpu.switching_ns and gpu.switching_ns > 0.005 * (gpu.busy_ns or 0):
        yield f"  All switches on this GPU took {format_duration(gpu.switching_ns)}"


def visit_of(row: ProcessReport) -> Presence | None:
    """Its time in the job's window, unless the report's period leaves some of that out."""
    visit, ran = row.in_window, row.ran
    return visit if visit and ran and ran.start_ns <= visit.start_ns and visit.end_ns <= ran.end_ns else None


def shown_visit(row: ProcessReport) -> Presence | None:
    """Of a neighbour, what matters is the part that fell in the job's window."""
    visit = visit_of(row)
    return visit if visit and visit.held_ns is not None and row.role != "job" else None


def time_on_gpu(row: ProcessReport) -> Period | Presence | ActivityReport | None:
    """From its first stay to its last, or else by its recorded work."""
    return row.ran if row.stays or row.held_ns else row.activity or (row.ran if row.role == "job" else None)


def _when(period: Period | Presence | ActivityReport, origin_ns: int) -> str:
    start, end = (f"{(t_ns - origin_ns) / SECOND:.3f}" for t_ns in (period.start_ns, period.end_ns))
    return f"at {start} s" if period.end_ns - period.start_ns < SECOND // 1000 else f"{start} to {end} s"


def _process(row: ProcessReport, gpu: GpuReport, origin_ns: int) -> list[str]:
    ran = time_on_gpu(row)
    if visit := shown_visit(row):
        row, ran = replace(row, **Figures.of(visit)._asdict(), stays=visit.stays), visit
    when = _when(ran, origin_ns) if ran else ""
    if (
        gpu.window
        and row.role != "job"
        and not row.in_window
        and (row.stays or row.busy_ns)
        and gpu.evidence == "traced"
    ):
        when = f"{when}, outside the window".removeprefix(", ")
    return [
        row.role,
        pid_text(row) or UNKNOWN,
        shorten(printable(row.user or UNKNOWN), 16),
        busy(row),
        UNKNOWN if row.held_ns is None else format_duration(row.held_ns),
        UNKNOWN if row.stays is None else f"{row.stays:,}",
        UNKNOWN if row.energy_joules is None else format_energy(row.energy_joules),
        when,
        label(row),
    ]
