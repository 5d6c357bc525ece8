"""A dead trace looks like a quiet one. These checks hold it against everything else that we know."""

from bisect import bisect
from collections import Counter
from collections.abc import Iterator

from gpuwitness.analysis.identity.by_count import WITHIN_NS
from gpuwitness.analysis.identity.resolver import Resolver
from gpuwitness.analysis.measure.process_list import LISTED_LATE_NS, ContextLifetime
from gpuwitness.analysis.measure.process_table import NOT_PROCESSES, Owner
from gpuwitness.analysis.measure.stays import RESIDENT_CONTEXT
from gpuwitness.analysis.measure.switch_decoder import SwitchRecord
from gpuwitness.evidence.coverage import Gap
from gpuwitness.evidence.engine import Tag
from gpuwitness.intervals import Interval
from gpuwitness.units import FOREVER, MS

_CREATION_NS, _CREATION_NS_EACH = 1000 * MS, 100 * MS
"""How long after its listing a process may first be on the engine. Four at once have taken 0.25 s."""
_LISTED_AFTER_NS = 300 * MS
"""How long a process may stay listed after its last context has left the engine for good."""
_TEARDOWN_NS, _TEARDOWN_NS_PER_GIB = 1000 * MS, 50 * MS
"""The same for one that then really goes. Freeing a PyTorch job's memory has taken 0.4 s."""


def stalls(resolver: Resolver) -> list[Gap]:
    if not (trace := resolver.coverage("trace")):
        return []
    signs = [*_load_off_the_engine(resolver), *_unseen_newcomers(resolver), *_late_beginning(resolver)]
    signs += resolver.device.load_while_empty.stalls(resolver.device.decoder.last, trace.silent_loss)
    signs += _last_record_mismatch(resolver, trace.evicts_idle)
    gaps = [Gap(resolver.uuid, "trace_stalled", *sign) for sign in signs]
    return [*gaps, *resolver.device.trace_health.holes(resolver.device.process_list)]


def _load_off_the_engine(resolver: Resolver) -> Iterator[tuple[int, int, str]]:
    if resolver.has_mps:
        return  # the samples name the MPS server, and the trace names its first client
    for (loaded, on_engine), period in resolver.device.trace_health.disagreements.items():
        if not any(resolver.may_match(traced, loaded) for traced in on_engine):
            yield (
                period.start_ns,
                period.end_ns,
                f"the driver sampled load for {_pid(loaded)}, which it does not show",
            )


def _unseen_newcomers(resolver: Resolver) -> Iterator[tuple[int, int, str]]:
    """Creating a CUDA context always shows. In a namespace, a process is matched only to a pid that did."""
    coverage_log = resolver.analysis.coverage_log
    changes_ns = resolver.device.process_list.changes_ns
    arrivals = Counter(lifetime.first_ns for lifetime in resolver.lifetimes.values())
    for owner, lifetime in resolver.lifetimes.items():
        if lifetime.preexisting or lifetime.kinds != {"compute"} or owner in resolver.matches.groups:
            continue
        if (
            lifetime.ended_early
            and lifetime.gone_ns
            and not any(
                p.touches(Interval(lifetime.first_ns, lifetime.gone_ns)) for p in resolver.census_pauses
            )
        ):
            continue
        start_ns = min(lifetime.first_ns - WITHIN_NS, lifetime.absent_ns - LISTED_LATE_NS)
        due_ns = lifetime.first_ns + WITHIN_NS if lifetime.gone_ns is None else lifetime.gone_ns
        # One that is still being created as the trace ends has had no chance to show.
        until_ns = due_ns if lifetime.gone_ns is None else min(due_ns, coverage_log.end_ns - 100 * MS)
        if not coverage_log.covers(resolver.uuid, "trace", lifetime.first_ns, until_ns):
            continue
        # The driver creates contexts one at a time, so those that come together wait for each other.
        queue = bisect(changes_ns, lifetime.first_ns + _CREATION_NS) - bisect(changes_ns, start_ns)
        queue += arrivals[lifetime.first_ns]
        end_ns = lifetime.first_ns + _CREATION_NS + _CREATION_NS_EACH * queue
        known_ns = max(due_ns, end_ns)
        if known_ns > resolver.device.settled_ns and not resolver.analysis.finished:
            continue
        if not _came_on(resolver, owner, start_ns, end_ns):
            # A monitor has reported the intervals before `known_ns`, so the gap must reach into the next.
            gap_end_ns = due_ns if resolver.analysis.job else known_ns
            yield lifetime.first_ns, gap_end_ns, f"{_pid(owner)} created a context, which it does not show"


def _came_on(resolver: Resolver, listed: Owner, start_ns: int, end_ns: int) -> bool:
    """Whether a stay that could be its own began then. On a quiet GPU that stay can still be under way."""
    device = resolver.device
    if any(
        device.traced.has_any_within(traced, start_ns, end_ns) for traced in resolver.candidate_pids(listed)
    ):
        return True
    first = device.unrecorded[:1]
    return any(
        start_ns <= t_ns <= end_ns and resolver.may_match(device.stay_owners.of(context, t_ns), listed)
        for t_ns, context in zip(first.start.tolist(), first.context.tolist(), strict=True)
    )


def _late_beginning(resolver: Resolver) -> Iterator[tuple[int, int, str]]:
    """Whom the first record names as resident must have had a context when the trace began."""
    owner = resolver.device.stay_owners.named_resident
    lifetime, span = owner and resolver.lifetimes.get(owner), owner and resolver.device.traced.whole(owner)
    if owner and lifetime and span and not lifetime.preexisting and lifetime.first_ns > span.start_ns:
        yield span.start_ns, lifetime.first_ns, f"it begins with {_pid(owner)} on the engine before that came"


def _last_record_mismatch(resolver: Resolver, evicts_idle: bool) -> Iterator[tuple[int, int, str]]:
    """The last record must fit its owner: a start if it is still there, and an end if it is gone."""
    last = resolver.device.decoder.last
    if last is None or (owner := resolver.device.stay_owners.of(last.context, last.t_ns)) in NOT_PROCESSES:
        return
    group = resolver.matches.groups.get(owner)
    candidates = group.listed if group else {owner}
    lifetimes = [resolver.lifetimes[candidate] for candidate in candidates if candidate in resolver.lifetimes]
    finished = resolver.analysis.finished
    if last.tag == Tag.START:
        exited = owner.process in resolver.process_table.exits_ns
        is_gone = all(lifetime.gone_ns is not None for lifetime in lifetimes) if lifetimes else exited
        if is_gone and (finished or _end_is_overdue(resolver, last, lifetimes)):
            yield last.t_ns, FOREVER, f"it still has {_pid(owner)} on the engine after that was gone"
    elif finished and not evicts_idle and lifetimes and all(_outlasts(each, last) for each in lifetimes):
        detail = f"it ends with {_pid(owner)} leaving the engine, although that kept its context"
        yield last.t_ns, FOREVER, detail


def _end_is_overdue(resolver: Resolver, start: SwitchRecord, lifetimes: list[ContextLifetime]) -> bool:
    """While the trace is still being read. The first resident has no end, and MPS outlives its client."""
    gone_ns = max((lifetime.gone_ns or 0 for lifetime in lifetimes), default=0)
    has_an_end = start.context != RESIDENT_CONTEXT and not resolver.has_mps
    return has_an_end and start.t_ns < gone_ns <= resolver.device.settled_ns


def _outlasts(lifetime: ContextLifetime, end: SwitchRecord) -> bool:
    """Whether it stayed listed for longer than one that is going does."""
    teardown_ns = _TEARDOWN_NS + _TEARDOWN_NS_PER_GIB * ((lifetime.peak_memory_bytes or 0) >> 30)
    return lifetime.last_ns > end.t_ns + (_LISTED_AFTER_NS if lifetime.gone_ns is None else teardown_ns)


def _pid(owner: Owner) -> str:
    return f"pid {owner.process[0] if owner.process else owner.driver_pid}"
