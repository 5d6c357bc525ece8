"""A dead trace looks like a quiet one. These checks hold it against everything else that we know."""

from bisect import bisect
from collections import Counter
from collections.abc import Iterator

from gpuwitness.analysis import timing
from gpuwitness.analysis.identity.resolver import Resolver
from gpuwitness.analysis.measure.process_list import ContextLifetime
from gpuwitness.analysis.measure.process_table import NOT_PROCESSES, RESIDENT, Owner
from gpuwitness.analysis.measure.stays import RESIDENT_CONTEXT
from gpuwitness.analysis.measure.switch_decoder import SwitchRecord
from gpuwitness.evidence.coverage import Gap
from gpuwitness.evidence.engine import Tag
from gpuwitness.intervals import Interval
from gpuwitness.report.labels import title
from gpuwitness.units import FOREVER, MS


def stalls(ids: Resolver) -> list[Gap]:
    if not (trace := ids.coverage("trace")):
        return []
    signs = [*_load_off_the_engine(ids), *_unseen_newcomers(ids), *_late_beginning(ids)]
    signs += ids.device.load_while_empty.stalls(ids.device.decoder.last, trace.silent_loss)
    signs += _last_record_mismatch(ids, trace.evicts_idle)
    gaps = [Gap(ids.uuid, "trace_stalled", *sign) for sign in signs]
    return [*gaps, *ids.device.trace_health.holes(ids.device.process_list)]


def _load_off_the_engine(ids: Resolver) -> Iterator[tuple[int, int, str]]:
    if ids.has_mps:
        return  # the samples name the MPS server, and the trace names its first client
    for (loaded, on_engine), period in ids.device.trace_health.disagreements.items():
        if RESIDENT in on_engine and loaded not in ids.lifetimes and not ids.pids_are_ours:
            continue  # a host pid, which may be that of the first resident
        if not any(ids.may_match(traced, loaded) for traced in on_engine):
            who = title(ids.identify(loaded))
            detail = f"the driver sampled load for {who}, which the trace does not show"
            yield period.start_ns, period.end_ns, detail


def _unseen_newcomers(ids: Resolver) -> Iterator[tuple[int, int, str]]:
    """Creating a CUDA context always shows. In a namespace, a process is matched only to a pid that did."""
    coverage_log = ids.analysis.coverage_log
    changes_ns = ids.device.process_list.changes_ns
    arrivals = Counter(lifetime.first_ns for lifetime in ids.lifetimes.values())
    for owner, lifetime in ids.lifetimes.items():
        if lifetime.preexisting or lifetime.kinds != {"compute"} or owner in ids.matches.groups:
            continue
        listed = Interval(lifetime.first_ns, lifetime.gone_ns or FOREVER)
        if lifetime.ended_early and lifetime.gone_ns and not any(map(listed.touches, ids.census_pauses)):
            continue
        start_ns = min(lifetime.first_ns - timing.NEAR_LISTING_NS, lifetime.absent_ns - timing.LISTED_LATE_NS)
        due_ns = lifetime.first_ns + timing.NEAR_LISTING_NS if lifetime.gone_ns is None else lifetime.gone_ns
        # One that is still being created as the trace ends has had no chance to show.
        until_ns = due_ns if lifetime.gone_ns is None else min(due_ns, coverage_log.end_ns - 100 * MS)
        if not coverage_log.covers(ids.uuid, "trace", lifetime.first_ns, until_ns):
            continue
        # The driver creates contexts one at a time, so those that come together wait for each other.
        alone_ns = lifetime.first_ns + timing.FIRST_STAY_WITHIN_NS
        queue = bisect(changes_ns, alone_ns) - bisect(changes_ns, start_ns)
        queue += arrivals[lifetime.first_ns]
        end_ns = alone_ns + timing.FIRST_STAY_WITHIN_NS_EACH * queue
        known_ns = max(due_ns, end_ns)
        if known_ns > ids.device.settled_ns and not ids.analysis.finished:
            continue
        if not _came_on(ids, owner, start_ns, end_ns):
            # A monitor has reported the intervals before `known_ns`, so the gap must reach into the next.
            gap_end_ns = due_ns if ids.analysis.job else known_ns
            who = title(ids.identify(owner))
            yield lifetime.first_ns, gap_end_ns, f"{who} created a context, which the trace does not show"


def _came_on(ids: Resolver, listed: Owner, start_ns: int, end_ns: int) -> bool:
    """Whether a stay that could be its own began then. On a quiet GPU that stay can still be under way."""
    device = ids.device
    if any(device.traced.has_any_within(traced, start_ns, end_ns) for traced in ids.candidate_pids(listed)):
        return True
    first = device.unrecorded[:1]
    return any(
        start_ns <= t_ns <= end_ns and ids.may_match(device.stay_owners.of(context, t_ns), listed)
        for t_ns, context in zip(first.start.tolist(), first.context.tolist(), strict=True)
    )


def _late_beginning(ids: Resolver) -> Iterator[tuple[int, int, str]]:
    """Whom the first record names as resident must have had a context when the trace began."""
    owner = ids.device.stay_owners.named_resident
    lifetime, span = owner and ids.lifetimes.get(owner), owner and ids.device.traced.whole(owner)
    if owner and lifetime and span and not lifetime.preexisting and lifetime.first_ns > span.start_ns:
        who = title(ids.identify(owner))
        yield span.start_ns, lifetime.first_ns, f"it shows {who} running before that had a context"


def _last_record_mismatch(ids: Resolver, evicts_idle: bool) -> Iterator[tuple[int, int, str]]:
    """The last record must fit its owner: a start if it is still there, and an end if it is gone."""
    last = ids.device.decoder.last
    if last is None or (owner := ids.device.stay_owners.of(last.context, last.t_ns)) in NOT_PROCESSES:
        return
    group = ids.matches.groups.get(owner)
    candidates = group.listed if group else {owner}
    lifetimes = [ids.lifetimes[candidate] for candidate in candidates if candidate in ids.lifetimes]
    finished, who = ids.analysis.finished, title(ids.identify(owner))
    if last.tag == Tag.START:
        exited = owner.process in ids.process_table.exits_ns
        is_gone = all(lifetime.gone_ns is not None for lifetime in lifetimes) if lifetimes else exited
        if is_gone and (finished or _end_is_overdue(ids, last, lifetimes)):
            yield last.t_ns, FOREVER, f"it still has {who} on the engine after that was gone"
    elif finished and not evicts_idle and lifetimes and all(_outlasts(ids, each, last) for each in lifetimes):
        yield last.t_ns, FOREVER, f"it ends with {who} leaving the engine, although that kept its context"


def _end_is_overdue(ids: Resolver, start: SwitchRecord, lifetimes: list[ContextLifetime]) -> bool:
    """While the trace is still being read. The first resident has no end, and MPS outlives its client."""
    gone_ns = max((lifetime.gone_ns or 0 for lifetime in lifetimes), default=0)
    has_an_end = start.context != RESIDENT_CONTEXT and not ids.has_mps
    return has_an_end and start.t_ns < gone_ns <= ids.device.settled_ns


def _outlasts(ids: Resolver, lifetime: ContextLifetime, end: SwitchRecord) -> bool:
    """Whether it stayed listed for longer than one that is going does, behind those that went before it."""
    if lifetime.gone_ns is None:
        return lifetime.last_ns > end.t_ns + timing.LISTED_AFTER_NS
    queue = [each for each in ids.lifetimes.values() if end.t_ns < (each.gone_ns or 0) <= lifetime.gone_ns]
    teardown_ns = timing.TEARDOWN_NS + timing.TEARDOWN_NS_EACH * len(queue[1:])
    teardown_ns += timing.TEARDOWN_NS_PER_GIB * sum((each.peak_memory_bytes or 0) >> 30 for each in queue)
    return lifetime.last_ns > end.t_ns + teardown_ns
