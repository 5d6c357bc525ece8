"""Who held a context on one GPU, and from when to when."""

from dataclasses import dataclass, field

from gpuwitness.analysis.roster import Party, Roster
from gpuwitness.analysis.series import Period
from gpuwitness.analysis.used_memory import UsedMemory
from gpuwitness.evidence.processes import SHORTEST_CONTEXT_NS, Census, ContextKind
from gpuwitness.units import MS, SECOND

LISTED_LATE_NS = 100 * MS
"""A process has been first listed as much as 68 ms after its first stay."""
PROMPT_NS = 250 * MS
"""Polls that are further apart than this cannot place a process's going."""
_CONTEXT_BYTES = 64 << 20
"""A process is listed with up to 32 MiB until it has been on the engine, and then with 100 MiB or more."""
_SLOW_ANSWER_NS = 2 * SECOND
"""A poll is stamped before the driver answers, so it can list a process that was born after that."""


@dataclass
class Tenure:
    absent_ns: int
    """The last poll without it, or failing that the first with it."""
    first_ns: int
    last_ns: int
    """The last poll that listed it."""
    from_the_start: bool
    """It was in the very first census, so we did not see it come."""
    gone_ns: int | None = None
    """The first poll after that, unless it is still listed."""
    proven_until_ns: int | None = None
    """The same, or the last poll with it if the next was late."""
    kinds: set[ContextKind] = field(default_factory=set)
    memory_bytes: int | None = None
    peak_memory_bytes: int | None = None

    @property
    def ended_early(self) -> bool:
        """It was seen only while its context was being created, so it need not have reached the engine."""
        is_small = self.peak_memory_bytes is not None and self.peak_memory_bytes < _CONTEXT_BYTES
        return is_small and self.last_ns - self.first_ns < 500 * MS

    def overlaps(self, start_ns: int, end_ns: int) -> bool:
        return self.first_ns <= end_ns and (self.gone_ns is None or self.gone_ns > start_ns)


class Holders:
    def __init__(self, roster: Roster) -> None:
        self.tenures: dict[Party, Tenure] = {}
        self.changes_ns: list[int] = []
        """When someone came or went."""
        self.memory_peaks: dict[frozenset[Party], dict[Party, int]] = {}
        """For each set of holders that was seen together, their memory when its sum was highest."""
        self.memory = UsedMemory()
        self.pauses: list[Period] = []
        """Between two polls, and long enough for a process to come, work and go."""
        self._recent: dict[Party, Tenure] = {}
        self._roster = roster
        self._listed: dict[int, Party] = {}
        self._started = False

    def add(self, census: Census) -> None:
        listed = {holder.pid: self._holder(holder.pid, census.t_ns) for holder in census.holders}
        previous_ns = census.t_ns if census.previous_ns is None else census.previous_ns
        for party in set(self._listed.values()) - set(listed.values()):
            tenure = self.tenures[party]
            tenure.last_ns = max(tenure.last_ns, census.previous_ns or 0)
            tenure.gone_ns, tenure.memory_bytes = census.t_ns, None
            tenure.proven_until_ns = previous_ns if census.t_ns - previous_ns > PROMPT_NS else census.t_ns
        for holder in census.holders:
            new = Tenure(previous_ns, census.t_ns, census.t_ns, from_the_start=not self._started)
            tenure = self._recent[listed[holder.pid]] = self.tenures.setdefault(listed[holder.pid], new)
            tenure.last_ns, tenure.memory_bytes = census.t_ns, holder.memory_bytes
            tenure.gone_ns = tenure.proven_until_ns = None
            tenure.kinds.update(holder.kinds)
            if holder.memory_bytes is not None:
                tenure.peak_memory_bytes = max(tenure.peak_memory_bytes or 0, holder.memory_bytes)
        polls = Period(previous_ns, census.t_ns)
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

    def during(self, period: Period) -> dict[Party, Tenure]:
        """For periods that come in the order of time."""
        self._recent = {
            p: t for p, t in self._recent.items() if t.gone_ns is None or t.gone_ns > period.start_ns
        }
        return {party: tenure for party, tenure in self._recent.items() if tenure.first_ns <= period.end_ns}

    def party(self, pid: int, t_ns: int) -> Party:
        """A holder stays who it was for as long as the driver lists it, unless its pid is reused."""
        party, known = self._roster.listed(pid, t_ns), self._listed.get(pid)
        if known is None:
            later = self._roster.listed(pid, t_ns + _SLOW_ANSWER_NS)
            return later if later.process and not party.process else party
        # In a namespace, another user's process gets a name only by chance. It must not pass for a newcomer.
        stays_unnamed = not (known.process or self._roster.shares_driver_pids)
        return party if party.process and not stays_unnamed else known

    def _holder(self, pid: int, t_ns: int) -> Party:
        """One that has left the list and exited does not come back: its pid is another's, hidden from us."""
        party = self.party(pid, t_ns)
        has_left = party in self.tenures and self.tenures[party].gone_ns is not None
        if has_left and party.process and self._roster.exits_ns.get(party.process, t_ns) < t_ns:
            return Party(pid)
        return party

    def peak_memory_bytes(self, parties: set[Party]) -> int | None:
        """The most that they were seen to hold at one time."""
        together = (sum(peak[p] for p in peak.keys() & parties) for peak in self.memory_peaks.values())
        alone = [size for p in parties & self.tenures.keys() if (size := self.tenures[p].peak_memory_bytes)]
        return max(*alone, *together) if alone else None

    def forget(self, before_ns: int) -> None:
        self.tenures = {p: t for p, t in self.tenures.items() if t.gone_ns is None or t.gone_ns >= before_ns}
        self.memory.forget(before_ns)
        self.pauses = [pause for pause in self.pauses if pause.end_ns >= before_ns]
        self.changes_ns = [t_ns for t_ns in self.changes_ns if t_ns >= before_ns]
        self.memory_peaks = {k: v for k, v in self.memory_peaks.items() if k <= self.tenures.keys()}
