"""The report's row for each process on one GPU."""

from collections import defaultdict

from gpuwitness.analysis.measure.process_table import (
    COPIES,
    HIDDEN,
    KERNEL,
    NOT_PROCESSES,
    RESIDENT,
    UNSEEN,
    Owner,
    relabel,
)
from gpuwitness.analysis.measure.totals import GpuTotals, Use
from gpuwitness.analysis.summary.kernels import identity, with_activity, workloads
from gpuwitness.analysis.verdict.decide import Judge
from gpuwitness.report import COPY_ROW, JobUse, Period, Presence, ProcessReport

_ROLE_ORDER = ("job", "other", "unknown", "system", "allowed", "display", "bystander")
_NOT_A_PROCESS = {
    HIDDEN: "other users' processes, which only root can tell apart",
    KERNEL: "the kernel's own or an unknown context",
    UNSEEN: "whoever ran while we could not see",
    COPIES: COPY_ROW,
    RESIDENT: "whoever held the engine before the first switch",
}


class Rows:
    def __init__(self, judge: Judge, totals: GpuTotals) -> None:
        self._judge, self._resolver, self._totals = judge, judge.resolver, totals
        self._unix_ns = judge.resolver.analysis.wall_clock.unix_ns

    def processes(self) -> list[ProcessReport]:
        rows = [with_activity(self.row(each), self._resolver, each[0]) for each in self._same_processes()]
        return sorted(
            rows,
            key=lambda row: (
                _ROLE_ORDER.index(row.role),
                -(row.busy_ns or row.busy_low_ns or 0),
                row.pid or 0,
            ),
        )

    def job(self, processes: list[ProcessReport]) -> JobUse | None:
        owners = self._resolver.job_owners
        if not owners:
            return None
        held_ns, busy_ns, low_ns, high_ns = self._figures(list(owners))
        if high_ns is not None:  # whoever could not be identified may have been the job
            high_ns += round(self._use(list(self._judge.contention.unidentified)).high_ns)
        if workloads(self._resolver):
            rows = [row for row in processes if row.role == "job"]
            if any(row.activity for row in rows) and all(row.busy_ns is not None for row in rows):
                figures = ((row.busy_ns, row.busy_low_ns or 0, row.busy_high_ns or 0) for row in rows)
                busy_ns, low_ns, high_ns = map(sum, zip(*figures, strict=True))
        if self._judge.cast.job_may_be_hidden:
            held_ns = busy_ns = low_ns = high_ns = None
        peak = self._resolver.device.process_list.peak_memory_bytes(owners)
        return JobUse(
            held_ns=held_ns, busy_ns=busy_ns, busy_low_ns=low_ns, busy_high_ns=high_ns, peak_memory_bytes=peak
        )

    def _same_processes(self) -> list[list[Owner]]:
        resolver, uses = self._resolver, self._totals.uses
        period = resolver.analysis.totals.from_ns, resolver.analysis.totals.to_ns
        rows: dict[Owner, list[Owner]] = defaultdict(list)
        for owner, use in uses.items():
            # An engine that nobody is known to hold is worth a row only if something ran on it.
            if owner not in (RESIDENT, UNSEEN) or use.low_ns > 0 or (owner == UNSEEN and use.busy_ns > 0):
                rows[resolver.matches.alias(owner)].append(owner)
        for owner, lifetime in resolver.lifetimes.items():
            if lifetime.overlaps(*period) and owner not in rows[owner]:
                rows[owner].append(owner)
        shown = {identity(resolver, owners[0]) for owners in rows.values() if owners}
        rows |= {owner: [owner] for owner in workloads(resolver) if owner not in shown}
        return [owners for owners in rows.values() if owners]

    def row(self, owners: list[Owner]) -> ProcessReport:
        judge, owner = self._judge, owners[0]
        process, lifetime, use = (
            self._resolver.process(owner),
            self._resolver.lifetime(owner),
            self._use(owners),
        )
        held_ns, busy_ns, low_ns, high_ns = self._figures(owners)
        driver_pids = [p.driver_pid for p in owners if p.driver_pid is not None and p.driver_pid >= 0]
        on_host = self._resolver.process_table.in_host_pid_namespace and owner not in NOT_PROCESSES
        row = ProcessReport(
            pid=process.pid if process else owner.driver_pid if on_host else None,
            driver_pid=driver_pids[0] if driver_pids else None,
            name=process.name if process else None,
            role=judge.role(owner),
            held_ns=held_ns,
            busy_ns=busy_ns,
            busy_low_ns=low_ns,
            busy_high_ns=high_ns,
            stays=None if held_ns is None else use.stays,
            ran=Period(self._unix_ns(use.first_ns), self._unix_ns(use.last_ns))
            if use.first_ns <= use.last_ns
            else None,
            in_window=self._presence(owner),
            peak_memory_bytes=lifetime.peak_memory_bytes if lifetime else None,
            memory_bytes=lifetime.memory_bytes if lifetime else None,
            holds_context=lifetime.gone_ns is None if lifetime else None,
            start_ticks=process.start_ticks if process else None,
            user=process.user or (None if process.uid is None else str(process.uid)) if process else None,
            command=list(process.command) if process else None,
            cgroups=list(process.cgroups) if process else None,
            unnamed_because=None if process and process.name else self._why_unnamed(owner),
            excused_by=judge.excuse(owner),
        )
        return relabel(row, client, process) if (client := self._resolver.clients.get(owner)) else row

    def _presence(self, owner: Owner) -> Presence | None:
        if (span := self._judge.cast.in_window(owner)) is None:
            return None
        period = self._unix_ns(span.start_ns), self._unix_ns(span.end_ns)
        use = self._judge.cast.use_in_window(owner)
        busy_ns = round(use.busy_ns) if use.is_known else None
        return Presence(*period, span.held_ns, span.stays, busy_ns, round(use.low_ns), round(use.high_ns))

    def _use(self, owners: list[Owner]) -> Use:
        return sum((self._totals.uses[owner] for owner in owners if owner in self._totals.uses), Use())

    def _figures(self, owners: list[Owner]) -> tuple[int | None, int | None, int | None, int | None]:
        """Held, busy, low and high. What nobody could be named for may have been theirs."""
        use, lifetimes = self._use(owners), [t for owner in owners if (t := self._resolver.lifetime(owner))]
        has_time = any(owner in self._totals.uses for owner in owners)
        if not has_time and any(map(self._judge.cast.is_unaccounted, owners)):
            return None, None, None, None
        anyones = [UNSEEN, RESIDENT] if any(lifetime.preexisting for lifetime in lifetimes) else [UNSEEN]
        most = use + self._use([owner for owner in anyones if owner not in owners])
        is_held = self._totals.traced_ns and owners[0] not in (UNSEEN, RESIDENT, COPIES)
        busy_ns = round(use.busy_ns) if most.is_known else None
        return (
            use.held_ns if is_held else None,
            busy_ns,
            round(use.low_ns),
            round(max(most.high_ns, use.busy_ns)),
        )

    def _why_unnamed(self, owner: Owner) -> str:
        resolver = self._resolver
        if owner in _NOT_A_PROCESS:
            return _NOT_A_PROCESS[owner]
        if resolver.process_table.in_host_pid_namespace or resolver.process(owner):
            return "its name could not be read"
        if owner in resolver.matches.groups:
            return "it appeared together with others in our PID namespace"
        return "it is not matched to a process of our PID namespace"
