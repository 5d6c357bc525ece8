"""In a PID namespace, joins the trace's host pids to our own processes, by count and time.

Creating a context always shows in the trace, within half a second of the process's first listing. So where
as many pids are new in the trace as processes are new in the census, they are the same processes.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from gpuwitness.analysis.measure.device import Device
from gpuwitness.analysis.measure.occupancy import Span
from gpuwitness.analysis.measure.process_list import ContextLifetime
from gpuwitness.analysis.measure.process_table import NOT_PROCESSES, RESIDENT, Owner, ProcessTable
from gpuwitness.analysis.timing import CREATION_WORK_NS, LISTED_LATE_NS, MEMORY_LAG_NS, NEAR_LISTING_NS
from gpuwitness.evidence.engine import Tag
from gpuwitness.intervals import Interval
from gpuwitness.units import FOREVER

_Candidates = dict[Owner, list[Owner]]
"""For each listed process, the traced pids that could be it."""


@dataclass(frozen=True)
class Group:
    """Pids and processes that appeared together."""

    traced: frozenset[Owner]
    listed: frozenset[Owner]
    is_one_to_one: bool
    """They can be paired off, although we may not know who is who."""


@dataclass
class Matches:
    """The pids of the trace and the listed processes that appeared together."""

    groups: dict[Owner, Group] = field(default_factory=dict)
    """By each of its members, traced or listed."""

    def alias(self, owner: Owner) -> Owner:
        """The listed process that a traced owner is proven to be, else the owner itself."""
        group = self.groups.get(owner)
        return next(iter(group.listed)) if group and group.is_one_to_one and len(group.listed) == 1 else owner


def match(device: Device, process_table: ProcessTable, allow: Collection[str] = ()) -> Matches:
    """A host pid in `allow` is a neighbour by the user's word, and so no candidate."""
    matches = Matches()
    if not process_table.in_host_pid_namespace:
        for group in (*_known(device, process_table), *_groups(*_candidates(device, process_table, allow))):
            matches.groups |= dict.fromkeys(group.traced | group.listed, group)
        if last := _by_elimination(device, process_table, matches):
            matches.groups |= dict.fromkeys(last.traced | last.listed, last)
    return matches


def _known(device: Device, process_table: ProcessTable) -> Iterator[Group]:
    for key, pid in process_table.host_pids.items():
        traced, listed = Owner(pid), Owner(None, key)
        if traced in device.traced.spans and listed in device.process_list.lifetimes:
            yield Group(frozenset([traced]), frozenset([listed]), True)


def _by_elimination(device: Device, process_table: ProcessTable, matches: Matches) -> Group | None:
    """A context that is older than the trace, if one pid and one listed process are left over.

    A matched process must have taken the engine from it, so that it cannot work without a record. The used
    memory must show that nobody outside had a context as the pid came back.
    """
    listed, groups = device.process_list, matches.groups
    pids = [owner for owner in device.traced.spans if owner not in groups and owner != RESIDENT]
    processes = [owner for owner in listed.lifetimes if owner not in groups]
    pids = [owner for owner in pids if not (owner in processes and process_table.process(owner))]
    if len(pids) != 1 or len(processes) != 1 or not all(group.is_one_to_one for group in groups.values()):
        return None
    span, lifetime = device.traced.whole(pids[0]), listed.lifetimes[processes[0]]
    if not (span and process_table.process(processes[0])) or pids[0] in NOT_PROCESSES:
        return None
    if processes[0].process in process_table.host_pids:
        return None
    # The trace may begin with the end of a stay that was under way.
    starts_ns = (each.start_ns for each in device.traced.spans[pids[0]])
    back_ns = next((t_ns for t_ns in starts_ns if t_ns != device.stay_owners.attached_ns), span.start_ns)
    near = Interval(back_ns - LISTED_LATE_NS, back_ns + MEMORY_LAG_NS)
    is_old = lifetime.preexisting and lifetime.kinds == {"compute"} and _could_be(span, lifetime)
    was_evicted = any(each.end_ns <= back_ns for each in filter(None, map(device.traced.whole, groups)))
    is_alone = listed.memory.is_all_listed(near) and not any(map(near.touches, listed.pauses))
    is_proven = is_old and was_evicted and is_alone and near.end_ns <= device.settled_ns
    return Group(frozenset(pids), frozenset(processes), True) if is_proven else None


def _candidates(
    device: Device, process_table: ProcessTable, allow: Collection[str]
) -> tuple[_Candidates, _Candidates]:
    """Those that cannot be ruled out, and those of them that fit well enough to be proof."""
    pids = [owner for owner in device.traced.spans if not owner.process and owner not in NOT_PROCESSES]
    others = {*allow, *map(str, process_table.host_pids.values())}
    pids = [owner for owner in pids if str(owner.driver_pid) not in others]
    spans = {owner: span for owner in pids if (span := device.traced.whole(owner))}
    pids = sorted(spans, key=lambda owner: spans[owner].start_ns)
    starts = [spans[owner].start_ns for owner in pids]
    last = device.decoder.last
    resident = device.stay_owners.of(last.context, last.t_ns) if last and last.tag == Tag.START else None
    possible, fitting = {}, {}
    for owner, lifetime, born_ns in _newcomers(device, process_table):
        since_ns = min(lifetime.first_ns - NEAR_LISTING_NS, lifetime.absent_ns - LISTED_LATE_NS)
        earliest_ns, latest_ns = max(since_ns, born_ns), lifetime.first_ns + NEAR_LISTING_NS
        near = pids[bisect_left(starts, earliest_ns) : bisect_right(starts, latest_ns)]
        near = [pid for pid in near if _could_be(spans[pid], lifetime)]
        # Whoever is still on the engine has not gone. If nobody else is near, the trace may have stalled.
        left = [pid for pid in near if pid != resident or lifetime.gone_ns is None] or near
        fitting[owner] = [pid for pid in left if _fits(spans[pid], lifetime)]
        possible[owner] = fitting[owner] or left
    return possible, fitting


def _newcomers(device: Device, process_table: ProcessTable) -> Iterator[tuple[Owner, ContextLifetime, int]]:
    """Those whom we saw create a context that the trace names, and when they were born."""
    for owner, lifetime in device.process_list.lifetimes.items():
        process = process_table.process(owner)
        if not process or lifetime.preexisting or "mps" in lifetime.kinds:  # an MPS client creates none
            continue
        if process.key in process_table.host_pids:
            continue
        if not device.hides_other_users or (process_table.host and process.uid == process_table.host.uid):
            yield owner, lifetime, process.start_ns


def _could_be(span: Span, lifetime: ContextLifetime) -> bool:
    """It was neither done before the process came, nor at work long after it went."""
    gone_ns = FOREVER if lifetime.gone_ns is None else lifetime.gone_ns + NEAR_LISTING_NS
    return span.end_ns >= lifetime.absent_ns - LISTED_LATE_NS and span.last_start_ns <= gone_ns


def _fits(span: Span, lifetime: ContextLifetime) -> bool:
    """A process that is killed early has no pid in the trace, and must not be given a visitor's."""
    gone_ns = FOREVER if lifetime.gone_ns is None else lifetime.gone_ns
    is_in_time = span.start_ns <= gone_ns and span.end_ns <= gone_ns + NEAR_LISTING_NS
    return is_in_time and span.held_ns >= CREATION_WORK_NS


def _groups(candidates: _Candidates, fitting: _Candidates) -> Iterator[Group]:
    """Processes that compete for a pid belong together."""
    claimants: _Candidates = {}
    for process, pids in candidates.items():
        for pid in pids:
            claimants.setdefault(pid, []).append(process)
    unplaced = {process: None for process, pids in candidates.items() if pids}
    while unplaced:
        listed = [unplaced.popitem()[0]]
        for process in listed:  # it grows as we go
            for rival in (rival for pid in candidates[process] for rival in claimants[pid]):
                if rival in unplaced:
                    del unplaced[rival]
                    listed.append(rival)
        traced = frozenset(pid for process in listed for pid in candidates[process])
        is_one_to_one = len(traced) == len(listed) and _can_pair_off([fitting[process] for process in listed])
        yield Group(traced, frozenset(listed), is_one_to_one)


def _can_pair_off(wishes: list[list[Owner]]) -> bool:
    """Gives each process a pid of its own, moving earlier ones aside along a chain where it must."""
    owners: dict[Owner, int] = {}
    for newcomer in range(len(wishes)):
        came_from: dict[Owner, Owner | None] = dict.fromkeys(wishes[newcomer])
        queue = list(came_from)
        for pid in queue:  # it grows as we go
            if pid not in owners:
                break
            further = [other for other in wishes[owners[pid]] if other not in came_from]
            came_from |= dict.fromkeys(further, pid)
            queue += further
        else:
            return False
        while (previous := came_from[pid]) is not None:
            owners[pid], pid = owners[previous], previous
        owners[pid] = newcomer
    return True
