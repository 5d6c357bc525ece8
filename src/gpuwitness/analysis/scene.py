"""One GPU's evidence with identities joined: the common ground of the verdict and the report."""

from collections.abc import Collection, Iterator
from functools import cached_property

from gpuwitness.analysis.census import LISTED_LATE_NS, Tenure
from gpuwitness.analysis.device import Device
from gpuwitness.analysis.kinship import Kinship
from gpuwitness.analysis.matching import CREATION_NS, WITHIN_NS, Group, match
from gpuwitness.analysis.roster import HIDDEN, NOT_PROCESSES, RESIDENT, Party
from gpuwitness.analysis.series import Period
from gpuwitness.analysis.session import Analysis
from gpuwitness.evidence.coverage import Coverage, Kind
from gpuwitness.evidence.processes import Process


class Scene:
    def __init__(self, analysis: Analysis, device: Device, allow: Collection[str] = ()) -> None:
        self.analysis, self.device = analysis, device
        self.uuid, self.roster = device.gpu.uuid, analysis.roster
        self.tenures = device.holders.tenures
        self.matches = match(device, analysis.roster, allow)
        self.clients, self.kinship = analysis.clients.by_party, Kinship(analysis, self.is_job)

    def coverage(self, kind: Kind) -> Coverage | None:
        watches = self.analysis.continuity.watches(self.uuid, kind)
        return watches[-1].coverage if watches else None

    def process(self, party: Party) -> Process | None:
        return self.roster.process(self.kinship.alias(self.matches.alias(party)))

    def name(self, party: Party) -> str | None:
        return process.name if (process := self.process(party)) else None

    def tenure(self, party: Party) -> Tenure | None:
        return self.tenures.get(self.matches.alias(party))

    def could_be(self, traced: Party, listed: Party) -> bool:
        """Whether a party of the trace may stand for one of the census."""
        if traced == HIDDEN:
            return self.is_hidden(listed)
        if traced == RESIDENT:
            return listed in self.tenures and self.tenures[listed].from_the_start
        if traced in NOT_PROCESSES:
            return False
        if group := self.matches.groups.get(listed):
            return traced in group.traced
        if listed.driver_pid is None and not traced.process:  # in a namespace, and matched to no pid
            return traced not in self.matches.groups
        return traced == listed or (traced.driver_pid == listed.driver_pid and not traced.process)

    def stand_ins(self, listed: Party) -> Iterator[Party]:
        """Every party of the trace that `could_be` it. On the host only four can, however many there are."""
        spans, pid = self.device.traced.spans, listed.driver_pid
        few = pid is not None and listed not in self.matches.groups
        suspects = (HIDDEN, RESIDENT, listed, Party(pid)) if few else spans
        return (traced for traced in suspects if traced in spans and self.could_be(traced, listed))

    def is_hidden(self, listed: Party) -> bool:
        """Whether the trace shows it only as pid 0."""
        trace, process, host = self.coverage("trace"), self.roster.process(listed), self.roster.host
        is_named = listed in self.device.traced.spans and listed != self.device.owners.resident
        if not (trace and trace.hides_other_users) or is_named:
            return False
        return process is None or host is None or process.uid != host.uid

    @cached_property
    def parties(self) -> list[Party]:
        """Everyone who was traced or listed."""
        return list(dict.fromkeys([*self.device.traced.spans, *self.tenures]))

    @cached_property
    def job_parties(self) -> set[Party]:
        return {party for party in self.parties if self.belongs(party)}

    def belongs(self, party: Party) -> bool | None:
        """Whether it is part of the job. None if that is proven neither way."""
        if self.analysis.job is None:
            return False
        if party in self.clients:
            return self.kinship.belongs(party)
        if process := self.roster.process(party):
            return self.is_job(process)
        if party in NOT_PROCESSES or self.roster.shares_driver_pids:
            return None
        if group := self.matches.groups.get(party):
            return self._group_belongs[group]
        return None if party not in self.device.traced.spans or self._may_be_jobs(party) else False

    def _may_be_jobs(self, traced: Party) -> bool:
        return self.escaped_census(traced) or bool(self.unaccounted_job_processes(traced))

    def escaped_census(self, traced: Party) -> bool:
        """Whether it may have created a context, worked and gone between two polls that were far apart."""
        span = self.device.traced.whole(traced)
        if not span or span.held_ns < CREATION_NS:
            return False
        return any(
            pause.start_ns - LISTED_LATE_NS <= span.start_ns and span.last_start_ns <= pause.end_ns
            for pause in self.census_pauses
        )

    def hidden_pauses(self, period: Period) -> list[Period]:
        """Those in which a process may have created a context, worked and gone behind pid 0."""
        spans = ((p, self.device.traced.within(HIDDEN, *p)) for p in self.census_pauses if p.touches(period))
        return [pause for pause, span in spans if span and span.held_ns >= CREATION_NS]

    @cached_property
    def has_mps(self) -> bool:
        return any("mps" in tenure.kinds for tenure in self.tenures.values())

    @cached_property
    def lists_kinds(self) -> bool:
        """Whether the lists tell graphics contexts from compute contexts."""
        return any(tenure.kinds - {"mps"} for tenure in self.tenures.values())

    @property
    def census_pauses(self) -> list[Period]:
        return self.device.holders.pauses

    @cached_property
    def lists_host_pids(self) -> bool:
        """Some drivers do not translate their lists for a PID namespace. Then trace and census agree."""
        traced = self.device.traced.spans.keys() - {self.device.owners.resident}
        is_namespace = not (self.roster.shares_driver_pids or self.clients)
        return is_namespace and not traced.isdisjoint(self.tenures)

    @cached_property
    def _group_belongs(self) -> dict[Group, bool | None]:
        """Once for each group: processes that follow each other closely form a single one."""
        found = {}
        for group in set(self.matches.groups.values()):
            answers = {self.belongs(listed) for listed in group.listed}
            if group.is_even:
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

    def unaccounted_job_processes(self, traced: Party) -> set[Party]:
        """In a PID namespace, the job's processes that could be behind a host pid that matches none."""
        if traced in self.clients:
            return self.kinship.suspects.get(traced, set())
        span = self.device.traced.whole(traced)
        if span is None:
            return set()
        scans = (scan for scan in self.roster.openers if scan.t_ns >= span.start_ns - WITHIN_NS)
        scan = next(scans, None)
        openers = {Party(None, key) for key in scan.processes} if scan else set()
        if any(self.roster.process(party) for party in self.tenures) and (
            span.last_start_ns - span.start_ns > 2 * WITHIN_NS
        ):
            openers = set()  # the census would have listed a process that kept a context for so long
        listed = {
            party for party, tenure in self.tenures.items() if tenure.overlaps(span.start_ns, span.end_ns)
        }
        return {
            party
            for party in openers | listed
            if (process := self.roster.process(party))
            and self.is_job(process)
            and process.start_ns <= span.start_ns
            and not (party in self.matches.groups and self.matches.groups[party].is_even)
        }
