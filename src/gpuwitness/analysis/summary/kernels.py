"""From the workloads to the report."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from gpuwitness.analysis.identity.resolver import Resolver
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.kernels.preemption import Cost, Preemptions
from gpuwitness.analysis.measure.kernels.totals import KernelTotals, Sum, Tally
from gpuwitness.analysis.measure.load.switch_costs import UNKNOWN_COSTS
from gpuwitness.analysis.measure.process_table import NOT_PROCESSES, RESIDENT, Owner
from gpuwitness.analysis.measure.totals import Use
from gpuwitness.analysis.verdict.reasons import reason
from gpuwitness.analysis.verdict.roles import job_period
from gpuwitness.evidence.activity import ActivityLoss, Operation
from gpuwitness.report import ProcessReport, Reason
from gpuwitness.report.activity import ActivityReport, Copied, CopyDirection, KernelReport, Preemptor

_DIRECTIONS: dict[Operation, CopyDirection] = {
    Operation.COPY_HTOD: "HtoD",
    Operation.COPY_DTOH: "DtoH",
    Operation.COPY_DTOD: "DtoD",
    Operation.COPY_HTOH: "HtoH",
    Operation.COPY_PTOP: "PtoP",
    Operation.COPY: "unknown",
}
_Costs = dict[tuple[Operation, str], tuple[int, Cost]]
"""For each kernel and graph, how often it was preempted and what that cost."""


def workloads(resolver: Resolver) -> dict[Owner, KernelTotals]:
    """Those with any work in the period."""
    return {
        owner: each
        for owner, each in resolver.analysis.kernels.gpus.get(resolver.uuid, {}).items()
        if each.sums
    }


def identity(resolver: Resolver, owner: Owner) -> Owner:
    """The owner under which a process's own work is kept."""
    return resolver.guests.alias(resolver.matches.alias(owner))


def with_activity(row: ProcessReport, resolver: Resolver, owner: Owner) -> ProcessReport:
    """Where a process's own work was recorded, its busy time is measured and no longer estimated."""
    owner = identity(resolver, owner)
    if (work := workloads(resolver).get(owner)) is None:
        return row
    busy, kernels = work.busy, work.sums.get(Operation.KERNEL, Sum())
    own_ns = _own(busy.held_ns, resolver, owner)
    low_ns = busy.transfers_ns + own_ns
    # Work cannot run without the engine. If it seems to have, the trace knows the process by another pid.
    busy_ns = low_ns + busy.untraced_ns if own_ns else busy.in_flight_ns
    costs = _preemption_costs(work, resolver, owner)
    least_ns, likely_ns, most_ns = _switching(_own(busy.returns, resolver, owner), costs).capped(own_ns)
    off = _while_paused(resolver, owner)
    low_ns, high_ns = low_ns - most_ns + round(off.low_ns), busy_ns - least_ns + round(off.high_ns)
    busy_ns += round(off.busy_ns) - likely_ns
    if _losses(resolver, owner):
        high_ns = max(high_ns, _most_ns(row, resolver, busy.transfers_ns))
        if resolver.coverage("samples"):  # the estimate does not depend on the missing records
            busy_ns = min(max(busy_ns, row.busy_ns or 0), high_ns)
    return replace(
        row,
        role="other" if resolver.analysis.job is None and row.role in ("unknown", "bystander") else row.role,
        held_ns=row.held_ns if row.stays or own_ns else None,
        stays=row.stays if row.stays or own_ns else None,
        busy_ns=busy_ns,
        busy_low_ns=low_ns,
        busy_high_ns=max(busy_ns, high_ns),
        kernel_count=kernels.count,
        kernel_ns=kernels.duration_ns,
        activity=_activity(work, costs, resolver, owner),
    )


def lost_records(resolver: Resolver, of_the_trace: int | None) -> int | None:
    """A profiler counts its losses by process, so they show on each GPU that the process used."""
    owners = workloads(resolver)
    if not owners:
        return of_the_trace
    losses = [loss for loss in resolver.analysis.kernels.losses if any(_is_of(loss, p) for p in owners)]
    counts = [loss.count for loss in losses] + ([of_the_trace] if resolver.coverage("trace") else [])
    is_counted = resolver.analysis.kernels.counts_loss and None not in counts
    return sum(count or 0 for count in counts) or (0 if is_counted else None)


def notes(analysis: Analysis) -> Iterator[Reason]:
    refusals, profiled = analysis.kernels.refusals, analysis.kernels.pauses
    for refusal in refusals:
        if refusal.pid not in profiled:  # or its own trace was given, which is the remedy
            who = "the job" if refusal.pid is None else f"pid {refusal.pid}"
            yield reason("kernels_unavailable", who=who, cause=refusal.cause, remedy=refusal.remedy)
    if profiled and refusals:  # only --kernels is ever refused, so it was given
        remedy = "For the whole run, turn the job's own profiler off: CUPTI serves one client at a time."
        yield reason("partly_profiled", profiler="a profiler", remedy=remedy)
    elif profiled:
        remedy = "For the whole run, use gpuwitness run --kernels."
        yield reason("partly_profiled", profiler="the PyTorch profiler", remedy=remedy)
    for loss in analysis.kernels.losses:
        who = "any process" if loss.pid is None else f"pid {loss.pid}"
        yield reason("activities_lost", who=who, detail=loss.detail)
    if any(Operation.GRAPH in each.sums for gpu in analysis.kernels.gpus.values() for each in gpu.values()):
        yield reason("whole_graphs")


def _preemption_costs(work: KernelTotals, resolver: Resolver, owner: Owner) -> _Costs:
    own = {
        key: Preemptions.join(
            each for holder, each in tally.preemptions.items() if _is_own(holder, resolver, owner)
        )
        for key, tally in work.tallies.items()
    }
    usual_save_ns, costs = Preemptions.join(own.values()).save_ns, resolver.device.costs or UNKNOWN_COSTS
    return {
        key: (each.count, each.cost(work.tallies[key].clean_us, usual_save_ns, costs))
        for key, each in own.items()
    }


def _switching(preemptions: int, costs: _Costs) -> Cost:
    """A process's, at its kernels' mean: those that run side by side are preempted together, and pay once."""
    of_work = [each for (operation, _), each in costs.items() if operation is not Operation.GRAPH_SPAN]
    if not (counted := sum(count for count, _ in of_work)):
        return Cost()
    sums = map(sum, zip(*(cost for _, cost in of_work), strict=True))
    return Cost(*(sum_ns * preemptions // counted for sum_ns in sums))


def _while_paused(resolver: Resolver, owner: Owner) -> Use:
    """The estimate stands in where the profiler was off."""
    pauses = resolver.analysis.kernels.pauses.get(owner.process[0], []) if owner.process else []
    uses = (each for pause in pauses for each in pause.gpus[resolver.uuid].uses.items())
    return sum((use for holder, use in uses if identity(resolver, holder) == owner), Use())


def _losses(resolver: Resolver, owner: Owner) -> list[ActivityLoss]:
    return [loss for loss in resolver.analysis.kernels.losses if _is_of(loss, owner)]


def _is_of(loss: ActivityLoss, owner: Owner) -> bool:
    return loss.pid in (None, owner.process[0] if owner.process else owner.driver_pid)


def _most_ns(row: ProcessReport, resolver: Resolver, transfers_ns: int) -> int:
    """With the work whose records are missing."""
    start_ns, end_ns = job_period(resolver.analysis)
    return row.held_ns + transfers_ns if row.held_ns else end_ns - start_ns


def _is_own(holder: Owner, resolver: Resolver, owner: Owner) -> bool:
    """A kernel starts while its context holds the engine, which names whoever was there before the trace."""
    return holder == RESIDENT or identity(resolver, holder) == owner


def _own(amounts: Counter[Owner], resolver: Resolver, owner: Owner) -> int:
    return sum(amount for holder, amount in amounts.items() if _is_own(holder, resolver, owner))


def _activity(work: KernelTotals, costs: _Costs, resolver: Resolver, owner: Owner) -> ActivityReport:
    sums, unix_ns = work.sums, resolver.analysis.wall_clock.unix_ns
    graphs, memsets = sums.get(Operation.GRAPH, Sum()), sums.get(Operation.MEMSET, Sum())

    def launches(*operations: Operation) -> list[KernelReport]:
        tallies = (each for each in work.tallies.items() if each[0][0] in operations)
        reports = (_kernel(*key, tally, *costs[key], resolver, owner) for key, tally in tallies)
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
    )


def _kernel(
    operation: Operation,
    name: str,
    tally: Tally,
    preemptions: int,
    cost: Cost,
    resolver: Resolver,
    owner: Owner,
) -> KernelReport:
    kernel = KernelReport(
        name=name or None,
        kind="kernel" if operation is Operation.KERNEL else "graph",
        count=tally.count,
        duration_ns=tally.duration_ns,
        longest_ns=tally.longest_ns,
        untraced_count=tally.count,
    )
    if own_ns := _own(tally.held_ns, resolver, owner):
        kernel.untraced_count, kernel.preemptions = tally.untraced_count, preemptions
        least_ns, likely_ns, most_ns = cost.capped(own_ns)
        kernel.on_gpu_ns = own_ns - likely_ns + tally.untraced_ns
        kernel.on_gpu_low_ns, kernel.on_gpu_high_ns = own_ns - most_ns, own_ns - least_ns + tally.untraced_ns
        kernel.preempted_by = [
            _preemptor(holder, held_ns, resolver)
            for holder, held_ns in tally.held_ns.most_common()
            if held_ns and not _is_own(holder, resolver, owner)
        ]
    return kernel


def _preemptor(holder: Owner, held_ns: int, resolver: Resolver) -> Preemptor:
    process = resolver.process(holder)
    on_host = resolver.process_table.in_host_pid_namespace and holder not in NOT_PROCESSES
    pid = process.pid if process else holder.driver_pid if on_host else None
    return Preemptor(pid=pid, driver_pid=holder.driver_pid, name=resolver.name(holder), held_ns=held_ns)
