"""A GPU whose driver tells each client's time, as packets or as counters, instead of its switches."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np

from gpuwitness.analysis.continuity import Continuity, Watch
from gpuwitness.analysis.device import Device
from gpuwitness.analysis.ledger import Ledger, Span
from gpuwitness.analysis.load.flights import Gain, Intervals, merge, overlap, share_flights, spread_gain
from gpuwitness.analysis.load.shares import Shares, Slots
from gpuwitness.analysis.roster import UNSEEN, Party, Roster
from gpuwitness.analysis.stays import Floats, Ints
from gpuwitness.analysis.threads import Sleep
from gpuwitness.analysis.totals import Step
from gpuwitness.evidence.clients import RunningTime, Work
from gpuwitness.evidence.coverage import Kind
from gpuwitness.units import FOREVER, MS, SECOND

_SLOT_NS = 200 * MS
_PATIENCE_NS = 10 * SECOND
_LONGEST_STEP_NS = 60 * SECOND


class MeteredDevice(Device):
    """Its records come later than the marks that they are cut at, so they go straight into a ledger."""

    def __init__(
        self, uuid: str, start_ns: int, roster: Roster, continuity: Continuity, sleep: Sleep
    ) -> None:
        super().__init__(uuid, start_ns, roster, continuity, sleep)
        self._heard_ns = start_ns
        self._marks_ns: list[int] = []
        self._flights: dict[Party, Intervals] = {}
        self._gains: list[Gain] = []
        self._booked_ns: dict[Party, int] = {}

    def start_trace(self, watch: Watch) -> None:
        """Nobody is resident here: a packet from before the trace shows when it ends."""

    def mark(self, t_ns: int) -> None:
        super().mark(t_ns)
        insort(self._marks_ns, t_ns)

    def add_time(self, record: Work | RunningTime) -> None:
        if isinstance(record, Work):
            self._add_work(record)
            self._heard_ns = record.until_ns
        elif record.start_ns < record.end_ns:
            self._add_gains(record)
            self._heard_ns = record.end_ns

    def settle(self, watermark_ns: int, step_ns: int) -> Iterator[Step]:
        ready_ns = min(watermark_ns, max(self._heard_ns, watermark_ns - _PATIENCE_NS))
        while (behind_ns := ready_ns - self.settled_ns) >= step_ns:
            yield self._step(self.settled_ns + (step_ns if behind_ns < _LONGEST_STEP_NS else behind_ns))

    def finish(self, end_ns: int, step_ns: int) -> Iterator[Step]:
        """It ends where its own evidence does, unless that broke off."""
        uuid, continuity = self.gpu.uuid, self._continuity
        watches = continuity.watches(uuid, "trace") or continuity.watches(uuid, "samples")
        if watches and not watches[-1].broke_off:
            end_ns = self._heard_ns
        yield from self.settle(end_ns, step_ns)
        if end_ns > self.settled_ns:
            yield self._step(end_ns)

    def forget(self, before_ns: int, matched: Collection[Party]) -> None:
        super().forget(before_ns, matched)
        del self._marks_ns[: bisect_left(self._marks_ns, before_ns)]
        self._booked_ns = {party: t_ns for party, t_ns in self._booked_ns.items() if t_ns >= before_ns}

    def _add_work(self, work: Work) -> None:
        if work.lost != 0:
            self.engine.lost_records += work.lost or 0
            self.traced.add_span(UNSEEN, Span(work.until_ns, work.until_ns, work.until_ns, 0, 0))
        packets = defaultdict(list)
        for client, start_ns, end_ns in work.packets:
            packets[Party(client)].append((start_ns, max(start_ns, end_ns)))
        stays = {party: merge(*np.array(rows, np.int64).T) for party, rows in packets.items()}
        for party, (start, _) in stays.items():
            if party not in self.traced.spans:
                self.mark(int(start[0]))
        for party, (start, end) in stays.items():
            for start_ns, end_ns in zip(start.tolist(), end.tolist(), strict=True):
                self._enter_cut(self.traced, party, start_ns, end_ns)
            if earlier := self._flights.get(party):
                start, end = np.append(earlier[0], start), np.append(earlier[1], end)
            self._flights[party] = merge(start, end)

    def _add_gains(self, reading: RunningTime) -> None:
        for client in dict.fromkeys([*reading.busy_ns, *reading.cut_short]):
            busy_ns, is_whole = reading.busy_ns.get(client, 0), client not in reading.cut_short
            self._gains.append(Gain(Party(client), reading.start_ns, reading.end_ns, busy_ns, is_whole))
            if busy_ns:
                self._enter_cut(self.sampled, Party(client), reading.start_ns, reading.end_ns)

    def _enter_cut(self, ledger: Ledger, party: Party, start_ns: int, end_ns: int) -> None:
        """The ledger finds a stay by its start, but a packet may work at any time: each mark restarts it."""
        marks, stays = self._marks_ns, int(self._booked_ns.get(party) != start_ns)
        inside = marks[bisect_left(marks, start_ns) : bisect_left(marks, end_ns)]
        for stop_ns in [*dict.fromkeys(inside), end_ns]:
            if start_ns < stop_ns or stop_ns == end_ns:
                ledger.add_span(party, Span(start_ns, start_ns, stop_ns, stop_ns - start_ns, stays))
            start_ns, stays = stop_ns + 1, 1
        self._booked_ns[party] = end_ns

    def _step(self, end_ns: int) -> Step:
        start_ns, self.settled_ns = self.settled_ns, end_ns
        slots = min(-((start_ns - end_ns) // _SLOT_NS), _LONGEST_STEP_NS // _SLOT_NS)
        edges = start_ns + np.arange(slots + 1) * ((end_ns - start_ns) // slots)
        edges[-1] = end_ns
        traced = self._continuity.touches(self.gpu.uuid, "trace", start_ns, end_ns)
        step = Step(
            self.gpu.uuid, self._shares(edges, "trace" if traced else "samples"), self._flights, traced
        )
        self._gains = [gain for gain in self._gains if gain.end_ns > end_ns]
        self._flights = {
            party: (start[end >= end_ns], end[end >= end_ns])
            for party, (start, end) in self._flights.items()
            if end[-1] >= end_ns
        }
        self._keep_for_the_job(step)
        return step

    def _shares(self, edges: Ints, kind: Kind) -> Shares:
        parties = list(dict.fromkeys([*self._flights, *(gain.party for gain in self._gains), UNSEEN]))
        busy, low, high = figures = np.zeros((3, len(edges) - 1, len(parties)))
        if flights := list(self._flights.values()):
            busy[:, : len(flights)], high[:, : len(flights)] = share_flights(edges, flights)
        for gain in self._gains:
            figures[:, :, parties.index(gain.party)] += spread_gain(edges, gain)
        length = np.diff(edges).astype(np.float64)
        high[:, -1] = blind = self._blind(edges, kind)
        percent = np.where(blind == 0, np.floor(np.minimum(100 * busy.sum(1) / length, 100)), np.nan)
        return Shares.of(Slots.of_samples(edges, percent, length), parties, (busy, low, high))

    def _blind(self, edges: Ints, kind: Kind) -> Floats:
        """For each slot, at most how long anyone could have worked unseen."""
        uuid, continuity = self.gpu.uuid, self._continuity
        watches = continuity.watches(uuid, kind)
        seen = sum(
            overlap(edges, w.start_ns, min(w.end_ns if w.broke_off else FOREVER, self._heard_ns))
            for w in watches
        )
        gaps = (gap for gap in continuity.gaps if gap.gpu in (uuid, None) and gap.end_ns > edges[0])
        lost = sum(overlap(edges, gap.start_ns, gap.end_ns) for gap in gaps)
        length = np.diff(edges).astype(np.float64)
        return np.clip(length - seen + lost, 0, length)
