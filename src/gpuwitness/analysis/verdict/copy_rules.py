"""The verdict on the copy and video engines, where a neighbour can do harm without a context switch."""

from collections.abc import Iterator
from functools import cached_property

from gpuwitness.analysis.measure.copies.counters import QUIET_SHARE
from gpuwitness.analysis.measure.process_table import UNSEEN, Owner
from gpuwitness.analysis.measure.series import busiest_second_percent
from gpuwitness.analysis.verdict.contention import Contention
from gpuwitness.analysis.verdict.phrases import who
from gpuwitness.analysis.verdict.reasons import reason
from gpuwitness.intervals import Interval
from gpuwitness.report import Reason
from gpuwitness.units import FOREVER, MS, format_duration

COPY_BUDGET_PERCENT = 1.0
"""Of the link's time, over the window and in each of its seconds, for the job's copies and anyone else's."""
OUTSIDE = "outside"
"""The word for `--allow` that stands for the holders outside our PID namespace."""
_HEAVY_SHARE = 10 * QUIET_SHARE
_OPENING_NS = 300 * MS
"""Long enough to hold a whole reading of the counters, or the end of a load sample."""
_EXCUSED = ("job", "allowed", "display")


class CopyRules:
    """Judges everyone who held a context in the window, and all traced work on the other engines."""

    def __init__(self, contention: Contention, window: Interval) -> None:
        self._contention, self._window = contention, window
        self._resolver, self._cast, self._rules = contention.resolver, contention.cast, contention.rules
        self._engines, self._memory = (
            self._resolver.device.other_engines,
            self._resolver.device.process_list.memory,
        )
        coverage = self._resolver.coverage("trace") or self._resolver.coverage("samples")
        self._untraced = coverage.blind_to if coverage else ()

    def reasons(self) -> Iterator[Reason]:
        yield from self._traced_work()
        for owner in (owner for owner in self._awake if self._resolver.belongs(owner) is False):
            if any(
                self._window.contains(when) for when, _ in self._memory.changes[owner].touching(self._window)
            ):
                yield reason("other_allocations", who=who(self._resolver, owner), allow=self._allow([owner]))
        if not (self._awake or self._has_outsider):
            return
        holders, allow = self._describe_holders(), self._allow(self._awake, self._has_outsider)
        if self._copies_began_before_the_job():
            yield reason("other_copies", holders=holders, allow=allow)
        elif room := self._room_for_copies():
            yield reason("copies_possible", holders=holders, room=room, allow=allow)

    @property
    def bound_percent(self) -> float | None:
        """The most of the link's time that others' copies can have taken, if the verdict rests on that."""
        has_bound = (self._awake or self._has_outsider) and self._engines.counters.pcie_bytes_per_second
        return self._link_percent() if has_bound else None

    def _traced_work(self) -> Iterator[Reason]:
        for (engine, owner), series in self._engines.work.items():
            work, role = series.touching(self._window), self._cast.role(owner)
            if not work or owner == UNSEEN or role in _EXCUSED:
                continue
            is_proven = role != "system" and (role == "other" or self._resolver.belongs(owner) is False)
            yield reason(
                "other_engine_work" if is_proven else "engine_work_unproven",
                who=who(self._resolver, owner),
                engine=engine,
                busy=format_duration(round(sum(busy_ns for _, busy_ns in work))),
                allow=self._allow([owner]),
            )

    @cached_property
    def _awake(self) -> list[Owner]:
        """The holders that may have submitted copies. One that computed has a reason of its own already."""
        if "copy" not in self._untraced:
            return []
        contention, awake = self._contention, []
        is_tolerated = contention.is_tolerated and self._engines.counters.pcie_bytes_per_second
        computed = {} if is_tolerated else contention.intruders
        for owner, lifetime in self._resolver.lifetimes.items():
            if self._cast.roles[owner] in _EXCUSED or not lifetime.overlaps(*self._window):
                continue
            if owner in computed or not computed.keys().isdisjoint(self._resolver.candidate_pids(owner)):
                continue
            # Creating a CUDA context shows in the trace, and a newcomer can copy only after that.
            is_newcomer = lifetime.kinds == {"compute"} and lifetime.absent_ns >= self._window.start_ns
            if is_newcomer and not is_tolerated and self._contention.doubts.evidence == "traced":
                continue
            if not (self._is_allowed_by_host_pid(owner) or self._engines.is_idle(owner, self._window)):
                awake.append(owner)
        return awake

    def _is_allowed_by_host_pid(self, owner: Owner) -> bool:
        traced = self._resolver.matches.groups[owner].traced if owner in self._resolver.matches.groups else ()
        return bool(traced) and all(self._cast.roles[each] == "allowed" for each in traced)

    @cached_property
    def _has_outsider(self) -> bool:
        """In a PID namespace the lists leave out everyone outside, but the used memory does not."""
        resolver = self._resolver
        lists_everyone = resolver.process_table.in_host_pid_namespace or resolver.clients
        if lists_everyone or "copy" not in self._untraced or OUTSIDE in self._rules.allow:
            return False
        return self._memory.has_unlisted_holder(self._window.start_ns) is not False

    def _copies_began_before_the_job(self) -> bool:
        """Heavy copying, from before the job had a context until after, with nobody excused to own it."""
        start_ns, link = self._window.start_ns, self._engines.counters.link
        others = (
            owner for owner, lifetime in self._resolver.lifetimes.items() if lifetime.first_ns < start_ns
        )
        if self._cast.job_was_there_first or any(self._cast.roles[owner] in _EXCUSED for owner in others):
            return False
        before, after = (
            Interval(start_ns - 2 * _OPENING_NS, start_ns),
            Interval(start_ns, start_ns + 2 * _OPENING_NS),
        )
        last = [ns / when.length_ns for when, ns in link.touching(before) if when.end_ns <= start_ns][-1:]
        first = [ns / when.length_ns for when, ns in link.touching(after) if self._window.contains(when)][:1]
        return len(last + first) == 2 and min(last + first) > _HEAVY_SHARE

    @cached_property
    def _held(self) -> Interval:
        """The part of the window in which any of the holders in doubt was there."""
        if self._has_outsider:
            return self._window
        lifetimes = [self._resolver.lifetimes[owner] for owner in self._awake]
        start_ns, end_ns = min(t.absent_ns for t in lifetimes), max(t.gone_ns or FOREVER for t in lifetimes)
        return Interval(max(start_ns, self._window.start_ns), min(end_ns, self._window.end_ns))

    def _room_for_copies(self) -> str | None:
        """Why the device's counters do not rule them out."""
        engines = self._engines
        if not engines.counters.pcie_bytes_per_second:
            return "there are no counters of the GPU's traffic"
        if "video" in self._untraced or engines.work["video", UNSEEN].touching(self._held):
            return "the video engines were not traced"
        peak = busiest_second_percent(engines.counters.most_link_ns(self._held))
        if (percent := max(self._link_percent(), peak)) > COPY_BUDGET_PERCENT:
            return f"the link may have been up to {percent:.1f}% busy with copies, the job's included"
        if any(engines.copy_load.touching(Interval(self._held.start_ns - _OPENING_NS, self._held.end_ns))):
            return "the GPU had load that was not on its graphics and compute engine"
        if self._was_loaded_before_the_job():
            return "the GPU was under load just before the job came"
        if any(map(self._held.touches, self._resolver.census_pauses)):
            return "the used memory went unread for long enough to hide allocations"
        if any(self._memory.unexplained_changes(self._held)):
            return "memory was allocated or freed that the lists do not account for"
        return None

    def _was_loaded_before_the_job(self) -> bool:
        """Without GPM, such load may be a loop of allocations that the job's own load then hides."""
        start_ns = self._window.start_ns
        slots = self._engines.unknown_load.touching(Interval(start_ns - _OPENING_NS, start_ns))
        return any(busy_ns > slot.shared_ns(self._window) for slot, busy_ns in slots)

    def _link_percent(self) -> float:
        link_ns = sum(ns for _, ns in self._engines.counters.most_link_ns(self._held))
        return min(100, 100 * link_ns / max(self._window.length_ns, 1))

    def _describe_holders(self) -> str:
        sleep = self._resolver.analysis.sleep
        states = {True: "was not asleep throughout", False: "its threads cannot be seen"}
        holders = [
            f"{who(self._resolver, owner)} held a context and {states[sleep.is_visible(owner.process)]}"
            for owner in self._awake[:3]
        ]
        if len(self._awake) > 3:
            holders.append(f"so did {len(self._awake) - 3:,} more")
        if self._has_outsider:
            holders.append("A process outside this PID namespace may have held a context")
        return ". ".join(holders)

    def _allow(self, owners: list[Owner], outside: bool = False) -> str:
        clients = self._resolver.clients
        pids = (
            clients[p].pid if p in clients else p.process[0] if p.process else p.driver_pid for p in owners
        )
        return " ".join(f"--allow {word}" for word in [*pids, *[OUTSIDE] * outside])
