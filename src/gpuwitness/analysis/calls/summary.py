"""Each call's disturbance, and the `Timing` of them all."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from gpuwitness.analysis import medians
from gpuwitness.analysis.calls import Calls
from gpuwitness.analysis.calls.evidence import CallEvidence, Doubt
from gpuwitness.analysis.calls.switches import Switches
from gpuwitness.analysis.identity.resolver import Resolver
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.load.switch_costs import UNKNOWN_COSTS
from gpuwitness.intervals import Flags, Floats, Interval
from gpuwitness.report import Reason
from gpuwitness.report.labels import title
from gpuwitness.report.timing import Disturbance, Sample, Timing
from gpuwitness.units import plural

ENOUGH_CLEAN = 10
"""With fewer, the corrected calls say more."""
_LOW_CLOCK = 0.9
"""Of the median SM clock of the calls."""
_SILENT = "the trace has been silent since, and may be dead"


class JudgedCalls:
    """Those of the process `pid` on one GPU, as far as the evidence has come."""

    def __init__(self, analysis: Analysis, uuid: str, pid: int, calls: Calls) -> None:
        device = analysis.devices[uuid]
        self._ids, self._pid, stays = Resolver(analysis, device), pid, device.recent_stays()
        evidence = CallEvidence(self._ids, pid, Interval(int(calls.start[0]), int(calls.end[-1])))
        self.refusal = evidence.refusal()
        self.count = len(calls.end) if self.refusal else int((calls.end < evidence.complete_until_ns).sum())
        self._calls = calls = calls._replace(start=calls.start[: self.count], end=calls.end[: self.count])
        if self.count:  # a holder can be proven idle only for as long as its threads have been read
            evidence = CallEvidence(self._ids, pid, Interval(int(calls.start[0]), int(calls.end[-1])))
        self._switches = Switches(calls, stays, device.costs or UNKNOWN_COSTS)
        self._sm_mhz = device.clock_speeds.sm_mhz((calls.start + calls.end) // 2)
        self._causes: dict[tuple[Disturbance, str], Flags] = {}
        if self.refusal:
            self._causes["unseen", ""] = np.ones(self.count, bool)
        else:
            self._add("unseen", evidence.gaps())
            self._add("other_engine", evidence.other_engines())
        is_slow = self._sm_mhz < _LOW_CLOCK * (_known_median(self._sm_mhz) or 0)
        self._causes["low_clock", f"the SM clock was below {_LOW_CLOCK:.0%} of the others'"] = is_slow
        self._corrected = self._switches.corrected()
        is_usable = ~np.any(list(self._causes.values()), 0)
        self.would_count = is_usable & (~self._switches.in_call | (self._corrected[1] > 0))
        # A silent trace may be a dead one. That matters if someone else could have come on.
        last_ns = device.decoder.last.t_ns if device.decoder.last and device.decoder.record_count else 0
        self.is_unproven: Flags = self.would_count & (calls.end > last_ns) & evidence.has_suspects
        self._is_clean = is_usable & ~self._switches.in_call

    def estimate(self, trusts_silence: bool = False) -> tuple[medians.Estimate | None, Flags, bool]:
        """The median, the calls that it rests on, and whether they are corrected ones."""
        is_proven = self.would_count & (trusts_silence | ~self.is_unproven)
        is_clean, is_corrected = is_proven & self._is_clean, is_proven & ~self._is_clean
        if is_clean.sum() >= min(ENOUGH_CLEAN, is_corrected.sum()):
            return medians.median((self._calls.end - self._calls.start)[is_clean]), is_clean, False
        least, likely, most = (medians.median(row[is_corrected]) for row in self._corrected)
        found = medians.Estimate(likely.value, least.low, most.high) if least and likely and most else None
        return found, is_corrected, found is not None

    def spread(self) -> tuple[int, float]:
        """How many calls the estimate would rest on, and their interval as a share of their median."""
        _, counted, is_corrected = self.estimate(trusts_silence=True)
        times = self._corrected[1] if is_corrected else self._calls.end - self._calls.start
        found = medians.median(times[counted])
        return int(counted.sum()), (found.high - found.low) / max(found.value, 1) if found else np.inf

    def timing(self, name: str) -> Timing:
        calls, device, (found, counted, is_corrected) = self._calls, self._ids.device, self.estimate()
        causes = dict(self._causes)
        causes["unseen", _SILENT] = self.is_unproven
        disturbances = np.where(self._switches.in_call, np.array("switch", object), np.array(None))
        for (kind, _), flags in reversed(causes.items()):
            disturbances[flags] = kind
        corrected = np.where(self.would_count & ~self.is_unproven, self._corrected[1], 0)
        unix_ns = calls.start + self._ids.analysis.wall_clock.unix_ns(0)
        columns = unix_ns, calls.end - calls.start, disturbances, corrected, np.nan_to_num(self._sm_mhz)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        samples = [Sample(t, ns, kind, net or None, round(mhz) or None) for t, ns, kind, net, mhz in rows]
        median_ns, low_ns, high_ns = map(round, found) if found else (None, None, None)
        clocked = counted if found else np.ones(self.count, bool)
        return Timing(
            name=name,
            median_ns=median_ns,
            low_ns=low_ns,
            high_ns=high_ns,
            count=self.count,
            clean_count=sum(sample.disturbance is None for sample in samples),
            corrected=is_corrected,
            sm_clock_mhz=_known_median(self._sm_mhz[clocked]),
            memory_clock_mhz=_known_median(device.clock_speeds.memory_mhz(calls.start[clocked])),
            plain_median_ns=_known_median((calls.end - calls.start).astype(np.float64)),
            timer="events" if calls.are_on_gpu else "host",
            gpu=device.gpu.name,
            reasons=[self.refusal] if self.refusal else list(self._reasons(causes)),
            samples=samples,
        )

    def _add(self, kind: Disturbance, doubts: Iterable[Doubt]) -> None:
        for period, cause in doubts:
            flags = (self._calls.end >= period.start_ns) & (self._calls.start <= period.end_ns)
            self._causes[kind, cause] = flags | self._causes.get((kind, cause), False)

    def _reasons(self, causes: dict[tuple[Disturbance, str], Flags]) -> Iterator[Reason]:
        ids, by_name = self._ids, Counter[str]()
        for context, (first_ns, count) in self._switches.others().items():
            if (who := ids.identify(ids.device.stay_owners.of(context, first_ns))).pid != self._pid:
                by_name[title(who)] = max(by_name[title(who)], count)
        if count := int(self._switches.in_call.sum()):
            whom = ", ".join(name for name, _ in by_name.most_common(3)) or "another context"
            yield Reason("switch", f"{plural(count, 'call')} had a context switch, because of {whom}.", "")
        for (kind, cause), flags in causes.items():
            if count := int(flags.sum()):
                yield Reason(kind, f"In {plural(count, 'call')}, {cause}.", "")


def unjudged(name: str, calls: Calls, unix_offset_ns: int, reason: Reason) -> Timing:
    """For calls on a GPU of which there is no evidence at all."""
    starts, durations = (calls.start + unix_offset_ns).tolist(), (calls.end - calls.start).tolist()
    return Timing(
        name=name,
        median_ns=None,
        low_ns=None,
        high_ns=None,
        count=len(starts),
        clean_count=0,
        plain_median_ns=round(np.median(durations)),
        timer="events" if calls.are_on_gpu else "host",
        reasons=[reason],
        samples=[Sample(t_ns, ns, "unseen") for t_ns, ns in zip(starts, durations, strict=True)],
    )


def _known_median(values: Floats) -> int | None:
    known = values[~np.isnan(values)]
    return round(np.median(known)) if len(known) else None
