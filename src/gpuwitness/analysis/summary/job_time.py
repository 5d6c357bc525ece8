"""One account of the job's time on a GPU: from its recorded work, or else from its stays."""

from collections.abc import Collection, Sequence

from gpuwitness.analysis.measure.load.switch_costs import UNKNOWN_COSTS
from gpuwitness.analysis.measure.process_table import Owner
from gpuwitness.analysis.verdict.facts import GpuFacts
from gpuwitness.intervals import Interval
from gpuwitness.report import ProcessReport
from gpuwitness.report.activity import ActivityReport, JobTime
from gpuwitness.report.figures import Figures


class MostWait:
    """By the trace alone. Each stay of another can have kept work waiting for one time slice."""

    def __init__(self, gpu: GpuFacts) -> None:
        self._is_known = bool(gpu.window and gpu.coverage.trace_is_whole) and not gpu.ids.job_uses_mps
        costs = gpu.device.costs
        self._behind_ns = {
            owner: min(span.held_ns, span.stays * costs.longest_turn_ns) if costs else span.held_ns
            for owner in gpu.ids.owners
            if self._is_known and (span := gpu.neighbours.stays(owner))
        }
        self._total_ns = sum(self._behind_ns.values())

    def of(self, own: Collection[Owner]) -> int | None:
        own_ns = sum(self._behind_ns.get(owner, 0) for owner in own)
        return self._total_ns - own_ns if self._is_known else None


def job_time(
    gpu: GpuFacts, rows: Sequence[ProcessReport], figures: Figures, most_wait_ns: int | None
) -> JobTime | None:
    """`rows` and `figures` are the job's. Time is idle only beyond the upper bound of its work."""
    worked = [row for row in rows if row.activity or row.busy_ns != 0]
    if worked and all(row.activity for row in worked):
        return _of_work([row.activity for row in worked if row.activity])
    ran = [row.ran for row in rows if row.ran]
    if not ran or (busy_ns := figures.busy_ns) is None or most_wait_ns is None:
        return None
    held = Interval(min(each.start_ns for each in ran), max(each.end_ns for each in ran))
    # A context that was attached to can stay on the engine from before the job until after it.
    total_ns = held.shared_ns(
        Interval(*map(gpu.ids.analysis.wall_clock.unix_ns, gpu.ids.analysis.job_period))
    )
    costs, returns = gpu.device.costs or UNKNOWN_COSTS, sum(row.stays or 1 for row in rows) - 1
    switch_ns = costs.hand_over_ns + costs.entry_ns + costs.exit_ns
    most_work_ns = total_ns if figures.busy_high_ns is None else figures.busy_high_ns
    return JobTime.of(total_ns, busy_ns, 0, returns * switch_ns, most_wait_ns + most_work_ns - busy_ns)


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
