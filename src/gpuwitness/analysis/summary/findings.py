"""Why the job was slow, and what to try next. Each finding is read from a GPU's report alone."""

from collections import Counter
from collections.abc import Iterator, Sequence

from gpuwitness.report import GpuReport, ProcessReport, Reason
from gpuwitness.report.activity import LONG_GAP_NS, ActivityReport, JobTime
from gpuwitness.report.labels import title
from gpuwitness.report.throttling import throttling_text
from gpuwitness.units import format_duration

_LEAST_DELAY = 0.02
"""Of the time at work."""
_LEAST_IDLE = 0.1
"""Of the time from the first work to the last."""
_LEAST_LONG_GAPS = 5
"""Fewer may all be of starting up."""
_LEAST_LAUNCHES = 1000
_LEAST_THROTTLING = 0.05
"""Of the time at work."""

_Found = Iterator[tuple[int, Reason]]
"""Each with the time that it cost."""


def findings(gpus: Sequence[GpuReport]) -> list[Reason]:
    """The costliest first. Without a job they are about every process whose work was recorded."""
    found: list[tuple[int, Reason]] = []
    used = [gpu for gpu in gpus if gpu.job or any(row.activity for row in gpu.processes)]
    for gpu in used:
        where = f" on GPU {gpu.uuid if gpu.index is None else gpu.index}" * (len(used) > 1)
        rows = [row for row in gpu.processes if row.activity and (row.role == "job" or not gpu.job)]
        for row in rows:
            who = (
                "The job" if gpu.job and len(rows) == 1 else title(row) if row.pid else "The process"
            ) + where
            if (activity := row.activity) and (time := activity.time):
                found += _delayed(who, activity, time)
                found += _starved(who, activity, time)
                found += _launch_bound(who, row, activity, time)
        found += _throttled(where.removeprefix(" on ") or "The GPU", gpu)
    return [finding for _, finding in sorted(found, key=lambda each: -each[0])]


def _delayed(who: str, activity: ActivityReport, time: JobTime) -> _Found:
    neighbours = [each for each in activity.delayed_by or () if not each.is_job]
    if (waited_ns := sum(each.held_ns for each in neighbours)) <= _LEAST_DELAY * time.working_ns:
        return
    most = f", {format_duration(neighbours[0].held_ns)} of it" * (len(neighbours) > 1)
    longest = next((each.by.held_ns for each in activity.delays if not each.by.is_job), None)
    message = (
        f"{who} was delayed by a neighbour: its {format_duration(time.working_ns)} of work waited "
        f"{format_duration(waited_ns)}{most} for {title(neighbours[0])}."
    )
    if longest:
        message += f" The longest delay was {format_duration(longest)}."
    remedy = (
        "Move one of them to another GPU or to a MIG instance, or use --wait. Contexts take turns, so each "
        "launch can wait for a whole time slice."
    )
    yield waited_ns, Reason("delayed_by_neighbour", message, remedy)


def _starved(who: str, activity: ActivityReport, time: JobTime) -> _Found:
    idle_ns, count = activity.long_gaps_ns or 0, activity.long_gap_count or 0
    if count < _LEAST_LONG_GAPS or min(idle_ns, time.idle_ns) < _LEAST_IDLE * time.total_ns:
        return
    message = (
        f"{who} left the GPU without work for {format_duration(idle_ns)} ({idle_ns / time.total_ns:.0%}), "
        f"in {count:,} gaps of {format_duration(LONG_GAP_NS)} or more."
    )
    remedy = "See what the host does in them: loading data, waiting for requests, or collecting garbage. "
    by_range = Counter[str]()
    for gap in activity.idle_gaps:
        if gap.range and gap.length_ns >= LONG_GAP_NS:
            by_range[gap.range] += gap.length_ns
    for name, range_ns in by_range.most_common(1):
        message += f' The longest of them fell in the range "{name}" for {format_duration(range_ns)}.'
    if not activity.ranges:
        remedy += "NVTX ranges around the parts of a step would name it. "
    remedy += "For input, use more loader workers, pinned memory and prefetching."
    yield idle_ns, Reason("starved_of_input", message, remedy)


def _launch_bound(who: str, row: ProcessReport, activity: ActivityReport, time: JobTime) -> _Found:
    """The GPU spent longer between kernels than in them."""
    idle_ns, count = activity.short_gaps_ns or 0, row.kernel_count or 0
    if count < _LEAST_LAUNCHES or min(idle_ns, time.idle_ns) < max(
        time.working_ns, _LEAST_IDLE * time.total_ns
    ):
        return
    mean = format_duration((row.kernel_ns or 0) // count)
    message = (
        f"{who} was bound by launches: its {count:,} kernels took {mean} on average, and the short gaps "
        f"between them add up to {format_duration(idle_ns)} ({idle_ns / time.total_ns:.0%})."
    )
    remedy = "Launch fewer and larger kernels: use CUDA graphs, torch.compile or a larger batch."
    yield idle_ns, Reason("launch_bound", message, remedy)


def _throttled(which: str, gpu: GpuReport) -> _Found:
    if gpu.job and (throttled_ns := gpu.throttled_ns or 0) > _LEAST_THROTTLING * (gpu.job.busy_ns or 0):
        remedy = (
            "Times depend on the clock, so compare only runs at the same one. "
            "nvidia-smi -q -d POWER,TEMPERATURE shows the limits."
        )
        yield throttled_ns, Reason("throttled", f"{which} was throttled {throttling_text(gpu)}.", remedy)
