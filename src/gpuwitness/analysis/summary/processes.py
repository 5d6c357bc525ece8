"""The report's row for each process on one GPU."""

from collections import defaultdict

from gpuwitness.analysis.measure.process_table import COPIES, RESIDENT, UNSEEN, Owner
from gpuwitness.analysis.measure.totals import GpuTotals, Use, unattributed
from gpuwitness.analysis.summary.job_time import MostWait, job_time
from gpuwitness.analysis.summary.kernels import with_activity
from gpuwitness.analysis.summary.waiting import Waited
from gpuwitness.analysis.verdict.facts import GpuFacts
from gpuwitness.report import JobUse, Period, Presence, ProcessReport
from gpuwitness.report.figures import Figures

_ROLE_ORDER = ("job", "other", "unknown", "system", "allowed", "display", "bystander")


class Rows:
    """One for each process, and for each other owner of time."""

    def __init__(self, gpu: GpuFacts, totals: GpuTotals) -> None:
        self._gpu, self._ids, self._totals = gpu, gpu.ids, totals
        self._unix_ns, self._most_wait = gpu.ids.analysis.wall_clock.unix_ns, MostWait(gpu)
        self.by_owner: dict[Owner, ProcessReport] = {}
        rows = []
        shows_preemptions = not (gpu.ids.job_uses_mps or gpu.coverage.gaps_of("trace_stalled"))
        for owners in self._same_processes():
            rows.append(with_activity(self._row(owners), self._ids, owners[0], shows_preemptions))
            self.by_owner |= dict.fromkeys(owners, rows[-1])
        self.in_order = sorted(
            rows, key=lambda r: (_ROLE_ORDER.index(r.role), -(r.busy_ns or r.busy_low_ns or 0), r.pid or 0)
        )

    def job(self) -> JobUse | None:
        if not (owners := {owner for owner in self._ids.job_owners if not self._left_before_the_job(owner)}):
            return None
        # Whoever could not be identified may have been the job.
        figures = self._figures(list(owners), self._use(self._gpu.neighbours.unidentified).high_ns)
        rows = [row for row in self.in_order if row.role == "job"]
        if any(row.activity for row in rows) and all(row.busy_ns is not None for row in rows):
            figures = Figures.total(rows)._replace(held_ns=figures.held_ns)
        if self._gpu.roles.job_may_be_hidden:
            figures = Figures()
        peak = self._ids.device.process_list.peak_memory_bytes(owners)
        time = job_time(self._gpu, rows, figures, self._most_wait.of(self._ids.job_owners))
        return JobUse(**figures._asdict(), peak_memory_bytes=peak, time=time)

    def _left_before_the_job(self, owner: Owner) -> bool:
        """As the child does with which `watch()` checks the trace."""
        lifetime, start_ns = self._ids.lifetime(owner), self._ids.analysis.job_period.start_ns
        return bool(lifetime and lifetime.gone_ns and lifetime.gone_ns < start_ns)

    def _same_processes(self) -> list[list[Owner]]:
        ids, rows = self._ids, defaultdict[Owner, list[Owner]](list)
        for owner, use in self._totals.uses.items():
            # An engine that nobody is known to hold is worth a row only if something ran on it.
            if owner not in (RESIDENT, UNSEEN) or use.low_ns > 0 or (owner == UNSEEN and use.busy_ns > 0):
                rows[ids.matched_by_count(owner)].append(owner)
        for owner, lifetime in ids.lifetimes.items():
            totals = ids.analysis.totals
            if lifetime.overlaps(totals.from_ns, totals.to_ns) and owner not in rows[owner]:
                rows[owner].append(owner)
        shown = {ids.as_listed(owners[0]) for owners in rows.values()}
        only_kernels = ([owner] for owner in ids.analysis.kernels.on(ids.uuid) if owner not in shown)
        return [*rows.values(), *only_kernels]

    def _row(self, owners: list[Owner]) -> ProcessReport:
        owner, figures, unix_ns = owners[0], self._figures(owners), self._unix_ns
        process, lifetime, use = self._ids.process(owner), self._ids.lifetime(owner), self._use(owners)
        role, excused_by = self._gpu.final_role(owner)
        return ProcessReport(
            **self._ids.identify(*owners)._asdict(),
            **figures._asdict(),
            **self._waited(owners)._asdict(),
            energy_joules=None if figures.busy_ns is None else use.joules,
            role=role,
            excused_by=excused_by,
            stays=None if figures.held_ns is None else use.stays,
            ran=Period(unix_ns(use.first_ns), unix_ns(use.last_ns)) if use.first_ns <= use.last_ns else None,
            in_window=self._presence(owner),
            peak_memory_bytes=lifetime.peak_memory_bytes if lifetime else None,
            memory_bytes=lifetime.memory_bytes if lifetime else None,
            holds_context=lifetime.gone_ns is None if lifetime else None,
            start_ticks=process.start_ticks if process else None,
            user=process.user or (None if process.uid is None else str(process.uid)) if process else None,
            command=list(process.command) if process else None,
            cgroups=list(process.cgroups) if process else None,
        )

    def _waited(self, owners: list[Owner]) -> Waited:
        """Only the job's, since other people's stays are kept for its window."""
        most_ns = self._most_wait.of(owners) if owners[0] in self._ids.job_owners else None
        return Waited() if most_ns is None else Waited.between(0, most_ns)

    def _presence(self, owner: Owner) -> Presence | None:
        if (span := self._gpu.neighbours.stays(owner)) is None:
            return None
        _, *busy = self._gpu.neighbours.figures(owner)
        start_ns, end_ns = self._unix_ns(span.start_ns), self._unix_ns(span.end_ns)
        return Presence(start_ns, end_ns, span.held_ns, span.stays, *busy)

    def _use(self, owners: list[Owner]) -> Use:
        return sum((self._totals.uses[owner] for owner in owners if owner in self._totals.uses), Use())

    def _figures(self, owners: list[Owner], more_ns: float = 0) -> Figures:
        if self._totals.uses.keys().isdisjoint(owners) and any(
            map(self._gpu.roles.may_have_run_unseen, owners)
        ):
            return Figures()
        anyones = unattributed(any(t.preexisting for t in filter(None, map(self._ids.lifetime, owners))))
        figures = self._use(owners).finished(self._use([each for each in anyones if each not in owners]))
        is_held = self._totals.traced_ns and owners[0] not in (UNSEEN, RESIDENT, COPIES)
        high_ns = (figures.busy_high_ns or 0) + round(more_ns)
        return figures._replace(held_ns=figures.held_ns if is_held else None, busy_high_ns=high_ns)
