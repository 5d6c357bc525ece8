"""What was collected for whom, and what was missed."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from gpuwitness.analysis.measure.coverage import CoverageLog
from gpuwitness.analysis.measure.unified_memory.by_address import Allowance, Blocks
from gpuwitness.analysis.measure.unified_memory.totals import Account, MemoryTotals
from gpuwitness.evidence.memory import MEMORY_KINDS, MemoryGap, MemoryKind
from gpuwitness.report.memory import Finding, NotCollected
from gpuwitness.units import plural

_RUN_AGAIN = "Run the job again with `gpuwitness run --faults`."
_TELL_US = "Please tell us the driver's version. Nsight Systems can record them, and we read its file."
_UNSEEN = "before driver 580, a GH200 or GB200 reports no migration of memory from malloc"
_IMPLAUSIBLE = "implausible_events", "implausible_counters"
_REMEDIES = {
    "attached_late": "Start the process under `gpuwitness run --faults`, on a machine with a core to spare.",
    "lost_events": "Record a shorter stretch of the job.",
    "tracker_failed": _RUN_AGAIN,
    "implausible_events": _TELL_US,
    "implausible_counters": _TELL_US,
    "system_memory_unseen": "Update the driver, or allocate with cudaMallocManaged.",
}


class Collection:
    """Which kinds of Unified Memory event are known for each process."""

    def __init__(self, totals: MemoryTotals, coverage_log: CoverageLog, job_pids: set[int]) -> None:
        """`job_pids` are the supervised processes that were on a GPU. Each should have had a tracker."""
        self._totals = totals
        self._gaps = [*totals.gaps, *_breaks(totals.sources, coverage_log)]
        refused = {refusal.pid for refusal in totals.refusals}
        self._for_all = {kind for each in totals.coverage if each.pid is None for kind in each.kinds}
        self._untracked = job_pids - totals.accounts.keys() - refused if self._for_all else set()
        self.pids = sorted(totals.accounts.keys() | self._untracked | {p for p in refused if p is not None})
        self._implausible = {gap.pid for gap in self._gaps if gap.code in _IMPLAUSIBLE}
        self.counters_only = bool(self._implausible) or any(each.counters_only for each in totals.coverage)

    def account(self, pid: int | None) -> Account:
        """Without its events, where those are not to be believed."""
        account = self._totals.accounts.get(pid or 0)
        if account and pid not in self._implausible:
            return account
        nothing = Account(Blocks(Allowance(0)))
        return replace(nothing, name=account.name, counted=account.counted) if account else nothing

    def has(self, kind: MemoryKind, pid: int | None) -> bool:
        """Whether a figure can be given. `pid` None asks about the processes that nothing names."""
        account = self._totals.accounts.get(pid) if pid is not None else None
        if account and kind in account.seen:
            return True
        is_refused = any(kind in each.kinds and each.pid in (None, pid) for each in self._totals.refusals)
        return kind in self._for_all and not is_refused and pid not in self._untracked

    def is_whole(self, kind: MemoryKind, pid: int | None) -> bool:
        """Whether the totals missed nothing, so that zero means that none occurred."""
        return not any(
            gap.pid in (None, pid) and not self._is_made_up_for(gap) for gap in self._gaps_in(kind)
        )

    def missing(self, kind: MemoryKind, is_unknown: bool) -> list[NotCollected]:
        reasons = [
            NotCollected(kind, each.pid, each.cause, each.remedy)
            for each in self._totals.refusals
            if kind in each.kinds and not all(self.has(kind, pid) for pid in self._meant_by(each.pid))
        ]
        cause = "the process used a GPU, but no tracker reached it"
        remedy = "Run it directly under `gpuwitness run --faults`; for a container, run that inside."
        reasons += [NotCollected(kind, pid, cause, remedy) for pid in sorted(self._untracked)]
        if is_unknown and not reasons:
            reasons.append(NotCollected(kind, None, *self._why_none_were_seen(kind)))
        return list(dict.fromkeys(reasons))

    def gaps(self) -> list[Finding]:
        events = Counter[MemoryGap]()
        for gap in self._gaps:
            events[MemoryGap(gap.code, gap.pid, detail=gap.detail)] += gap.events or 0
        return [Finding(gap.code, self._describe(gap, n), _REMEDIES[gap.code]) for gap, n in events.items()]

    @property
    def is_exact(self) -> bool:
        """Whether each total that is given covers every process from start to end."""
        pids = self._meant_by(None)
        is_even = all(len({self.has(kind, pid) for pid in pids}) == 1 for kind in MEMORY_KINDS)
        return is_even and all(map(self._is_made_up_for, self._gaps))

    def _gaps_in(self, kind: MemoryKind) -> list[MemoryGap]:
        return [gap for gap in self._gaps if kind == "migrations" or gap.code != "system_memory_unseen"]

    def _why_none_were_seen(self, kind: MemoryKind) -> tuple[str, str]:
        codes = {gap.code for gap in self._gaps_in(kind)}
        if not codes.isdisjoint(_IMPLAUSIBLE):
            return "what the driver reported was not plausible", _TELL_US
        if codes == {"system_memory_unseen"}:
            return f"none were seen, but {_UNSEEN}", _REMEDIES["system_memory_unseen"]
        return (
            "none were seen, but part of the run was missed" if codes else "nothing recorded them",
            _RUN_AGAIN,
        )

    def _meant_by(self, pid: int | None) -> list[int | None]:
        return [pid] if pid is not None or not self.pids else [*self.pids]

    def _is_made_up_for(self, gap: MemoryGap) -> bool:
        account = self._totals.accounts.get(gap.pid) if gap.pid is not None else None
        return gap.code in ("lost_events", "implausible_events") and bool(account and account.counted)

    def _describe(self, gap: MemoryGap, events: int) -> str:
        whose = "" if gap.pid is None else f" of pid {gap.pid}"
        what = {
            "attached_late": f"The tracker{whose} began after the process had set up CUDA",
            "lost_events": f"{plural(events, 'event') if events else 'Some events'}{whose} went missing",
            "tracker_failed": f"The tracker{whose} stopped early",
            "implausible_events": f"The events{whose} are left out, since they are not plausible",
            "implausible_counters": f"The driver's counters and events{whose} disagree",
            "system_memory_unseen": _UNSEEN[0].upper() + _UNSEEN[1:],
        }[gap.code]
        detail = f" ({gap.detail.rstrip('.')})" if gap.detail else ""
        if self._is_made_up_for(gap):
            return f"{what}{detail}. The totals are the driver's own and stay exact; the details lack them."
        return f"{what}{detail}, so the counts may be too low."


def _breaks(sources: set[str], coverage_log: CoverageLog) -> Iterator[MemoryGap]:
    for gap in (*coverage_log.gaps, *coverage_log.unfinished()):
        if gap.code == "evidence_missing" and gap.detail in sources:
            yield MemoryGap("tracker_failed", detail="part of its evidence is missing")
    for gap in coverage_log.failures():
        if any(gap.detail.startswith(f"The {source} source ") for source in sources):
            yield MemoryGap("tracker_failed", detail=f"t{gap.detail[1:]}")
