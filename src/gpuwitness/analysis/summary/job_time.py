"""One account of the job's time on a GPU: from its recorded work, or else from its stays."""

from collections.abc import Collection, Sequence

from gpuwitness.analysis.measure.load.switch_costs import UNKNOWN_COSTS
from gpuwitness.analysis.measure.process_table import Owner
from gpuwitness.analysis.verdict.facts import GpuFacts
from gpuwitness.report import ProcessReport
from gpuwitness.report.activity import ActivityReport, JobTime


def job_time(gpu: GpuFacts, rows: Sequence[ProcessReport], busy_ns: int | None) -> JobTime | None:
    """`rows` are the job's."""
    worked = [row for row in rows if row.activity or row.busy_ns != 0]
    if worked and all(row.activity for row in worked):
        return _of_work([row.activity for row in worked if row.activity])
    ran, most_ns = [row.ran for row in rows if row.ran], most_wait_ns(gpu, gpu.ids.job_owners)
    if not ran or busy_ns is None or most_ns is None:
        return None
    total_ns = max(each.end_ns for each in ran) - min(each.start_ns for each in ran)
    costs, returns = gpu.device.costs or UNKNOWN_COSTS, sum(row.stays or 1 for row in rows) - 1
    switch_ns = costs.hand_over_ns + costs.entry_ns + costs.exit_ns
    return JobTime.of(total_ns, busy_ns, 0, returns * switch_ns, most_ns)


def most_wait_ns(gpu: GpuFacts, own: Collection[Owner]) -> int | None:
    """By the trace alone. Each stay of another can have kept work waiting for one time slice."""
    if not (gpu.window and gpu.coverage.trace_is_whole) or gpu.ids.job_uses_mps:
        return None
    costs, others = gpu.device.costs, (owner for owner in gpu.ids.owners if owner not in own)
    spans = filter(None, map(gpu.neighbours.stays, others))
    return sum(min(s.held_ns, s.stays * costs.longest_turn_ns) if costs else s.held_ns for s in spans)


def _of_work(activities: Sequence[ActivityReport]) -> JobTime:
    """Its processes may have waited at the same time. While one waits for another, the job is at work."""
    total_ns = max(each.end_ns for each in activities) - min(each.start_ns for each in activities)
    times = [each.time for each in activities if each.time]
    waits_ns = [sum(by.held_ns for by in each.delayed_by or () if not by.is_job) for each in activities]
    return JobTime.of(
        total_ns,
        sum(each.working_ns for each in times),
        max(waits_ns),
        sum(each.switching_ns for each in times),
        sum(each.unknown_ns for each in times) + sum(waits_ns) - max(waits_ns),
    )
