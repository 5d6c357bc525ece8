"""Who held a context on one GPU, and from when to when."""

from dataclasses import dataclass, field

from gpuwitness.analysis.measure.copies.used_memory import UsedMemory
from gpuwitness.analysis.measure.process_table import Owner, ProcessTable
from gpuwitness.analysis.timing import NEAR_LISTING_NS, PROMPT_POLL_NS, SLOW_ANSWER_NS
from gpuwitness.evidence.processes import SHORTEST_CONTEXT_NS, Census, ContextKind
from gpuwitness.intervals import Interval
from gpuwitness.units import FOREVER

_CONTEXT_BYTES = 64 << 20
"""A process is listed with up to 32 MiB until it has been on the engine, and then with 100 MiB or more."""


@dataclass
class ContextLifetime:
    """From when to when the driver listed one process, and with what."""

    absent_ns: int
    """The last poll without it, or failing that the first with it."""
    first_ns: int
    last_ns: int
    """The last poll that listed it."""
    preexisting: bool
    """It was in the first census, or a monitor's first after a break, so we did not see it come."""
    gone_ns: int | None = None
    """The first poll after that, unless it is still listed."""
    proven_until_ns: int | None = None
    """The same, or the last poll with it if the next was late."""
    gone_by_ns: int = FOREVER
    """The latest that it can have gone. The driver may answer a poll at any time before the next."""
    kinds: set[ContextKind] = field(default_factory=set)
    memory_bytes: int | None = None
    peak_memory_bytes: int | None = None
    came_back_after_ending_early: bool = False
    """It had `ended_early`, and then created another context."""

    @property
    def ended_early(self) -> bool:
        """It was seen only while its context was being created, so it need not have reached the engine."""
        is_small = self.peak_memory_bytes is not None and self.peak_memory_bytes < _CONTEXT_BYTES
        return is_small and self.last_ns - self.first_ns < NEAR_LISTING_NS

    def overlaps(self, start_ns: int, end_ns: int) -> bool:
        return self.first_ns <= end_ns and (self.gone_ns is None or self.gone_ns > start_ns)

    def may_overlap(self, start_ns: int, end_ns: int) -> bool:
        return self.first_ns <= end_ns and self.gone_by_ns > start_ns


class ProcessList:
    """The driver's list of the processes that hold a context on one GPU, over time."""

    def __init__(self, process_table: ProcessTable) -> None:
        self.lifetimes: dict[Owner, ContextLifetime] = {}
        self.changes_ns: list[int] = []
        """When someone came or went."""
        self.memory_peaks: dict[frozenset[Owner], dict[Owner, int]] = {}
        """For each set of holders that was seen together, their memory when its sum was highest."""
        self.memory = UsedMemory()
        self.pauses: list[Interval] = []
        """Between two polls, and long enough for a process to come, work and go."""
        self._recent: dict[Owner, ContextLifetime] = {}
        self._last_gone: list[ContextLifetime] = []
        self._process_table = process_table
        self._listed: dict[int, Owner] = {}
        self._started = False

    def begin_again(self) -> None:
        """The lists went unread, so we did not see those come who are new in the next."""
        self._started = False

    def add(self, census: Census) -> None:
        listed = {holder.pid: self._holder(holder.pid, census.t_ns) for holder in census.holders}
        previous_ns = census.t_ns if census.previous_ns is None else census.previous_ns
        for lifetime in self._last_gone:
            if lifetime.gone_ns == previous_ns:
                lifetime.gone_by_ns = census.t_ns
        gone = set(self._listed.values()) - set(listed.values())
        self._last_gone = [self.lifetimes[owner] for owner in gone]
        self._process_table.unlisted.update(owner.process for owner in gone)
        for lifetime in self._last_gone:
            lifetime.last_ns = max(lifetime.last_ns, census.previous_ns or 0)
            lifetime.gone_ns, lifetime.memory_bytes = census.t_ns, None
            lifetime.gone_by_ns = census.t_ns + SHORTEST_CONTEXT_NS  # a later next poll is always recorded
            is_late = census.t_ns - previous_ns > PROMPT_POLL_NS
            lifetime.proven_until_ns = previous_ns if is_late else census.t_ns
        for holder in census.holders:
            new = ContextLifetime(previous_ns, census.t_ns, census.t_ns, preexisting=not self._started)
            lifetime = self._recent[listed[holder.pid]] = self.lifetimes.setdefault(listed[holder.pid], new)
            lifetime.came_back_after_ending_early |= lifetime.gone_ns is not None and lifetime.ended_early
            lifetime.last_ns, lifetime.memory_bytes = census.t_ns, holder.memory_bytes
            lifetime.gone_ns = lifetime.proven_until_ns = None
            lifetime.gone_by_ns = FOREVER
            lifetime.kinds.update(holder.kinds)
            if holder.memory_bytes is not None:
                lifetime.peak_memory_bytes = max(lifetime.peak_memory_bytes or 0, holder.memory_bytes)
        polls = Interval(previous_ns, census.t_ns)
        if polls.length_ns > SHORTEST_CONTEXT_NS:
            self.pauses.append(polls)
        self.memory.add_lists({listed[holder.pid]: holder for holder in census.holders}, polls)
        if census.used_bytes:
            self.memory.add_used(census.used_bytes, polls)
        if listed != self._listed:
            self.changes_ns.append(census.t_ns)
        self._listed, self._started = listed, True
        memory = {listed[h.pid]: h.memory_bytes for h in census.holders if h.memory_bytes is not None}
        if sum(memory.values()) > sum(self.memory_peaks.get(frozenset(memory), {}).values()):
            self.memory_peaks[frozenset(memory)] = memory

    def during(self, period: Interval) -> dict[Owner, ContextLifetime]:
        """For periods that come in the order of time."""
        self._recent = {p: t for p, t in self._recent.items() if (t.gone_ns or FOREVER) > period.start_ns}
        return {owner: t for owner, t in self._recent.items() if t.first_ns <= period.end_ns}

    def owner(self, pid: int, t_ns: int) -> Owner:
        """A holder stays who it was for as long as the driver lists it, unless its pid is reused."""
        owner, known = self._process_table.listed(pid, t_ns), self._listed.get(pid)
        if known is None:
            later = self._process_table.listed(pid, t_ns + SLOW_ANSWER_NS)
            return later if later.process and not owner.process else owner
        # In a namespace, another user's process gets a name only by chance. It must not pass for a newcomer.
        stays_unnamed = not (known.process or self._process_table.in_host_pid_namespace)
        return owner if owner.process and not stays_unnamed else known

    def _holder(self, pid: int, t_ns: int) -> Owner:
        """One that has left a list and exited does not come back: its pid is another's, hidden from us."""
        owner, table = self.owner(pid, t_ns), self._process_table
        has_left = owner.process in table.unlisted and owner != self._listed.get(pid)
        # The exit may be noticed only in the poll that lists the pid again, and so be stamped after it.
        return Owner(pid) if has_left and owner.process in table.exits_ns else owner

    def peak_memory_bytes(self, owners: set[Owner]) -> int | None:
        """The most that they were seen to hold at one time."""
        together = (sum(peak[p] for p in peak.keys() & owners) for peak in self.memory_peaks.values())
        sizes = (self.lifetimes[owner].peak_memory_bytes for owner in owners & self.lifetimes.keys())
        alone = list(filter(None, sizes))
        return max(*alone, *together) if alone else None

    def forget(self, before_ns: int) -> None:
        self.lifetimes = {p: t for p, t in self.lifetimes.items() if (t.gone_ns or FOREVER) >= before_ns}
        self.memory.forget(before_ns)
        self.pauses = [pause for pause in self.pauses if pause.end_ns >= before_ns]
        self.changes_ns = [t_ns for t_ns in self.changes_ns if t_ns >= before_ns]
        self.memory_peaks = {k: v for k, v in self.memory_peaks.items() if k <= self.lifetimes.keys()}
