"""A GPU whose driver tells each client's time, as packets or as counters, instead of its switches."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np

from gpuwitness.analysis.measure.copies.threads import Sleep
from gpuwitness.analysis.measure.coverage import CoverageInterval, CoverageLog
from gpuwitness.analysis.measure.device import Device
from gpuwitness.analysis.measure.load.from_packets import CounterDelta, overlap, share_packets, spread_delta
from gpuwitness.analysis.measure.load.slots import Shares, Slots
from gpuwitness.analysis.measure.occupancy import Occupancy, Span
from gpuwitness.analysis.measure.process_table import UNSEEN, Owner, ProcessTable
from gpuwitness.analysis.measure.totals import Step
from gpuwitness.evidence.clients import RunningTime, Work
from gpuwitness.evidence.coverage import Kind
from gpuwitness.intervals import Floats, Intervals, Ints
from gpuwitness.units import FOREVER, MS, SECOND

_SLOT_NS = 200 * MS
_SOURCE_WAIT_NS = 10 * SECOND
_LONGEST_STEP_NS = 60 * SECOND


class PacketDevice(Device):
    """Its records come later than the marks that they are cut at, so they go straight into `Occupancy`."""

    def __init__(
        self, uuid: str, start_ns: int, process_table: ProcessTable, coverage_log: CoverageLog, sleep: Sleep
    ) -> None:
        super().__init__(uuid, start_ns, process_table, coverage_log, sleep)
        self._heard_ns = start_ns
        self._marks_ns: list[int] = []
        self._packets: dict[Owner, tuple[Ints, Ints]] = {}
        self._deltas: list[CounterDelta] = []
        self._recorded_ns: dict[Owner, int] = {}

    def start_trace(self, interval: CoverageInterval) -> None:
        """Nobody is resident here: a packet from before the trace shows when it ends."""

    def mark(self, t_ns: int) -> None:
        super().mark(t_ns)
        insort(self._marks_ns, t_ns)

    def add_time(self, record: Work | RunningTime) -> None:
        if isinstance(record, Work):
            self._add_work(record)
            self._heard_ns = record.until_ns
        elif record.start_ns < record.end_ns:
            self._add_deltas(record)
            self._heard_ns = record.end_ns

    def settle(self, watermark_ns: int, step_ns: int) -> Iterator[Step]:
        ready_ns = min(watermark_ns, max(self._heard_ns, watermark_ns - _SOURCE_WAIT_NS))
        while (behind_ns := ready_ns - self.settled_ns) >= step_ns:
            yield self._step(self.settled_ns + (step_ns if behind_ns < _LONGEST_STEP_NS else behind_ns))

    def finish(self, end_ns: int, step_ns: int) -> Iterator[Step]:
        """It ends where its own evidence does, unless that broke off."""
        uuid, coverage_log = self.gpu.uuid, self._coverage_log
        intervals = coverage_log.intervals(uuid, "trace") or coverage_log.intervals(uuid, "samples")
        if intervals and not intervals[-1].broke_off:
            end_ns = self._heard_ns
        yield from self.settle(end_ns, step_ns)
        if end_ns > self.settled_ns:
            yield self._step(end_ns)

    def forget(self, before_ns: int, matched: Collection[Owner]) -> None:
        super().forget(before_ns, matched)
        del self._marks_ns[: bisect_left(self._marks_ns, before_ns)]
        self._recorded_ns = {owner: t_ns for owner, t_ns in self._recorded_ns.items() if t_ns >= before_ns}

    def _add_work(self, work: Work) -> None:
        if work.lost != 0:
            self.decoder.lost_records += work.lost or 0
            self.traced.add_span(UNSEEN, Span(work.until_ns, work.until_ns, work.until_ns, 0, 0))
        packets = defaultdict(list)
        for client, start_ns, end_ns in work.packets:
            packets[Owner(client)].append((start_ns, max(start_ns, end_ns)))
        stays = {owner: Intervals.merge(*np.array(rows, np.int64).T) for owner, rows in packets.items()}
        for owner, (start, _) in stays.items():
            if owner not in self.traced.spans:
                self.mark(int(start[0]))
        for owner, (start, end) in stays.items():
            for start_ns, end_ns in zip(start.tolist(), end.tolist(), strict=True):
                self._enter_cut(self.traced, owner, start_ns, end_ns)
            if earlier := self._packets.get(owner):
                start, end = np.append(earlier[0], start), np.append(earlier[1], end)
            self._packets[owner] = Intervals.merge(start, end)

    def _add_deltas(self, reading: RunningTime) -> None:
        for client in dict.fromkeys([*reading.busy_ns, *reading.cut_short]):
            busy_ns, is_whole = reading.busy_ns.get(client, 0), client not in reading.cut_short
            period, summed_ns = (reading.start_ns, reading.end_ns), reading.summed_ns.get(client, busy_ns)
            self._deltas.append(CounterDelta(Owner(client), *period, busy_ns, summed_ns, is_whole))
            if busy_ns:
                self._enter_cut(self.sampled, Owner(client), *period)

    def _enter_cut(self, occupancy: Occupancy, owner: Owner, start_ns: int, end_ns: int) -> None:
        """A stay is found by its start, but a packet may work at any time. So each mark restarts it."""
        marks, stays = self._marks_ns, int(self._recorded_ns.get(owner) != start_ns)
        inside = marks[bisect_left(marks, start_ns) : bisect_left(marks, end_ns)]
        for stop_ns in [*dict.fromkeys(inside), end_ns]:
            if start_ns < stop_ns or stop_ns == end_ns:
                occupancy.add_span(owner, Span(start_ns, start_ns, stop_ns, stop_ns - start_ns, stays))
            start_ns, stays = stop_ns + 1, 1
        self._recorded_ns[owner] = end_ns

    def _step(self, end_ns: int) -> Step:
        start_ns, self.settled_ns = self.settled_ns, end_ns
        slots = min(-((start_ns - end_ns) // _SLOT_NS), _LONGEST_STEP_NS // _SLOT_NS)
        edges = start_ns + np.arange(slots + 1) * ((end_ns - start_ns) // slots)
        edges[-1] = end_ns
        traced = self._coverage_log.touches(self.gpu.uuid, "trace", start_ns, end_ns)
        shares = self._shares(edges, "trace" if traced else "samples")
        step = Step(self.gpu.uuid, shares, self._packets, traced)
        self._deltas = [delta for delta in self._deltas if delta.end_ns > end_ns]
        self._packets = {
            owner: (start[end >= end_ns], end[end >= end_ns])
            for owner, (start, end) in self._packets.items()
            if end[-1] >= end_ns
        }
        self._keep_for_the_job(step)
        return step

    def _shares(self, edges: Ints, kind: Kind) -> Shares:
        owners = list(dict.fromkeys([*self._packets, *(delta.owner for delta in self._deltas), UNSEEN]))
        busy, low, high = figures = np.zeros((3, len(edges) - 1, len(owners)))
        if packets := list(self._packets.values()):
            busy[:, : len(packets)], high[:, : len(packets)] = share_packets(edges, packets)
        for delta in self._deltas:
            figures[:, :, owners.index(delta.owner)] += spread_delta(edges, delta)
        length = np.diff(edges).astype(np.float64)
        high[:, -1] = blind = self._blind(edges, kind)
        percent = np.where(blind == 0, np.floor(np.minimum(100 * busy.sum(1) / length, 100)), np.nan)
        return Shares.of(Slots.of_samples(edges, percent, length), owners, (busy, low, high))

    def _blind(self, edges: Ints, kind: Kind) -> Floats:
        """For each slot, at most how long anyone could have worked unseen."""
        uuid, coverage_log = self.gpu.uuid, self._coverage_log
        intervals = coverage_log.intervals(uuid, kind)
        ends = (min(each.end_ns if each.broke_off else FOREVER, self._heard_ns) for each in intervals)
        seen = sum(overlap(edges, each.start_ns, end) for each, end in zip(intervals, ends, strict=True))
        gaps = (gap for gap in coverage_log.gaps if gap.gpu in (uuid, None) and gap.end_ns > edges[0])
        lost = sum(overlap(edges, gap.start_ns, gap.end_ns) for gap in gaps)
        length = np.diff(edges).astype(np.float64)
        return np.clip(length - seen + lost, 0, length)
