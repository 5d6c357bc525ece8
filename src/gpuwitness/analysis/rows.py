"""The report's row for each process on one GPU."""

from collections import defaultdict

from gpuwitness.analysis.activity.summary import identity, with_activity, workloads
from gpuwitness.analysis.clients import relabel
from gpuwitness.analysis.roster import COPIES, HIDDEN, KERNEL, NOT_PROCESSES, RESIDENT, UNSEEN, Party
from gpuwitness.analysis.totals import GpuTotals, Use
from gpuwitness.analysis.verdict import Judge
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
        self._judge, self._scene, self._totals = judge, judge.scene, totals
        self._unix_ns = judge.scene.analysis.calendar.unix_ns

    def processes(self) -> list[ProcessReport]:
        rows = [with_activity(self.row(each), self._scene, each[0]) for each in self._same_processes()]
        return sorted(
            rows,
            key=lambda row: (
                _ROLE_ORDER.index(row.role),
                -(row.busy_ns or row.busy_low_ns or 0),
                row.pid or 0,
            ),
        )

    def job(self, processes: list[ProcessReport]) -> JobUse | None:
        parties = self._scene.job_parties
        if not parties:
            return None
        held_ns, busy_ns, low_ns, high_ns = self._figures(list(parties))
        if high_ns is not None:  # whoever could not be identified may have been the job
            high_ns += round(self._use(list(self._judge.contention.unidentified)).high_ns)
        if workloads(self._scene):
            rows = [row for row in processes if row.role == "job"]
            if any(row.activity for row in rows) and all(row.busy_ns is not None for row in rows):
                figures = ((row.busy_ns, row.busy_low_ns or 0, row.busy_high_ns or 0) for row in rows)
                busy_ns, low_ns, high_ns = map(sum, zip(*figures, strict=True))
        if self._judge.cast.job_may_be_hidden:
            held_ns = busy_ns = low_ns = high_ns = None
        peak = self._scene.device.holders.peak_memory_bytes(parties)
        return JobUse(
            held_ns=held_ns, busy_ns=busy_ns, busy_low_ns=low_ns, busy_high_ns=high_ns, peak_memory_bytes=peak
        )

    def _same_processes(self) -> list[list[Party]]:
        scene, uses = self._scene, self._totals.uses
        period = scene.analysis.totals.from_ns, scene.analysis.totals.to_ns
        rows: dict[Party, list[Party]] = defaultdict(list)
        for party, use in uses.items():
            # An engine that nobody is known to hold is worth a row only if something ran on it.
            if party not in (RESIDENT, UNSEEN) or use.low_ns > 0 or (party == UNSEEN and use.busy_ns > 0):
                rows[scene.matches.alias(party)].append(party)
        for party, tenure in scene.tenures.items():
            if tenure.overlaps(*period) and party not in rows[party]:
                rows[party].append(party)
        shown = {identity(scene, parties[0]) for parties in rows.values() if parties}
        rows |= {party: [party] for party in workloads(scene) if party not in shown}
        return [parties for parties in rows.values() if parties]

    def row(self, parties: list[Party]) -> ProcessReport:
        judge, party = self._judge, parties[0]
        process, tenure, use = self._scene.process(party), self._scene.tenure(party), self._use(parties)
        held_ns, busy_ns, low_ns, high_ns = self._figures(parties)
        driver_pids = [p.driver_pid for p in parties if p.driver_pid is not None and p.driver_pid >= 0]
        on_host = self._scene.roster.shares_driver_pids and party not in NOT_PROCESSES
        row = ProcessReport(
            pid=process.pid if process else party.driver_pid if on_host else None,
            driver_pid=driver_pids[0] if driver_pids else None,
            name=process.name if process else None,
            role=judge.role(party),
            held_ns=held_ns,
            busy_ns=busy_ns,
            busy_low_ns=low_ns,
            busy_high_ns=high_ns,
            stays=None if held_ns is None else use.stays,
            ran=Period(self._unix_ns(use.first_ns), self._unix_ns(use.last_ns))
            if use.first_ns <= use.last_ns
            else None,
            in_window=self._presence(party),
            peak_memory_bytes=tenure.peak_memory_bytes if tenure else None,
            memory_bytes=tenure.memory_bytes if tenure else None,
            holds_context=tenure.gone_ns is None if tenure else None,
            start_ticks=process.start_ticks if process else None,
            user=process.user or (None if process.uid is None else str(process.uid)) if process else None,
            command=list(process.command) if process else None,
            cgroups=list(process.cgroups) if process else None,
            unnamed_because=None if process and process.name else self._why_unnamed(party),
            excused_by=judge.excuse(party),
        )
        return relabel(row, client, process) if (client := self._scene.clients.get(party)) else row

    def _presence(self, party: Party) -> Presence | None:
        if (span := self._judge.cast.in_window(party)) is None:
            return None
        period = self._unix_ns(span.start_ns), self._unix_ns(span.end_ns)
        use = self._judge.cast.use_in_window(party)
        busy_ns = round(use.busy_ns) if use.is_known else None
        return Presence(*period, span.held_ns, span.stays, busy_ns, round(use.low_ns), round(use.high_ns))

    def _use(self, parties: list[Party]) -> Use:
        return sum((self._totals.uses[party] for party in parties if party in self._totals.uses), Use())

    def _figures(self, parties: list[Party]) -> tuple[int | None, int | None, int | None, int | None]:
        """Held, busy, low and high. What nobody could be named for may have been theirs."""
        use, tenures = self._use(parties), [t for party in parties if (t := self._scene.tenure(party))]
        has_time = any(party in self._totals.uses for party in parties)
        if not has_time and any(map(self._judge.cast.is_unaccounted, parties)):
            return None, None, None, None
        anyones = [UNSEEN, RESIDENT] if any(tenure.from_the_start for tenure in tenures) else [UNSEEN]
        most = use + self._use([party for party in anyones if party not in parties])
        is_held = self._totals.traced_ns and parties[0] not in (UNSEEN, RESIDENT, COPIES)
        busy_ns = round(use.busy_ns) if most.is_known else None
        return (
            use.held_ns if is_held else None,
            busy_ns,
            round(use.low_ns),
            round(max(most.high_ns, use.busy_ns)),
        )

    def _why_unnamed(self, party: Party) -> str:
        scene = self._scene
        if party in _NOT_A_PROCESS:
            return _NOT_A_PROCESS[party]
        if scene.roster.shares_driver_pids or scene.process(party):
            return "its name could not be read"
        if party in scene.matches.groups:
            return "it appeared together with others in our PID namespace"
        return "it is not matched to a process of our PID namespace"
