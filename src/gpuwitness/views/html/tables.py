"""The page's tables. A cell of None is unknown."""

import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuwitness.report import FileReport, GpuReport, ProcessReport
from gpuwitness.report.activity import ActivityReport, KernelReport
from gpuwitness.report.labels import pid_text
from gpuwitness.units import format_bytes, format_duration, format_energy
from gpuwitness.views import activity, job_time, text
from gpuwitness.views.html import words
from gpuwitness.views.html.links import Link, Links
from gpuwitness.views.terminal import shorten

_MOST_PROCESSES, _MOST_PREEMPTORS = 500, 3


class Cell(NamedTuple):
    """A value with smaller lines below it, or a tooltip, or a role's colour."""

    value: str | Link | None
    notes: Sequence[str | Link] = ()
    tooltip: str = ""
    role: str = ""


Row = dict[str, Cell | str | Link | None]


class Table(NamedTuple):
    """The first column names the row. `more` counts the rows that are left out."""

    name: str
    title: str
    rows: list[Row]
    more: int = 0
    shown: int = 10
    """The rest are folded away."""

    @property
    def columns(self) -> list[str]:
        """Those that are not empty."""
        return [name for name in self.rows[0] if any(row[name] != "" for row in self.rows)]


def of_files(files: list[FileReport]) -> Table:
    rows: list[Row] = [
        {
            "File": Cell(file.path, [shorten(shlex.join(file.job.command), 200)] if file.job else []),
            "Verdict": file.verdict or "",
            "Rank": "" if file.rank is None else str(file.rank),
            "Host": file.hostname or "",
            "Length": format_duration((file.end_ns or 0) - (file.start_ns or 0)),
        }
        for file in files
    ]
    return Table("files", "Files", rows if len(rows) > 1 else [])


def of_processes(gpu: GpuReport, links: Links) -> Table:
    rows = [_process(gpu, row, links) for row in gpu.processes[:_MOST_PROCESSES]]
    return Table("processes", "Processes", rows, len(gpu.processes) - len(rows), shown=20)


def of_gaps(gpu: GpuReport, links: Links, most: int) -> Table:
    distinct = list(dict.fromkeys(gpu.gaps))
    gaps: list[Row] = [
        {"Cause": gap.code, "Length": format_duration(gap.end_ns - gap.start_ns), "When": links.to(gap)}
        for gap in distinct[:most]
    ]
    return Table("gaps", "Gaps in the evidence", gaps, len(distinct) - len(gaps))


def of_work(work: ActivityReport, links: Links, most: int) -> Iterator[Table]:
    graphs = [graph for graph in work.graphs or () if graph not in work.kernels]
    for name, heading, kernels in (("kernels", "Kernel", work.kernels), ("graphs", "Graph", graphs)):
        total_ns, names = (
            sum(k.duration_ns for k in kernels),
            words.kernel_names([k.name for k in kernels[:most]]),
        )
        pairs = zip(kernels[:most], names, strict=False)
        rows = [
            {heading: Cell(short, tooltip=shorten(k.name or "", 1000))}
            | _kernel(k, total_ns)
            | _preemptions(k, work, links)
            for k, short in pairs
        ]
        yield Table(name, f"{heading}s, by their time", rows, len(kernels) - len(rows))
    for name, heading, rows in (
        ("ranges", "GPU time by range", list(_ranges(work))),
        ("delays", "Longest waits and preemptions", list(_delays(work, links))),
        ("idle", "Longest idle gaps", list(_idle_gaps(work, links))),
    ):
        yield Table(name, heading, rows[:most], len(rows[most:]))


def _duration(ns: float | None) -> str | None:
    return None if ns is None else format_duration(ns)


def _count(count: int | None) -> str | None:
    return None if count is None else f"{count:,}"


def _process(gpu: GpuReport, row: ProcessReport, links: Links) -> Row:
    figures = {"Busy": text.busy(row), "Held": _duration(row.held_ns), "Stays": _count(row.stays)}
    cells: Row = dict(figures)
    ran, has_more = text.time_on_gpu(row) or row.ran, False
    notes = [f"excused by {row.excused_by}"] if row.excused_by else []
    if visit := text.shown_visit(row):
        inside, ran = [text.busy(visit), _duration(visit.held_ns), _count(visit.stays)], visit
        has_more = row.held_ns != visit.held_ns
        # The period took only a part of a sample.
        is_cut = not has_more and row.busy_ns is not None and row.busy_ns < (visit.busy_ns or 0)
        for (name, whole), part in zip(figures.items(), inside, strict=True):
            cells[name] = Cell(part, [f"{whole or text.UNKNOWN} in all"] * (part != whole and not is_cut))
        notes.append("in the job's window")
    elif gpu.window and gpu.evidence == "traced" and row.role != "job" and row.stays and not row.in_window:
        notes.append("outside the job's window")
    energy = None if row.energy_joules is None else format_energy(row.energy_joules)
    return {
        "Process": Cell(text.label(row), notes, role=words.role(gpu, row)),
        "Pid": pid_text(row),
        "User": row.user and shorten(row.user, 32),
        **cells,
        "Waited": _waited(row) if row.role == "job" or row.activity else "",
        "Energy": Cell(energy, ["in all"] * has_more) if gpu.energy_is_allocated else "",
        "Peak memory": None if row.peak_memory_bytes is None else format_bytes(row.peak_memory_bytes),
        "When": links.to(ran) if ran else "",
    }


def _waited(row: ProcessReport) -> str | None:
    if row.waited_ns is None and row.waited_low_ns is not None and row.waited_high_ns is not None:
        return " to ".join(dict.fromkeys(map(format_duration, (row.waited_low_ns, row.waited_high_ns))))
    return _duration(row.waited_ns)


def _kernel(kernel: KernelReport, total_ns: int) -> Row:
    median, clean = _duration(kernel.median_ns), _duration(kernel.clean_median_ns)
    share = kernel.duration_ns / max(total_ns, 1)
    differs = clean not in (None, median) and not kernel.preempted_were_longer
    return {
        "Share": "<0.1%" if 0 < share < 0.001 else f"{share:.1%}",
        "Launches": _count(kernel.count),
        "Median": Cell(median, [f"{clean} if not preempted"] * differs),
        "Mean": format_duration(kernel.duration_ns / kernel.count) if kernel.count else None,
        "Total": format_duration(kernel.duration_ns),
    }


def _preemptions(kernel: KernelReport, work: ActivityReport, links: Links) -> Row:
    """Empty where the trace shows that none of the process's kernels was preempted."""
    if all(each.preemptions == 0 for each in work.kernels) and kernel.preemptions == 0:
        return {"On the GPU": "", "Preemptions": ""}
    on_gpu = _duration(kernel.on_gpu_ns)
    bound, bounds = "up to " * bool(kernel.untraced_count), activity.bounds(kernel)
    own = [each for each in work.delays if each.kind == "preemption" and each.kernel == kernel.name]
    notes: list[str | Link] = []
    for by in (kernel.preempted_by or [])[:_MOST_PREEMPTORS]:
        said = f"by {job_time.who(by)} for {format_duration(by.held_ns)}"
        longest = next((e for e in own if (e.by.pid, e.by.driver_pid) == (by.pid, by.driver_pid)), None)
        notes.append(links.to(longest, said) if longest else said)
    if more := len((kernel.preempted_by or [])[_MOST_PREEMPTORS:]):
        notes.append(f"and by {more:,} more")
    return {
        "On the GPU": Cell(on_gpu and bound + on_gpu, [bounds] * bool(bounds)),
        "Preemptions": Cell(_count(kernel.preemptions), notes),
    }


def _ranges(work: ActivityReport) -> Iterator[Row]:
    for each in work.ranges:
        yield {
            "Range": shorten(each.name, 200),
            "Count": _count(each.count),
            "On the host": format_duration(each.duration_ns),
            "GPU time": _duration(each.gpu_ns),
            "GPU idle": _duration(each.idle_ns),
        }


def _delays(work: ActivityReport, links: Links) -> Iterator[Row]:
    whole = list(dict.fromkeys(each.kernel for each in work.delays))
    names = dict(zip(whole, words.kernel_names(whole), strict=True))
    for each in work.delays:
        length, held = format_duration(each.end_ns - each.start_ns), format_duration(each.by.held_ns)
        yield {
            "Kernel": names[each.kernel],
            "Delay": each.kind,
            "Length": length,
            "Behind": Cell(job_time.who(each.by), [f"for {held} of it"] * (held != length)),
            "When": links.to(each),
        }


def _idle_gaps(work: ActivityReport, links: Links) -> Iterator[Row]:
    for gap in work.idle_gaps:
        yield {
            "When": links.to(gap),
            "Length": format_duration(gap.length_ns),
            "In the range": shorten(gap.range or "", 60),
        }
