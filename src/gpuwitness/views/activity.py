"""A process's kernels and copies as text."""

from collections.abc import Iterator

import click
from msgspec.structs import replace

from gpuwitness.report import GpuReport, ProcessReport
from gpuwitness.report.activity import ActivityReport, KernelReport, Preemptor
from gpuwitness.report.labels import title
from gpuwitness.units import format_bytes, format_duration, plural
from gpuwitness.views.terminal import printable, shorten, table

_MOST_PROCESSES, _MOST_KERNELS, _MOST_PREEMPTORS = 8, 5, 2
_DIRECTIONS = {
    "HtoD": "host to GPU",
    "DtoH": "GPU to host",
    "DtoD": "within the GPU",
    "HtoH": "within the host",
    "PtoP": "between GPUs",
    "unknown": "in an unknown direction",
}


def lines(gpu: GpuReport, width: int) -> Iterator[str]:
    recorded = [(row, row.activity) for row in gpu.processes if row.activity]
    for row, activity in recorded[:_MOST_PROCESSES]:
        yield ""
        yield f"  {'Work' if row.pid is None else f'Work of pid {row.pid}'}: {_counts(row, activity)}"
        for each in activity.copies:
            size = "an unknown amount" if each.bytes is None else format_bytes(each.bytes)
            copies = "1 copy" if each.count == 1 else f"{each.count:,} copies"
            took = format_duration(each.duration_ns)
            yield f"    {size} {_DIRECTIONS[each.direction]}, in {copies} and {took}"
        if activity.kernels:
            yield from _launches("kernel", activity.kernels, width)
        if graphs := [graph for graph in activity.graphs or () if graph not in activity.kernels]:
            yield from _launches("graph of those kernels", graphs, width)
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


def _launches(title: str, kernels: list[KernelReport], width: int) -> Iterator[str]:
    shown = kernels[:_MOST_KERNELS]
    is_traced = any(kernel.clean_count is not None for kernel in shown)
    rows = [["launches", "clean median" if is_traced else "median", "duration"]]
    rows += ([f"{k.count:,}", _median(k, is_traced), format_duration(k.duration_ns)] for k in shown)
    if any(kernel.on_gpu_ns is not None for kernel in shown):
        cells = [["on GPU", "preempted"], *map(_true_time, shown)]
        if any(map(bounds, shown)):
            for row, text in zip(cells, ["bounds", *map(bounds, shown)], strict=True):
                row.insert(1, text)
        rows = [row + more for row, more in zip(rows, cells, strict=True)]
    header, *figures = table(rows, right=range(6))
    yield click.style(f"    {header}  {title}", dim=True)
    for line, kernel in zip(figures, shown, strict=True):
        name = printable(kernel.name or "(unnamed)").removeprefix("void ")
        yield f"    {line}  {shorten(name, max(width - len(line) - 6, 20))}"
        if kernel.preempted_by:
            yield f"    {'':{len(line)}}  preempted by {_preemptors(kernel.preempted_by)}"
    if (more := len(kernels) - len(shown)) > 0:
        yield f"    and {more:,} more, which --json lists"


def _median(kernel: KernelReport, of_clean: bool) -> str:
    median_ns = kernel.clean_median_ns if of_clean else kernel.median_ns
    return "?" if median_ns is None or kernel.preempted_were_longer else format_duration(median_ns)


def bounds(kernel: KernelReport) -> str:
    """Of its time on the GPU. Empty where they read the same."""
    if kernel.on_gpu_low_ns is None or kernel.on_gpu_high_ns is None:
        return ""
    low, high = format_duration(kernel.on_gpu_low_ns), format_duration(kernel.on_gpu_high_ns)
    return "" if low == high else f"{low} to {high}"


def _true_time(kernel: KernelReport) -> list[str]:
    if kernel.on_gpu_ns is None:
        return ["?", "?"]
    bound = "up to " if kernel.untraced_count else ""
    return [bound + format_duration(kernel.on_gpu_ns), plural(kernel.preemptions or 0, "time")]


def _preemptors(everyone: list[Preemptor]) -> str:
    said = [f"{_who(each)} for {format_duration(each.held_ns)}" for each in everyone[:_MOST_PREEMPTORS]]
    more = len(everyone) - len(said)
    return ", ".join(said) + (f" and {more:,} more" if more else "")


def _who(preemptor: Preemptor) -> str:
    return printable(title(replace(preemptor, name=preemptor.name and shorten(preemptor.name, 32))))
