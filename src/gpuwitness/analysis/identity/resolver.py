"""The one place that says who an owner of GPU time is, and whether it is part of the job.

In the host's PID namespace the trace and the process list have our own pids. In another, `by_count` matches
them, and under WSL2 `by_name`. Later stages ask here, and need not know which.
"""

import posixpath
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from gpuwitness.analysis.identity.by_count import Group, match
from gpuwitness.analysis.identity.by_name import GuestMatcher
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.device import Device
from gpuwitness.analysis.measure.process_list import ContextLifetime
from gpuwitness.analysis.measure.process_table import HIDDEN, NOT_PROCESSES, RESIDENT, Owner
from gpuwitness.analysis.timing import (
    CREATION_WORK_NS,
    LISTED_LATE_NS,
    MEMORY_LAG_NS,
    NEAR_LISTING_NS,
    SOONEST_STAY_NS,
)
from gpuwitness.evidence.coverage import Coverage, Kind
from gpuwitness.evidence.job import JobScope
from gpuwitness.evidence.processes import SHORTEST_CONTEXT_NS, Process
from gpuwitness.intervals import Interval
from gpuwitness.report.arguments import script_of
from gpuwitness.report.labels import Identity
from gpuwitness.units import FOREVER


class Resolver:
    """For one GPU. A host pid in `allow` is a neighbour by the user's word."""

    def __init__(self, analysis: Analysis, device: Device, allow: Collection[str] = ()) -> None:
        self.analysis, self.device, self.uuid = analysis, device, device.gpu.uuid
        self.process_table, self.clients = analysis.process_table, analysis.clients.by_owner
        self.lifetimes, self.census_pauses = device.process_list.lifetimes, device.process_list.pauses
        self.matches = match(device, self.process_table, allow)
        self.guests = GuestMatcher(analysis, self.is_job)
        self.pids_are_ours = self.process_table.in_host_pid_namespace
        self.matches_by_name = bool(self.clients)
        self.lists_everyone = self.pids_are_ours or self.matches_by_name
        self._traced = device.traced

    def coverage(self, kind: Kind) -> Coverage | None:
        intervals = self.analysis.coverage_log.intervals(self.uuid, kind)
        return intervals[-1].coverage if intervals else None

    # Who is who

    def identify(self, owner: Owner, *aliases: Owner) -> Identity:
        """A client's number is our own invention, so it is given by its pid in Windows or the guest."""
        process, client = self.process(owner), self.clients.get(owner)
        pid, name = (process.pid, process.name) if process else (None, None)
        script = script_of(name, process.command) if process else None
        rank = self._rank(owner)
        if client:
            name = name or client.name
            why = None if name else "gone when we looked"
            return Identity(pid, client.pid, name, client.place, why, script, rank)
        if not process and self.pids_are_ours and owner not in NOT_PROCESSES:
            pid = owner.driver_pid
        pids = (each.driver_pid for each in (owner, *aliases) if (each.driver_pid or 0) >= 0)
        driver_pid = next((each for each in pids if each is not None), None)
        return Identity(pid, driver_pid, name, None, None if name else self._why_unnamed(owner), script, rank)

    def _why_unnamed(self, owner: Owner) -> str:
        if owner in NOT_PROCESSES:
            return NOT_PROCESSES[owner]
        if self.pids_are_ours or self.process(owner):
            return "name not readable"
        if owner in self.matches.groups:
            return "one of several that came together"
        return "outside this PID namespace, or unmatched"

    def matched_by_count(self, owner: Owner) -> Owner:
        """The listed process that came with it, unless it may be the job's instead. Else itself."""
        group = self.matches.groups.get(owner)
        is_doubtful = group and self.analysis.job and self._group_belongs[group] is None
        return owner if is_doubtful else self.matches.alias(owner)

    def as_listed(self, owner: Owner) -> Owner:
        """The process of ours that it is proven to be, else itself. Its kernels are kept under this."""
        return self.guests.alias(self.matched_by_count(owner))

    def process(self, owner: Owner) -> Process | None:
        return self.process_table.process(self.as_listed(owner))

    def names(self, owner: Owner) -> set[str]:
        """The kernel keeps only 15 characters of a name, so the command's counts too."""
        process, client = self.process(owner), self.clients.get(owner)
        names = (process.name, *map(posixpath.basename, process.command[:1])) if process else ()
        return {name for name in (*names, client and client.name) if name}

    def lifetime(self, owner: Owner) -> ContextLifetime | None:
        return self.lifetimes.get(self.matched_by_count(owner))

    @cached_property
    def owners(self) -> list[Owner]:
        """Everyone who was traced or listed."""
        return list(dict.fromkeys([*self._traced.spans, *self.lifetimes]))

    def may_match(self, traced: Owner, listed: Owner) -> bool:
        """Whether an owner of the trace may be this one of the process list."""
        if traced == HIDDEN:
            return self.is_hidden(listed)
        if traced == RESIDENT:
            return listed in self.lifetimes and self.lifetimes[listed].preexisting
        if traced in NOT_PROCESSES:
            return False
        if group := self.matches.groups.get(listed):
            return traced in group.traced
        if listed.driver_pid is None and not traced.process:  # in a namespace, and matched to no pid
            return traced not in self.matches.groups
        return traced == listed or (traced.driver_pid == listed.driver_pid and not traced.process)

    def candidate_pids(self, listed: Owner) -> Iterator[Owner]:
        """Every owner of the trace that `may_match` it. On the host only four can, however many there are."""
        spans, pid = self._traced.spans, listed.driver_pid
        few = pid is not None and listed not in self.matches.groups
        candidates = (HIDDEN, RESIDENT, listed, Owner(pid)) if few else spans
        return (traced for traced in candidates if traced in spans and self.may_match(traced, listed))

    def is_hidden(self, listed: Owner) -> bool:
        """Whether the trace shows it only as pid 0."""
        trace, process = self.coverage("trace"), self.process_table.process(listed)
        is_named = listed in self._traced.spans and listed != self.device.stay_owners.resident
        if not (trace and trace.hides_other_users) or is_named:
            return False
        host = self.process_table.host
        return process is None or host is None or process.uid != host.uid

    def residents_at(self, t_ns: int) -> list[Owner]:
        return self._traced.holders_at(t_ns)

    @property
    def first_resident_came_back(self) -> bool:
        """A sample names it as resident when the trace began, but the first record has it coming on."""
        first = self.device.stay_owners.first_started
        return first is not None and first == self.device.stay_owners.resident

    # What the process list shows

    @cached_property
    def has_mps(self) -> bool:
        return any("mps" in lifetime.kinds for lifetime in self.lifetimes.values())

    @cached_property
    def lists_kinds(self) -> bool:
        """Whether it tells graphics contexts from compute contexts."""
        return any(lifetime.kinds - {"mps"} for lifetime in self.lifetimes.values())

    @cached_property
    def lists_host_pids(self) -> bool:
        """Some drivers do not translate it for a PID namespace. Then it has pids of the trace."""
        traced = self._traced.spans.keys() - {self.device.stay_owners.resident}
        return not (self.lists_everyone or traced.isdisjoint(self.lifetimes))

    @cached_property
    def hidden_by_proc(self) -> list[ContextLifetime]:
        """The listed processes that we may not look at, as with `hidepid`, and that may be the job's."""
        job, end = self.analysis.job, self.analysis.job_end
        is_attached = any(scope != JobScope() for scope in self.analysis.job_scopes)
        is_attached |= bool(job and len(job.roots) > 1) or bool(end and end.status is None)
        nameless = (lifetime for owner, lifetime in self.lifetimes.items() if not owner.process)
        return [lifetime for lifetime in nameless if is_attached or not lifetime.preexisting]

    def escaped_census(self, traced: Owner) -> bool:
        """Whether it may have created a context, worked and gone between two polls that were far apart."""
        span = self._traced.whole(traced)
        if span is None or span.held_ns < CREATION_WORK_NS:
            return False
        stays = Interval(span.start_ns + LISTED_LATE_NS, span.last_start_ns)
        return any(pause.contains(stays) for pause in self.census_pauses)

    def hidden_pauses(self, period: Interval) -> list[Interval]:
        """The pauses between polls in which a process may have done that behind pid 0."""
        spans = ((p, self._traced.within(HIDDEN, *p)) for p in self.census_pauses if p.touches(period))
        return [pause for pause, span in spans if span and span.held_ns >= CREATION_WORK_NS]

    # The job

    def is_job(self, process: Process) -> bool:
        return self._is_own(process) or self._other_rank(process) is not None

    def _rank(self, owner: Owner) -> int | None:
        """By its own word, or else by that of a launcher that started one gpuwitness for each rank."""
        job, process = self.analysis.job, self.process(owner)
        if (own := self.analysis.kernels.ranks.get(process.pid if process else owner.driver_pid)) is not None:
            return own
        if not (job and process):
            return None
        return job.rank if self._is_own(process) else self._other_rank(process)

    @cached_property
    def other_ranks(self) -> set[Owner]:
        """Those of `job_owners` that another gpuwitness started."""
        candidates = {owner: self._candidates(owner) for owner in self.job_owners}
        return {owner for owner, found in candidates.items() if found and not any(map(self._is_own, found))}

    def _candidates(self, owner: Owner) -> list[Process]:
        """The process that one of the job's owners is, or the several of which it is one."""
        if process := self.process(owner):
            return [process]
        group = self.matches.groups.get(owner)
        listed = group.listed if group else self.guests.candidates.get(owner, ())
        return list(filter(None, map(self.process_table.process, listed)))

    def _is_own(self, process: Process) -> bool:
        job, scopes = self.analysis.job, self.analysis.job_scopes
        return bool(job and process.is_under(job.roots)) or any(scope.includes(process) for scope in scopes)

    def _other_rank(self, process: Process) -> int | None:
        scopes = self.analysis.job_scopes
        if any(process.is_under(scope.duplicate_ranks) for scope in scopes):
            return None
        ranks = (each for scope in scopes for each in scope.ranks)
        return next((rank for root, rank in ranks if process.is_under([root])), None)

    def belongs(self, owner: Owner) -> bool | None:
        """Whether it is part of the job. None if that is proven neither way."""
        if self.analysis.job is None:
            return False
        if owner in self.clients:
            return self.guests.belongs(owner)
        if process := self.process_table.process(owner):
            return self.is_job(process)
        if owner in NOT_PROCESSES or self.pids_are_ours:
            return None
        if group := self.matches.groups.get(owner):
            return self._group_belongs[group]
        return None if owner not in self._traced.spans or self._may_be_jobs(owner) else False

    @cached_property
    def job_owners(self) -> set[Owner]:
        return set(filter(self.belongs, self.owners))

    @cached_property
    def job_had_context_before(self) -> bool:
        """One of its contexts is older than our watching, so it may hold the engine without any record."""
        start_ns, listed = self.analysis.job_period.start_ns, self.job_owners & self.lifetimes.keys()
        return any(self.lifetimes[owner].first_ns <= start_ns for owner in listed)

    @property
    def job_was_alone(self) -> bool:
        """Nobody else had a context when the watching began."""
        earlier = {owner for owner, lifetime in self.lifetimes.items() if lifetime.preexisting}
        return self.pids_are_ours and earlier <= self.job_owners

    @cached_property
    def job_uses_mps(self) -> bool:
        """A job that was never listed while there were clients may have been one, too briefly to be seen."""
        if listed := self.job_owners & self.lifetimes.keys():
            return any("mps" in self.lifetimes[owner].kinds for owner in listed)
        return self.has_mps and bool(self.job_owners)

    @property
    def job_has_kernels(self) -> bool:
        return any(map(self.belongs, self.analysis.kernels.on(self.uuid)))

    @cached_property
    def may_hide_part_of_job(self) -> bool:
        """In a namespace we may not look at another user's process, so it may be the job's."""
        is_possible = self.analysis.job and not self.pids_are_ours and HIDDEN in self._traced.spans
        return bool(is_possible and self.hidden_by_proc)

    def outlived_the_command(self, listed: Owner) -> bool:
        job, end = self.analysis.job, self.analysis.job_end
        if not (job and end and end.status is not None and listed in self.job_owners):
            return False
        started = [JobScope(roots=job.roots[:1]), *(s for s in self.analysis.job_scopes if s.started)]
        alive = (p for p in self._candidates(listed) if p.key not in self.process_table.exits_ns)
        return self.lifetimes[listed].gone_ns is None and any(s.includes(p) for p in alive for s in started)

    def ran_after_leaving(self, traced: Owner) -> bool:
        group = self.matches.groups.get(traced)
        listed, pids = (group.listed, group.traced) if group else ({traced}, {traced})
        gone = [_may_be_gone_ns(self.lifetimes[each]) for each in listed if each in self.lifetimes]
        if not gone and traced.process:
            gone = [self.process_table.exits_ns.get(traced.process, FOREVER)]
        span = None if traced in self.clients else self._traced.whole(traced)
        if span and traced not in self.lifetimes and self.pids_are_ours and self.escaped_census(traced):
            gone = [min([*gone, span.start_ns + SHORTEST_CONTEXT_NS])]
        if not (span and gone):
            return False
        remaining = sum(span.last_start_ns <= gone_ns + SOONEST_STAY_NS for gone_ns in gone)
        if remaining == len(gone):
            return False
        # Of several that came together it may be one that left, if too few remain or a stranger has come.
        since = Interval(min(gone), span.last_start_ns + MEMORY_LAG_NS)
        spans = filter(None, map(self._traced.whole, pids))
        at_work = sum(each.last_start_ns >= span.last_start_ns for each in spans)
        return at_work > remaining or self.device.process_list.memory.may_have_unlisted_newcomer(since)

    @cached_property
    def _preexisting(self) -> list[ContextLifetime]:
        return [each for each in self.lifetimes.values() if each.preexisting]

    def may_be_mismatched(self, listed: Owner) -> bool:
        """Its first context may never have run, and another process may have first run at that time."""
        group, lifetime = self.matches.groups.get(listed), self.lifetimes.get(listed)
        if not (group and lifetime):
            return False
        may_yet_run = lifetime.first_ns + NEAR_LISTING_NS > self.analysis.job_period.end_ns
        if may_yet_run and lifetime.gone_ns is None and not self.belongs(listed):
            return True
        spans = filter(None, map(self._traced.whole, group.traced))
        times_ns = [lifetime.first_ns, lifetime.last_ns, *(span.start_ns for span in spans)]
        period = Interval(min(times_ns), max(times_ns))
        memory = self.device.process_list.memory
        has_rival = any(each.overlaps(*period) for each in self._preexisting)
        has_rival |= any(map(period.touches, self.census_pauses)) or not memory.is_all_listed(period)
        return (lifetime.ended_early or lifetime.came_back_after_ending_early) and has_rival

    def more_pids_than_processes(
        self, traced: Collection[Owner], others: Iterable[Owner]
    ) -> tuple[int, int] | None:
        """Counts the pids, and the job's processes and the `others` that could be behind them."""
        if self.pids_are_ours and not self.clients:
            return None
        processes = {listed for listed in others if any(self.may_match(pid, listed) for pid in traced)}
        for pid in traced:
            processes |= self._unaccounted_job_processes(pid)
            if group := self.matches.groups.get(pid):
                processes |= group.listed & self.job_owners
        pids = sum(not self.escaped_census(pid) for pid in traced)
        return (pids, len(processes)) if pids > len(processes) else None

    def _may_be_jobs(self, traced: Owner) -> bool:
        return self.escaped_census(traced) or bool(self._unaccounted_job_processes(traced))

    @cached_property
    def _group_belongs(self) -> dict[Group, bool | None]:
        """Once for each group: processes that follow each other closely form a single one."""
        found = {}
        for group in set(self.matches.groups.values()):
            answers = {self.belongs(listed) for listed in group.listed}
            # A stranger without a pid in the trace may have been given that of an older process of the job.
            is_doubtful = answers == {False} and any(map(self.may_be_mismatched, group.listed))
            if group.is_one_to_one and not is_doubtful:
                found[group] = answers.pop() if len(answers) == 1 else None
            else:
                is_foreign = answers == {False} and not any(map(self._may_be_jobs, group.traced))
                found[group] = False if is_foreign else None
        return found

    def _unaccounted_job_processes(self, traced: Owner) -> set[Owner]:
        """In a PID namespace, the job's processes that could be behind a host pid that matches none."""
        if traced in self.clients:
            return self.guests.suspects.get(traced, set())
        if (span := self._traced.whole(traced)) is None:
            return set()
        candidates = {owner for owner, t in self.lifetimes.items() if t.overlaps(span.start_ns, span.end_ns)}
        # A working process list would have shown a process that kept a context for long.
        is_long = span.last_start_ns - span.start_ns > 2 * NEAR_LISTING_NS
        if not (is_long and any(map(self.process_table.process, self.lifetimes))):
            scans = (s for s in self.process_table.openers if s.t_ns >= span.start_ns - NEAR_LISTING_NS)
            if scan := next(scans, None):
                candidates |= {Owner(None, key) for key in scan.processes}
        return {
            owner
            for owner in candidates
            if (process := self.process_table.process(owner))
            and self.is_job(process)
            and process.start_ns <= span.start_ns
            and not self._has_its_pid(owner)
        }

    def _has_its_pid(self, listed: Owner) -> bool:
        group = self.matches.groups.get(listed)
        return bool(group and group.is_one_to_one) and not self.may_be_mismatched(listed)


def _may_be_gone_ns(lifetime: ContextLifetime) -> int:
    """In a long pause between two polls, it can leave and another come under its pid."""
    return min(lifetime.gone_ns, lifetime.last_ns + SHORTEST_CONTEXT_NS) if lifetime.gone_ns else FOREVER
