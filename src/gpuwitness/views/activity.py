"""A process's kernels and copies as text."""

from collections.abc import Iterator

import click

from gpuwitness.report import GpuReport, ProcessReport
from gpuwitness.report.activity import ActivityReport, KernelReport, Preemptor
from gpuwitness.report.labels import title
from gpuwitness.units import format_bytes, format_duration, format_share, plural
from gpuwitness.views import job_time
from gpuwitness.views.kernel_names import short_names
from gpuwitness.views.terminal import printable, table

_MOST_PROCESSES, _NAMES_COMPARED = 8, 20
_DIRECTIONS = {
    "HtoD": "host to GPU",
    "DtoH": "GPU to host",
    "DtoD": "within the GPU",
    "HtoH": "within the host",
    "PtoP": "between GPUs",
    "unknown": "in an unknown direction",
}


def lines(gpu: GpuReport, origin_ns: int, top: int, width: int) -> Iterator[str]:
    recorded = [(row, row.activity) for row in gpu.processes if row.activity]
    for row, activity in recorded[:_MOST_PROCESSES]:
        yield ""
        whose = "" if row.pid is None else f" of {printable(title(row))}"
        yield f"  Work{whose}: {_counts(row, activity)}"
        if activity.time and not (gpu.job and gpu.job.time == activity.time):
            yield from job_time.account(activity.time, "    ", width)
        if row.role != "job":
            yield from job_time.waits([row], "    ", width)
        for each in activity.copies:
            size = "an unknown amount" if each.bytes is None else format_bytes(each.bytes)
            copies = "1 copy" if each.count == 1 else f"{each.count:,} copies"
            took = format_duration(each.duration_ns)
            yield f"    {size} {_DIRECTIONS[each.direction]}, in {copies} and {took}"
        if activity.kernels:
            yield from _launches("kernel", activity.kernels, top, width)
        if graphs := [graph for graph in activity.graphs or () if graph not in activity.kernels]:
            yield from _launches("CUDA graph, made of those kernels", graphs, top, width)
        yield from job_time.gaps(activity, origin_ns, top, width)
        yield from job_time.ranges(activity, top, width)
    if (more := len(recorded) - _MOST_PROCESSES) > 0:
        yield f"  and the work of {plural(more, 'more process')}, which --json lists"


def _counts(row: ProcessReport, activity: ActivityReport) -> str:
    parts = (
        (row.kernel_count, row.kernel_ns or 0, "kernel"),
        (activity.graph_count, activity.graph_ns, "graph launch"),
        (activity.memset_count, activity.memset_ns, "memset"),
    )
    said = (f"{plural(count, noun)} in {format_duration(sum_ns)}" for count, sum_ns, noun in parts if count)
    return ", ".join(said) or "no kernel was launched"


def _launches(heading: str, kernels: list[KernelReport], top: int, width: int) -> Iterator[str]:
    """A column that would only repeat another, or say nothing, is left out."""
    shown, whole_ns = kernels[:top], sum(kernel.duration_ns for kernel in kernels)
    is_disturbed = any(kernel.preemptions for kernel in shown)
    columns = {
        "launches": [f"{kernel.count:,}" for kernel in shown],
        "duration": [format_duration(kernel.duration_ns) for kernel in shown],
        "share": [format_share(kernel.duration_ns, whole_ns) for kernel in shown] * (len(kernels) > 1),
        "mean": [format_duration(k.duration_ns // k.count) if k.count else "?" for k in shown],
        "clean median" if is_disturbed else "median": [_median(kernel, is_disturbed) for kernel in shown],
    }
    if is_disturbed:
        columns["on GPU"] = [_true_time(kernel) for kernel in shown]
        columns["bounds"] = [bounds(kernel) for kernel in shown]
        columns["preempted"] = [
            "?" if k.preemptions is None else plural(k.preemptions, "time") for k in shown
        ]
    columns["waited"] = [format_duration(kernel.waited_ns) if kernel.waited_ns else "" for kernel in shown]
    kept: dict[str, list[str]] = {}
    for name, cells in columns.items():
        if any(cells) and cells not in kept.values():
            kept[name] = cells
    header, *figures = table([list(kept), *zip(*kept.values(), strict=True)], right=range(len(kept)))
    yield click.style(f"    {header}  {heading}", dim=True)
    names = short_names(
        [kernel.name for kernel in kernels[: max(top, _NAMES_COMPARED)]], max(width - len(header) - 6, 40)
    )
    for line, kernel, name in zip(figures, shown, names, strict=False):
        yield f"    {line:{len(header)}}  {name}"
        if kernel.preempted_by:
            yield f"      preempted by {_preemptors(kernel.preempted_by)}"
    if (more := len(kernels) - len(shown)) > 0:
        yield f"    and {more:,} more, which --top {len(kernels)} lists"


def _median(kernel: KernelReport, of_clean: bool) -> str:
    median_ns = kernel.clean_median_ns if of_clean else kernel.median_ns
    return (
        "?"
        if median_ns is None or (of_clean and kernel.preempted_were_longer)
        else format_duration(median_ns)
    )


def _preemptors(everyone: list[Preemptor]) -> str:
    said = [f"{job_time.who(each)} for {format_duration(each.held_ns)}" for each in everyone[:2]]
    return ", ".join(said) + f" and {len(everyone) - 2:,} more" * (len(everyone) > 2)


def bounds(kernel: KernelReport) -> str:
    """Of its time on the GPU. Empty where they read the same."""
    if kernel.on_gpu_low_ns is None or kernel.on_gpu_high_ns is None:
        return ""
    low, high = format_duration(kernel.on_gpu_low_ns), format_duration(kernel.on_gpu_high_ns)
    return "" if low == high else f"{low} to {high}"


def _true_time(kernel: KernelReport) -> str:
    if kernel.on_gpu_ns is None:
        return "?"
    return "up to " * bool(kernel.untraced_count) + format_duration(kernel.on_gpu_ns)
