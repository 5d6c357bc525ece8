"""One GPU's evidence with identities joined: the common ground of the verdict and the report."""

from collections.abc import Collection, Iterator
from functools import cached_property

from gpuwitness.analysis.identity.by_count import CREATION_NS, WITHIN_NS, Group, match
from gpuwitness.analysis.identity.by_name import GuestMatcher
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.device import Device
from gpuwitness.analysis.measure.process_list import LISTED_LATE_NS, ContextLifetime
from gpuwitness.analysis.measure.process_table import HIDDEN, NOT_PROCESSES, RESIDENT, Owner
from gpuwitness.evidence.coverage import Coverage, Kind
from gpuwitness.evidence.processes import Process
from gpuwitness.intervals import Interval


class Resolver:
    def __init__(self, analysis: Analysis, device: Device, allow: Collection[str] = ()) -> None:
        self.analysis, self.device = analysis, device
        self.uuid, self.process_table = device.gpu.uuid, analysis.process_table
        self.lifetimes = device.process_list.lifetimes
        self.matches = match(device, analysis.process_table, allow)
        self.clients, self.guests = analysis.clients.by_owner, GuestMatcher(analysis, self.is_job)

    def coverage(self, kind: Kind) -> Coverage | None:
        intervals = self.analysis.coverage_log.intervals(self.uuid, kind)
        return intervals[-1].coverage if intervals else None

    def process(self, owner: Owner) -> Process | None:
        return self.process_table.process(self.guests.alias(self.matches.alias(owner)))

    def name(self, owner: Owner) -> str | None:
        return process.name if (process := self.process(owner)) else None

    def lifetime(self, owner: Owner) -> ContextLifetime | None:
        return self.lifetimes.get(self.matches.alias(owner))

    def may_match(self, traced: Owner, listed: Owner) -> bool:
        """Whether an owner of the trace may stand for one of the census."""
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
        spans, pid = self.device.traced.spans, listed.driver_pid
        few = pid is not None and listed not in self.matches.groups
        suspects = (HIDDEN, RESIDENT, listed, Owner(pid)) if few else spans
        return (traced for traced in suspects if traced in spans and self.may_match(traced, listed))

    def is_hidden(self, listed: Owner) -> bool:
        """Whether the trace shows it only as pid 0."""
        trace, process, host = (
            self.coverage("trace"),
            self.process_table.process(listed),
            self.process_table.host,
        )
        is_named = listed in self.device.traced.spans and listed != self.device.stay_owners.resident
        if not (trace and trace.hides_other_users) or is_named:
            return False
        return process is None or host is None or process.uid != host.uid

    @cached_property
    def owners(self) -> list[Owner]:
        """Everyone who was traced or listed."""
        return list(dict.fromkeys([*self.device.traced.spans, *self.lifetimes]))

    @cached_property
    def job_owners(self) -> set[Owner]:
        return {owner for owner in self.owners if self.belongs(owner)}

    def belongs(self, owner: Owner) -> bool | None:
        """Whether it is part of the job. None if that is proven neither way."""
        if self.analysis.job is None:
            return False
        if owner in self.clients:
            return self.guests.belongs(owner)
        if process := self.process_table.process(owner):
            return self.is_job(process)
        if owner in NOT_PROCESSES or self.process_table.in_host_pid_namespace:
            return None
        if group := self.matches.groups.get(owner):
            return self._group_belongs[group]
        return None if owner not in self.device.traced.spans or self._may_be_jobs(owner) else False

    def _may_be_jobs(self, traced: Owner) -> bool:
        return self.escaped_census(traced) or bool(self.unaccounted_job_processes(traced))

    def escaped_census(self, traced: Owner) -> bool:
        """Whether it may have created a context, worked and gone between two polls that were far apart."""
        span = self.device.traced.whole(traced)
        if not span or span.held_ns < CREATION_NS:
            return False
        return any(
            pause.start_ns - LISTED_LATE_NS <= span.start_ns and span.last_start_ns <= pause.end_ns
            for pause in self.census_pauses
        )

    def hidden_pauses(self, period: Interval) -> list[Interval]:
        """Those in which a process may have created a context, worked and gone behind pid 0."""
        spans = ((p, self.device.traced.within(HIDDEN, *p)) for p in self.census_pauses if p.touches(period))
        return [pause for pause, span in spans if span and span.held_ns >= CREATION_NS]

    @cached_property
    def has_mps(self) -> bool:
        return any("mps" in lifetime.kinds for lifetime in self.lifetimes.values())

    @cached_property
    def lists_kinds(self) -> bool:
        """Whether the lists tell graphics contexts from compute contexts."""
        return any(lifetime.kinds - {"mps"} for lifetime in self.lifetimes.values())

    @property
    def census_pauses(self) -> list[Interval]:
        return self.device.process_list.pauses

    @cached_property
    def lists_host_pids(self) -> bool:
        """Some drivers do not translate their lists for a PID namespace. Then trace and census agree."""
        traced = self.device.traced.spans.keys() - {self.device.stay_owners.resident}
        is_namespace = not (self.process_table.in_host_pid_namespace or self.clients)
        return is_namespace and not traced.isdisjoint(self.lifetimes)

    @cached_property
    def _group_belongs(self) -> dict[Group, bool | None]:
        """Once for each group: processes that follow each other closely form a single one."""
        found = {}
        for group in set(self.matches.groups.values()):
            answers = {self.belongs(listed) for listed in group.listed}
            if group.is_one_to_one:
                found[group] = answers.pop() if len(answers) == 1 else None
            else:
                is_foreign = answers == {False} and not any(map(self._may_be_jobs, group.traced))
                found[group] = False if is_foreign else None
        return found

    def is_job(self, process: Process) -> bool:
        job, scopes = self.analysis.job, self.analysis.job_scopes
        if job and not {process.key, *process.ancestors}.isdisjoint(job.roots):
            return True
        return any(scope.includes(process) for scope in scopes)

    def unaccounted_job_processes(self, traced: Owner) -> set[Owner]:
        """In a PID namespace, the job's processes that could be behind a host pid that matches none."""
        if traced in self.clients:
            return self.guests.suspects.get(traced, set())
        span = self.device.traced.whole(traced)
        if span is None:
            return set()
        scans = (scan for scan in self.process_table.openers if scan.t_ns >= span.start_ns - WITHIN_NS)
        scan = next(scans, None)
        openers = {Owner(None, key) for key in scan.processes} if scan else set()
        if any(self.process_table.process(owner) for owner in self.lifetimes) and (
            span.last_start_ns - span.start_ns > 2 * WITHIN_NS
        ):
            openers = set()  # the census would have listed a process that kept a context for so long
        listed = {
            owner
            for owner, lifetime in self.lifetimes.items()
            if lifetime.overlaps(span.start_ns, span.end_ns)
        }
        return {
            owner
            for owner in openers | listed
            if (process := self.process_table.process(owner))
            and self.is_job(process)
            and process.start_ns <= span.start_ns
            and not (owner in self.matches.groups and self.matches.groups[owner].is_one_to_one)
        }
