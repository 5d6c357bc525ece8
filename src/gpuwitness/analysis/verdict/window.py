"""The job's window on one GPU: the time in which it held a context there."""

from collections.abc import Collection, Iterable

from gpuwitness.analysis.identity.resolver import Resolver
from gpuwitness.analysis.measure.process_table import HIDDEN, NOT_PROCESSES, RESIDENT, UNSEEN, Owner
from gpuwitness.intervals import Interval


def proven_window(ids: Resolver) -> Interval | None:
    """From when the trace or the process list first has the job until neither has. None if neither did."""
    job = ids.analysis.job_period
    times: list[int] = []
    for owner in ids.job_owners | ids.guests.suspects.keys() & ids.lifetimes:
        if span := ids.device.traced.whole(owner):
            times += span.start_ns, span.end_ns
        if lifetime := ids.lifetime(owner):
            # The time after a late poll is left to `ran_in_margin`, which needs a trace.
            gone_ns = lifetime.proven_until_ns if ids.coverage("trace") else lifetime.gone_ns
            times += lifetime.first_ns, gone_ns or job.end_ns
        elif not (owner in ids.matches.groups or ids.escaped_census(owner)):
            times.append(job.end_ns)  # only the list says when a context is gone
    if not times or min(times) > job.end_ns or max(times) < job.start_ns:
        return None
    return Interval(max(min(times), job.start_ns), min(max(times), job.end_ns))


def ran_in_margin(ids: Resolver, window: Interval | None, unexcused: Iterable[Owner]) -> list[Owner]:
    """Those who computed outside the proven window, at a time when it may have been open after all.

    It may be longer if a poll was late as the job left, or if a process came whose owner we could not see.
    Such a process counts by itself, since a neighbour may have copied beside it.
    """
    others = [owner for owner in unexcused if owner not in (RESIDENT, UNSEEN) and owner not in ids.clients]
    missed = [owner for owner in others if _may_be_missed_job(ids, window, owner)]
    longest = _longest(ids, window, missed)
    return [owner for owner in others if _stays(ids, owner, longest) > _stays(ids, owner, window)]


def _may_be_missed_job(ids: Resolver, window: Interval | None, owner: Owner) -> bool:
    job = ids.analysis.job_period
    if owner == HIDDEN:
        return bool(ids.hidden_by_proc or ids.hidden_pauses(job))
    if owner in NOT_PROCESSES or ids.belongs(owner) is not None or not _stays(ids, owner, job):
        return False
    # In a namespace, the job having the driver open does not put it on this GPU. That takes another sign.
    if ids.pids_are_ours or window or ids.escaped_census(owner):
        return True
    span, memory = ids.device.traced.whole(owner), ids.device.process_list.memory
    return bool(span and memory.may_hide_replacement(Interval(span.start_ns, span.last_start_ns)))


def _longest(ids: Resolver, window: Interval | None, missed: Collection[Owner]) -> Interval | None:
    """The window at its longest, if the `missed` are the job's."""
    job, times = ids.analysis.job_period, list(window or ())
    if times:
        times += (t.gone_ns for owner in ids.job_owners if (t := ids.lifetime(owner)) and t.gone_ns)
    for span in filter(None, map(ids.device.traced.whole, missed)):
        times += span.start_ns, span.end_ns
    if HIDDEN in missed:
        times += (lifetime.gone_ns or job.end_ns for lifetime in ids.hidden_by_proc)
    if not times:
        return None
    end_ns = max([*times, *(pause.end_ns for pause in ids.census_pauses if pause.start_ns <= max(times))])
    return Interval(max(min(times), job.start_ns), min(end_ns, job.end_ns))


def _stays(ids: Resolver, owner: Owner, period: Interval | None) -> int:
    span = period and ids.device.traced.within(owner, *period)
    return span.stays if span else 0
