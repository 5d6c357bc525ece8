"""Pairs one GPU's switch records into stays, and notes where the trace is broken."""

from typing import NamedTuple

import numpy as np

from gpuwitness.analysis.measure.stays import RESIDENT_CONTEXT, UNSEEN_CONTEXT, Stays, context_keys
from gpuwitness.analysis.timing import DISORDER_NS
from gpuwitness.evidence.coverage import Gap
from gpuwitness.evidence.engine import Switches, Tag
from gpuwitness.intervals import Ints
from gpuwitness.units import FOREVER

_NO_TIME = -FOREVER


class SwitchRecord(NamedTuple):
    """A switch record on the host's clock."""

    tag: int
    context: int
    t_ns: int


class SwitchDecoder:
    """Batches are only stored as they come. `assemble` handles many at once, which is far cheaper."""

    def __init__(self, gpu: str) -> None:
        self.record_count = 0
        self.lost_records = 0
        self.last: SwitchRecord | None = None
        self._gpu = gpu
        self._batches: list[tuple[Switches, int]] = []
        self._pending: list[Ints] = []
        self._gaps: list[Gap] = []
        self._heard_ns = self._heard_before_ns = 0

    def attach(self, t_ns: int, is_empty: bool = False) -> None:
        """The trace begins. Whoever holds the engine now has no start record."""
        self._heard_ns = self._heard_before_ns = t_ns
        self._push(SwitchRecord(Tag.END if is_empty else Tag.START, RESIDENT_CONTEXT, t_ns))

    def lose_sight(self, t_ns: int = _NO_TIME) -> None:
        """Until the next record nobody knows who holds the engine, by default from the last record on."""
        self._push(SwitchRecord(Tag.START, UNSEEN_CONTEXT, t_ns))

    def add(self, batch: Switches, offset_ns: int, t_ns: int) -> None:
        if batch.lost_before != 0:
            # A full ring refuses the newest, so the loss may begin right after what this same frame brought.
            since_ns = self._heard_ns if self._heard_ns < t_ns else self._heard_before_ns
            self.lost_records += batch.lost_before or 0
            self._gaps.append(Gap(self._gpu, "lost_records", min(since_ns, t_ns), t_ns))
            self.lose_sight()
        if batch.tags:
            self._batches.append((batch, offset_ns))
            self.record_count += len(batch.tags)
            if t_ns > self._heard_ns:
                self._heard_before_ns, self._heard_ns = self._heard_ns, t_ns

    def assemble(self, now_ns: int) -> tuple[Stays, list[Gap]]:
        """The stays that have ended since the last call, and the gaps that came to light."""
        stays = Stays.none()
        self._unpack()
        if self._pending:
            last = [np.array([self.last]).T] if self.last else []
            records = np.concatenate([*last, *self._pending], 1)
            self._pending = []
            self._put_in_order(records, now_ns)
            records = self._repair(records)
            self.last = SwitchRecord(*records[:, -1].tolist())
            first = int(records[0, 0] != Tag.START)
            ends = records[:, first + 1 :: 2]
            starts = records[:, first::2][:, : ends.shape[1]]
            stays = Stays(start=starts[2], end=ends[2], context=starts[1], ending=ends[0])
        gaps, self._gaps = self._gaps, []
        return stays, gaps

    def open_stay(self) -> Stays:
        if not self.last or self.last.tag != Tag.START:
            return Stays.none()
        return Stays(*np.array([[self.last.t_ns], [FOREVER], [self.last.context], [Tag.END]], np.int64))

    def _push(self, record: SwitchRecord) -> None:
        self._unpack()
        self._pending.append(np.array([record], np.int64).T)

    def _unpack(self) -> None:
        """Turns the stored batches into records."""
        if not self._batches:
            return
        batches, offsets_ns = zip(*self._batches, strict=True)
        self._batches = []
        columns = ((batch.tags, batch.pids, batch.contexts, batch.steps_ns) for batch in batches)
        tags, pids, contexts, steps_ns = map(b"".join, zip(*columns, strict=True))
        counts = np.array([len(batch.tags) for batch in batches])
        # Each batch's steps start from 0, so take away the sum of those before it.
        sums = np.append(0, np.frombuffer(steps_ns, np.int64)).cumsum()
        gpu_ns = sums[1:] - np.repeat(sums[counts.cumsum() - counts], counts)
        keys = context_keys(np.frombuffer(pids, np.uint32), np.frombuffer(contexts, np.uint32))
        times = np.where(gpu_ns == 0, _NO_TIME, gpu_ns + np.repeat(offsets_ns, counts))
        self._pending.append(np.array([np.frombuffer(tags, np.uint8), keys, times], np.int64))

    def _put_in_order(self, records: Ints, now_ns: int) -> None:
        """A record without a time is placed by its neighbours, so as to make its stay long."""
        tags, contexts, times = records
        for index in np.flatnonzero((times[:-1] == _NO_TIME) & (tags[:-1] != Tag.START)):
            times[index] = times[index + 1]
        # A frame's time is taken before its drain, and the driver may keep that waiting.
        from_the_future = times > now_ns + 1000 * DISORDER_NS
        times[from_the_future] = _NO_TIME
        ordered = np.maximum.accumulate(times)
        from_the_past = (times < ordered - DISORDER_NS) & (times != _NO_TIME) & (contexts >= 0)
        # Another reader may have left records from before we came.
        from_the_past &= np.maximum.accumulate(np.where(contexts == RESIDENT_CONTEXT, times, 0)) < ordered
        if (wrong := np.flatnonzero(from_the_past | from_the_future)).size:
            self._broken(int(ordered[wrong[0]]), now_ns, "its times are out of order")
        times[:] = ordered

    def _repair(self, records: Ints) -> Ints:
        """Inserts records until every start is followed by its own end, and every end by a start."""
        is_start, contexts = records[0] == Tag.START, records[1]
        wrong = (is_start[:-1] == is_start[1:]) | (is_start[:-1] & (contexts[:-1] != contexts[1:]))
        positions: list[int] = []
        inserted: list[SwitchRecord] = []
        for index in np.flatnonzero(wrong).tolist():
            bridge = self._bridge(*(SwitchRecord(*records[:, at].tolist()) for at in (index, index + 1)))
            positions += [index + 1] * len(bridge)
            inserted += bridge
        return np.insert(records, positions, np.array(inserted).T, axis=1) if inserted else records

    def _bridge(self, before: SwitchRecord, after: SwitchRecord) -> list[SwitchRecord]:
        """A record without its other half still proves an instant on the engine: a stay of no length."""
        bridge = []
        if before[:2] == (Tag.START, RESIDENT_CONTEXT) and after.tag != Tag.START and after.context >= 0:
            # Beside another reader the first resident has an end record, which names it.
            end = SwitchRecord(Tag.END, RESIDENT_CONTEXT, before.t_ns)
            return [end, SwitchRecord(Tag.START, after.context, before.t_ns)]
        if before.tag == Tag.START and min(before.context, after.context) < 0:  # our own, which have no end
            bridge.append(SwitchRecord(Tag.END, before.context, after.t_ns))
        else:
            self._broken(before.t_ns, after.t_ns, "a start or an end is missing")
            if before.tag == Tag.START:
                bridge.append(SwitchRecord(Tag.END, before.context, before.t_ns))
            bridge.append(SwitchRecord(Tag.START, UNSEEN_CONTEXT, before.t_ns))
            bridge.append(SwitchRecord(Tag.END, UNSEEN_CONTEXT, after.t_ns))
        if after.tag != Tag.START:
            bridge.append(SwitchRecord(Tag.START, after.context, after.t_ns))
        return bridge

    def _broken(self, start_ns: int, end_ns: int, detail: str) -> None:
        self._gaps.append(Gap(self._gpu, "trace_inconsistent", start_ns, end_ns, detail))
