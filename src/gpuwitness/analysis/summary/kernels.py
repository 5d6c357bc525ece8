"""From each process's recorded kernels and copies to the report."""

from collections.abc import Iterator
from typing import cast

from msgspec.structs import replace

from gpuwitness.analysis.identity.resolver import Resolver
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.kernels.preemption import Cost, Preemptions
from gpuwitness.analysis.measure.kernels.totals import KernelTotals, Sum, Tally
from gpuwitness.analysis.measure.load.switch_costs import UNKNOWN_COSTS
from gpuwitness.analysis.measure.process_table import UNSEEN, Owner
from gpuwitness.analysis.measure.totals import Use
from gpuwitness.analysis.summary.holders import Holders
from gpuwitness.analysis.summary.launches import add_medians
from gpuwitness.analysis.summary.waiting import Waiting
from gpuwitness.evidence.activity import DIRECTIONS, ActivityLoss, Operation
from gpuwitness.intervals import Interval
from gpuwitness.report import ProcessReport, Reason
from gpuwitness.report.activity import ActivityReport, Copied, CopyDirection, KernelReport
from gpuwitness.report.notes import note
from gpuwitness.units import FOREVER

_DIRECTIONS = cast(dict[Operation, CopyDirection], {**DIRECTIONS, Operation.COPY: "unknown"})
_Costs = dict[tuple[Operation, str], tuple[int, Cost]]
"""For each kernel and graph, how often it was preempted and what that cost."""


def with_activity(row: ProcessReport, ids: Resolver, owner: Owner, shows_preemptions: bool) -> ProcessReport:
    """Where a process's own work was recorded, its busy time is measured and no longer estimated."""
    owner = ids.as_listed(owner)
    if (work := ids.analysis.kernels.on(ids.uuid).get(owner)) is None:
        return row
    busy, kernels = work.busy, work.sums.get(Operation.KERNEL, Sum())
    holders = Holders(ids, owner)
    own_ns = holders.own(busy.held_ns)
    low_ns = busy.transfers_ns + own_ns
    # Work cannot run without the engine. If it seems to have, the trace knows the process by another pid.
    busy_ns = low_ns + busy.untraced_ns if own_ns else busy.in_flight_ns
    costs = _preemption_costs(work, holders)
    least_ns, likely_ns, most_ns = _switching(holders.own(busy.returns), costs).capped(own_ns)
    waiting = Waiting(work, holders, is_traced=shows_preemptions and own_ns > 0)
    activity = _activity(work, costs, holders, waiting, shows_preemptions)
    complete_until_ns = _complete_until_ns(ids, owner)
    waiting.add_to(activity, busy_ns - likely_ns, complete_until_ns)
    off = _while_paused(ids, owner) + _after_the_records(ids, owner, complete_until_ns, work.last_ns)
    low_ns, high_ns = low_ns - most_ns + round(off.low_ns), busy_ns - least_ns + round(off.high_ns)
    busy_ns += round(off.busy_ns) - likely_ns
    if complete_until_ns == -FOREVER:
        high_ns = max(high_ns, _most_ns(row, ids, busy.transfers_ns))
        if ids.coverage("samples"):  # the estimate does not depend on the missing records
            busy_ns = min(max(busy_ns, row.busy_ns or 0), high_ns)
    return replace(
        row,
        role="other" if ids.analysis.job is None and row.role in ("unknown", "bystander") else row.role,
        held_ns=row.held_ns if row.stays or own_ns else None,
        stays=row.stays if row.stays or own_ns else None,
        busy_ns=busy_ns,
        busy_low_ns=low_ns,
        busy_high_ns=max(busy_ns, high_ns),
        kernel_count=kernels.count,
        kernel_ns=kernels.duration_ns,
        activity=activity,
        **waiting.waited(is_complete=complete_until_ns == FOREVER and not off.high_ns)._asdict(),
    )


def lost_records(ids: Resolver, of_the_trace: int | None) -> int | None:
    """A profiler counts its losses by process, so they show on each GPU that the process used."""
    owners = ids.analysis.kernels.on(ids.uuid)
    if not owners:
        return of_the_trace
    losses = [loss for loss in ids.analysis.kernels.losses if any(_is_of(loss, p) for p in owners)]
    counts = [loss.count for loss in losses] + ([of_the_trace] if ids.coverage("trace") else [])
    is_counted = ids.analysis.kernels.counts_loss and None not in counts
    return sum(count or 0 for count in counts) or (0 if is_counted else None)


def notes(analysis: Analysis) -> Iterator[Reason]:
    refusals, profiled = analysis.kernels.refusals, analysis.kernels.pauses
    for refusal in refusals:
        if refusal.pid not in profiled:  # or its own trace was given, which is the remedy
            who = "the job" if refusal.pid is None else f"pid {refusal.pid}"
            yield note("kernels_unavailable", who=who, cause=refusal.cause, remedy=refusal.remedy)
    if profiled and refusals:  # only --kernels is ever refused, so it was given
        remedy = "For the whole run, turn the job's own profiler off: this one cannot share CUPTI."
        yield note("partly_profiled", profiler="a profiler", remedy=remedy)
    elif profiled:
        remedy = "For the whole run, use gpuwitness run --kernels."
        yield note("partly_profiled", profiler="the PyTorch profiler", remedy=remedy)
    for loss in analysis.kernels.losses:
        who = "any process" if loss.pid is None else f"pid {loss.pid}"
        yield note("activities_lost", who=who, detail=loss.detail)
    if any(Operation.GRAPH in each.sums for gpu in analysis.kernels.gpus.values() for each in gpu.values()):
        yield note("whole_graphs")


def _preemption_costs(work: KernelTotals, holders: Holders) -> _Costs:
    own = {
        key: Preemptions.join(each for holder, each in tally.preemptions.items() if holders.is_own(holder))
        for key, tally in work.tallies.items()
    }
    usual_save_ns, costs = Preemptions.join(own.values()).save_ns, holders.ids.device.costs or UNKNOWN_COSTS
    costs_ns = {key: each.cost(work.tallies[key].clean_us, usual_save_ns, costs) for key, each in own.items()}
    return {key: (each.count, costs_ns[key]) for key, each in own.items()}


def _switching(preemptions: int, costs: _Costs) -> Cost:
    """A process's, at its kernels' mean: those that run side by side are preempted together, and pay once."""
    of_work = [each for (operation, _), each in costs.items() if operation is not Operation.GRAPH_SPAN]
    if not (counted := sum(count for count, _ in of_work)):
        return Cost()
    sums = map(sum, zip(*(cost for _, cost in of_work), strict=True))
    return Cost(*(sum_ns * preemptions // counted for sum_ns in sums))


def _while_paused(ids: Resolver, owner: Owner) -> Use:
    """The estimate stands in where the profiler was off."""
    pauses = ids.analysis.kernels.pauses.get(owner.process[0], []) if owner.process else []
    uses = (each for pause in pauses for each in pause.gpus[ids.uuid].uses.items())
    return sum((use for holder, use in uses if ids.as_listed(holder) == owner), Use())


def _complete_until_ns(ids: Resolver, owner: Owner) -> int:
    """No record is missing before then. Only a job's use is kept over time, to stand in for the rest."""
    since = [loss.from_ns for loss in ids.analysis.kernels.losses if _is_of(loss, owner)]
    has_estimate = ids.device.use_over_time and ids.coverage("samples") and ids.coverage("trace")
    return min(
        (-FOREVER if ns is None or (ns < FOREVER and not has_estimate) else ns for ns in since),
        default=FOREVER,
    )


def _after_the_records(ids: Resolver, owner: Owner, complete_until_ns: int, last_ns: int) -> Use:
    """The estimate also stands in for the end of a process that was killed before it had sent everything."""
    over_time, period = ids.device.use_over_time, ids.analysis.totals
    if not over_time or abs(complete_until_ns) == FOREVER:
        return Use()
    holders = [holder for holder in ids.owners if ids.as_listed(holder) == owner]
    if holders == [owner] and owner.driver_pid is None:  # the trace knows it by a pid that we cannot match
        holders = ids.owners

    def since(t_ns: int, whose: list[Owner]) -> Use:
        rest = Interval(max(t_ns, period.from_ns), period.to_ns)
        return sum((over_time.within(holder, rest) for holder in whose), Use())

    use = since(max(complete_until_ns, last_ns), [each for each in holders if ids.as_listed(each) == owner])
    use.high_ns = since(complete_until_ns, [*holders, UNSEEN]).high_ns
    return use


def _is_of(loss: ActivityLoss, owner: Owner) -> bool:
    return loss.pid in (None, owner.process[0] if owner.process else owner.driver_pid)


def _most_ns(row: ProcessReport, ids: Resolver, transfers_ns: int) -> int:
    """With the work whose records are missing."""
    start_ns, end_ns = ids.analysis.job_period
    return row.held_ns + transfers_ns if row.held_ns else end_ns - start_ns


def _activity(
    work: KernelTotals, costs: _Costs, holders: Holders, waiting: Waiting, shows_preemptions: bool
) -> ActivityReport:
    ids = holders.ids
    sums, unix_ns = work.sums, ids.analysis.wall_clock.unix_ns
    graphs, memsets = sums.get(Operation.GRAPH, Sum()), sums.get(Operation.MEMSET, Sum())

    def launches(*operations: Operation) -> list[KernelReport]:
        reports = []
        for key, tally in work.tallies.items():
            if key[0] in operations:
                reports.append(kernel := _kernel(*key, tally, *costs[key], holders))
                kernel.waited_ns = waiting.before_start_ns(key[0] is Operation.GRAPH_SPAN, key[1])
                knows_clean = shows_preemptions and kernel.on_gpu_ns is not None
                add_medians(kernel, tally.configurations, work.times, knows_clean)
        return sorted(reports, key=lambda kernel: (-kernel.duration_ns, kernel.name or ""))

    return ActivityReport(
        start_ns=unix_ns(work.first_ns),
        end_ns=unix_ns(work.last_ns),
        in_flight_ns=work.busy.in_flight_ns,
        kernels_in_flight_ns=work.busy.kernels_ns,
        graph_count=graphs.count,
        graph_ns=graphs.duration_ns,
        memset_count=memsets.count,
        memset_ns=memsets.duration_ns,
        copies=[
            Copied(direction=direction, count=each.count, bytes=each.size_bytes, duration_ns=each.duration_ns)
            for operation, direction in _DIRECTIONS.items()
            if (each := sums.get(operation))
        ],
        kernels=launches(Operation.KERNEL, Operation.GRAPH),
        graphs=launches(Operation.GRAPH, Operation.GRAPH_SPAN) or None,
        link_busy_percent=_link_busy_percent(Interval(work.first_ns, work.last_ns), ids),
    )


def _link_busy_percent(period: Interval, ids: Resolver) -> float | None:
    readings = [ns for _, ns in ids.device.other_engines.counters.link.times_in(period)]
    return min(100, 100 * sum(readings) / max(period.length_ns, 1)) if readings else None


def _kernel(
    operation: Operation, name: str, tally: Tally, preemptions: int, cost: Cost, holders: Holders
) -> KernelReport:
    kernel = KernelReport(
        name=name or None,
        kind="kernel" if operation is Operation.KERNEL else "graph",
        count=tally.count,
        duration_ns=tally.duration_ns,
        longest_ns=tally.longest_ns,
        untraced_count=tally.count,
    )
    if own_ns := holders.own(tally.held_ns):
        kernel.untraced_count, kernel.preemptions = tally.untraced_count, preemptions
        least_ns, likely_ns, most_ns = cost.capped(own_ns)
        kernel.on_gpu_ns = own_ns - likely_ns + tally.untraced_ns
        kernel.on_gpu_low_ns, kernel.on_gpu_high_ns = own_ns - most_ns, own_ns - least_ns + tally.untraced_ns
        kernel.preempted_by = holders.listed(tally.held_ns)
    return kernel
