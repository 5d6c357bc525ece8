"""The trace and the memory table, from the device if it is free and from its holder if not."""

import os
import time
from array import array
from collections.abc import Iterator, Sequence

from gpuwitness.evidence.coverage import Coverage, Gap, Unavailable
from gpuwitness.evidence.engine import KERNEL_PID, LoadSamples, Switches
from gpuwitness.evidence.processes import Census
from gpuwitness.evidence.stream import AnyRecord
from gpuwitness.sources.identities import Identities
from gpuwitness.sources.jetson import NVMAP_NODE, UUID, refusals
from gpuwitness.sources.jetson.board import Board
from gpuwitness.sources.jetson.holding import Holding
from gpuwitness.sources.jetson.nodes import Nodes
from gpuwitness.sources.jetson.nvmap import Memory
from gpuwitness.sources.jetson.publisher import socket_path
from gpuwitness.sources.jetson.refusals import Refused
from gpuwitness.sources.jetson.subscription import Subscription
from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.system import Clock, Files
from gpuwitness.units import MS, SECOND

_DRAIN_NS = 100 * MS
_RETRY_NS = SECOND
_HANDOVER_S = (0.05, 0.1, 0.2)
"""A holder that is starting or ending has the device and no socket."""
_MAX_REMEMBERED_PIDS = 10_000


def _socket_paths() -> list[str]:
    """Where to look for a holder: root's place, then our own. We serve at the last."""
    return list(dict.fromkeys(map(socket_path, (0, os.geteuid()))))


class TraceSource:
    """Whenever it is without the trace it says why, and tries again each second."""

    def __init__(
        self,
        sockets: Sequence[str] | None = None,
        nodes: Nodes | None = None,
        files: Files | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.period_ns, self._sockets = _DRAIN_NS, sockets or _socket_paths()
        self._nodes, self._files, self._clock = nodes or Nodes(), files or Files(), clock or Clock()
        self._procfs = Procfs(self._files, self._clock)
        self._identities = Identities(self._procfs, self._clock, NVMAP_NODE)
        self._feed: Holding | Subscription | None = None
        self._memory = self._new_memory()
        """For when there is no feed, which has its own."""
        self._refusal: Unavailable | None = None
        self._fed_ns = self._tried_ns = 0
        self._pids: set[int] = set()

    def open(self) -> Iterator[AnyRecord]:
        yield Board(self._files).gpu()
        records = self._attach()
        for pause_s in _HANDOVER_S:
            if self._refusal and refusals.may_pass(self._refusal):
                time.sleep(pause_s)
                records = self._attach()
        if self._refusal:
            records = [self._refusal, *self._memory.poll(final=False)]
        yield from self._identify(records)
        if not self._procfs.in_host_pid_namespace:
            yield refusals.namespace()

    def poll(self, final: bool) -> Iterator[AnyRecord]:
        yield from self._identify(list(self._follow(self._feed, final) if self._feed else self._wait(final)))
        yield from self._identities.recheck(final)

    def close(self) -> None:
        feed, self._feed, self.period_ns = self._feed, None, _DRAIN_NS
        if feed:
            feed.close()

    def _follow(self, feed: Holding | Subscription, final: bool) -> Iterator[AnyRecord]:
        t_ns = self._clock.now_ns()
        try:
            yield from feed.read(final)
            self._fed_ns = t_ns
        except Refused as refused:
            self.close()
            self._refusal, self._memory, self._tried_ns = refused.refusal, self._new_memory(), 0
            yield from refused.last_records
            yield from (refused.refusal, refusals.census_too(refused.refusal), self._gap())

    def _wait(self, final: bool) -> Iterator[AnyRecord]:
        t_ns, refusal = self._clock.now_ns(), self._refusal
        if not final and t_ns - self._tried_ns >= _RETRY_NS:
            since_ns = self._fed_ns or t_ns
            if records := self._attach():
                # This frame claims coverage from its own time, which is before we had any.
                yield from (*records, self._gap(since_ns))
                return
        if self._refusal and self._refusal != refusal:
            yield self._refusal
        yield from self._memory.poll(final)

    def _attach(self) -> list[AnyRecord]:
        """The first records of a new feed. If there is none, `_refusal` says why."""
        self._tried_ns, self._refusal = self._clock.now_ns(), None
        for path in (*self._sockets, None):
            try:
                self._feed = Subscription.connect(path, self._clock) if path else self._hold()
                if self._feed:
                    records = self._feed.read()
                    self._refusal, self._fed_ns = None, self._tried_ns
                    self.period_ns = MS if path else _DRAIN_NS  # a follower is paced by the holder
                    return records
            except Refused as refused:
                self.close()
                self._refusal = self._refusal or refused.refusal  # a holder explains the device's refusal
        return []

    def _hold(self) -> Holding:
        return Holding(self._sockets[-1], self._new_memory(), self._nodes, self._files, self._clock)

    def _new_memory(self) -> Memory:
        return Memory(self._files, self._clock)

    def _gap(self, since_ns: int | None = None) -> Gap:
        return Gap(UUID, "evidence_missing", since_ns or self._fed_ns, self._clock.now_ns(), "trace")

    def _identify(self, records: list[AnyRecord]) -> Iterator[AnyRecord]:
        """In a PID namespace the driver's pids are not ours, and only the trace may be kept."""
        pids = {pid for record in records for pid in _pids_in(record)} - {KERNEL_PID}
        if self._procfs.in_host_pid_namespace:
            yield from self._identities.describe(sorted(pids))
            yield from records
            return
        if not pids <= self._pids:
            self._pids = pids if len(self._pids) > _MAX_REMEMBERED_PIDS else self._pids | pids
            yield from self._identities.openers()
        yield from (record for record in records if not _is_about_holders(record))


def _pids_in(record: AnyRecord) -> set[int]:
    if isinstance(record, Census):
        return {holder.pid for holder in record.holders}
    return set(array("I", record.pids)) if isinstance(record, Switches) else set()


def _is_about_holders(record: AnyRecord) -> bool:
    if isinstance(record, Coverage | Unavailable):
        return record.kind == "census"
    return isinstance(record, Census | LoadSamples)
