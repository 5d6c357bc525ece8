"""Who computed outside the window, at a time when it may have been open after all.

The window is what is proven. It may be longer if the census was late as the job left, or if a process came
whose owner we could not see.
"""

from collections.abc import Collection

from gpuwitness.analysis.identity.resolver import Resolver
from gpuwitness.analysis.measure.process_list import ContextLifetime
from gpuwitness.analysis.measure.process_table import HIDDEN, NOT_PROCESSES, RESIDENT, UNSEEN, Owner
from gpuwitness.analysis.verdict.roles import Cast, Window


def near_window(resolver: Resolver, cast: Cast) -> list[Owner]:
    others = [owner for owner, role in cast.roles.items() if role in ("other", "unknown", "system")]
    others = [owner for owner in others if owner not in (RESIDENT, UNSEEN) and owner not in resolver.clients]
    missed = [owner for owner in others if _may_be_missed_job(resolver, cast, owner)]
    periods: dict[Owner, Window | None] = dict.fromkeys(others, _longest(resolver, cast, missed))
    if len(missed) == 1 and missed != [HIDDEN]:  # one process is no neighbour of its own
        periods[missed[0]] = _longest(resolver, cast, [])
    return [
        p for p, period in periods.items() if _stays(resolver, p, period) > _stays(resolver, p, cast.window)
    ]


def _may_be_missed_job(resolver: Resolver, cast: Cast, owner: Owner) -> bool:
    if owner == HIDDEN:
        return bool(_nameless_newcomers(resolver) or resolver.hidden_pauses(cast.job_period))
    if (
        owner in NOT_PROCESSES
        or resolver.belongs(owner) is not None
        or not _stays(resolver, owner, cast.job_period)
    ):
        return False
    # In a namespace, a process of the job that works on one GPU has the others open too.
    return bool(resolver.process_table.in_host_pid_namespace or cast.window or resolver.escaped_census(owner))


def _nameless_newcomers(resolver: Resolver) -> list[ContextLifetime]:
    """Under `hidepid`, /proc does not show a part of the job that runs as another user."""
    lifetimes = resolver.lifetimes.items() if resolver.process_table.in_host_pid_namespace else ()
    return [lifetime for owner, lifetime in lifetimes if not (owner.process or lifetime.preexisting)]


def _longest(resolver: Resolver, cast: Cast, missed: Collection[Owner]) -> Window | None:
    """The window at its longest, if the `missed` are the job's."""
    times = list(cast.window or ())
    if times:
        times += (t.gone_ns for owner in resolver.job_owners if (t := resolver.lifetime(owner)) and t.gone_ns)
    for span in filter(None, map(resolver.device.traced.whole, missed)):
        times += span.start_ns, span.end_ns
    if HIDDEN in missed:
        times += (lifetime.gone_ns or cast.job_period.end_ns for lifetime in _nameless_newcomers(resolver))
    if not times:
        return None
    end_ns = max(times)
    end_ns = max([end_ns, *(pause.end_ns for pause in resolver.census_pauses if pause.start_ns <= end_ns)])
    return Window(max(min(times), cast.job_period.start_ns), min(end_ns, cast.job_period.end_ns))


def _stays(resolver: Resolver, owner: Owner, period: Window | None) -> int:
    span = period and resolver.device.traced.within(owner, *period)
    return span.stays if span else 0
