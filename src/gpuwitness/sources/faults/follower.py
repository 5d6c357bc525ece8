"""Gives each address space of the job a tracker, for exactly as long as its process holds on to it."""

import errno
import os
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from gpuwitness.evidence.memory import MEMORY_KINDS, MemoryCounters, MemoryCoverage, MemoryGap, MemoryRecord
from gpuwitness.evidence.processes import ProcessKey
from gpuwitness.sources.faults import events, plausibility, refusals, uvm
from gpuwitness.sources.faults.descriptors import FdClient
from gpuwitness.sources.faults.members import Members
from gpuwitness.sources.system import Clock, Devices
from gpuwitness.units import SECOND

_SEARCH_SHARE = 10
"""Looking for processes may take one part in so many of the time."""
_RETRY_NS = SECOND
_DENIALS_BELIEVED = 3
"""A process is closed to us for a moment while it changes its user."""


def _driver_now_ns() -> int:
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)


@dataclass(eq=False)
class _Space:
    """An address space, under its process's descriptor `number` and our `fd`."""

    pid: int
    number: int
    fd: int
    tracker: uvm.Tracker
    gpus: dict[int, str] = field(default_factory=dict)
    counts: uvm.Counts = field(default_factory=uvm.Counts)
    dropped: int = 0
    since_ns: int = field(default_factory=_driver_now_ns)
    seen: uvm.Counts = field(default_factory=uvm.Counts)
    """What its events add up to."""
    wants_events: bool = True

    def close(self) -> None:
        self.tracker.close()
        os.close(self.fd)


class Follower:
    """The trackers of all the job's address spaces."""

    def __init__(
        self, fd_client: FdClient, members: Members, devices: Devices, layout: uvm.Layout, entries: int
    ) -> None:
        self._fd_client, self._members, self._clock = fd_client, members, Clock()
        self._devices, self._layout, self._entries = devices, layout, entries
        self._spaces: list[_Space] = []
        self._inherited: dict[tuple[int, int], _Space] = {}
        self._attached: set[ProcessKey] = set()
        self._refused: set[ProcessKey] = set()
        self._denials = Counter[ProcessKey]()
        self._search_ns = self._retry_ns = 0

    def step(self, drain: bool = True) -> Iterator[MemoryRecord]:
        """Without `drain`, events stay in the driver's queues, which count what does not fit."""
        for news in self._fd_client.news():
            self._members.extend(news)
        yield from self._check_spaces(drain)
        if self._clock.now_ns() >= self._search_ns:
            began_ns = time.thread_time_ns()
            yield from self._search()
            self._search_ns = self._clock.now_ns() + (_SEARCH_SHARE - 1) * (time.thread_time_ns() - began_ns)

    def finish(self) -> Iterator[MemoryRecord]:
        yield from self._check_spaces(drain=False)
        for space in list(self._spaces):
            yield from self._release(space)

    def _check_spaces(self, drain: bool) -> Iterator[MemoryRecord]:
        for space in list(self._spaces):
            try:
                if not self._fd_client.is_same(space.fd, space.pid, space.number):
                    yield from self._release(space, has_ended=True)
                elif drain:
                    yield from self._read(space)
            except OSError as error:
                yield from self._release(space)
                if not self._members.is_exiting(space.pid):
                    detail = f"we lost sight of it: {error.strerror}"
                    yield MemoryGap("tracker_failed", space.pid, detail=detail)

    def _search(self) -> Iterator[MemoryRecord]:
        if is_retry := self._clock.now_ns() >= self._retry_ns:
            self._retry_ns = self._clock.now_ns() + _RETRY_NS
        inherited, self._inherited = self._inherited, {}
        denials, self._denials = self._denials, Counter()
        for key in self._members.current():
            pid = key[0]
            tracked = {space.number for space in self._spaces if space.pid == pid}
            if key in self._refused or (tracked and not is_retry):
                continue
            try:
                for number in sorted(self._members.descriptors(pid) - tracked):
                    if owner := self._owner(pid, number, inherited.get((pid, number))):
                        self._inherited[pid, number] = owner
                    else:
                        yield from self._attach(key, number)
            except (OSError, uvm.UvmError) as error:
                self._denials[key] = denials[key] + 1
                if self._is_final(key, error):
                    self._refused.add(key)
                    yield (refusal := refusals.process(pid, error))
                    if key in self._attached:
                        yield MemoryGap("tracker_failed", pid, detail=refusal.cause)

    def _is_final(self, key: ProcessKey, error: Exception) -> bool:
        is_passing = isinstance(error, OSError) and error.errno in (errno.ESRCH, errno.EBADF, errno.ETIMEDOUT)
        if is_passing or self._members.is_exiting(key[0]):
            return False
        return self._denials[key] >= _DENIALS_BELIEVED

    def _owner(self, pid: int, number: int, earlier: _Space | None) -> _Space | None:
        """A forked child has its parent's descriptor, and a second tracker would count everything twice."""
        if earlier and earlier not in self._spaces:
            return earlier
        return next((space for space in self._spaces if self._fd_client.is_same(space.fd, pid, number)), None)

    def _attach(self, key: ProcessKey, number: int) -> Iterator[MemoryRecord]:
        pid = key[0]
        with ExitStack() as stack:
            stack.callback(os.close, fd := self._fd_client.copy_of(pid, number))
            try:
                tracker = uvm.Tracker(self._devices, self._layout, fd, self._entries)
            except uvm.NotAnAddressSpace:
                return
            self._spaces.append(_Space(pid, number, fd, tracker, wants_events=bool(self._entries)))
            self._attached.add(key)
            stack.pop_all()
        is_late = self._members.has_mapped_device(pid)
        yield MemoryCoverage(MEMORY_KINDS, pid, self._members.name(pid), counters_only=not self._entries)
        if is_late:
            yield MemoryGap("attached_late", pid)

    def _read(self, space: _Space) -> Iterator[MemoryRecord]:
        entries = space.tracker.drain()
        if space.wants_events:
            yield from self._events(space, entries)
        if (counts := space.tracker.counts()) != space.counts:
            growth = (now - before for now, before in zip(counts, space.counts, strict=True))
            yield MemoryCounters(space.pid, self._clock.now_ns(), *growth)
        if (dropped := space.tracker.dropped()) != space.dropped:
            yield MemoryGap("lost_events", space.pid, dropped - space.dropped, "the driver's queue was full")
        space.counts, space.dropped = counts, dropped

    def _events(self, space: _Space, entries: bytes) -> Iterator[MemoryRecord]:
        if entries or not space.gpus:
            with suppress(OSError, uvm.UvmError):  # the events then name no GPU
                space.gpus.update(space.tracker.gpus())
        if not entries:
            return
        offset_ns = self._clock.now_ns() - (now_ns := _driver_now_ns())
        if flaw := plausibility.flaw(entries, space.since_ns, now_ns):
            space.wants_events = False
            yield MemoryGap("implausible_events", space.pid, detail=flaw)
            return
        for record in events.decode(entries, space.pid, space.gpus, offset_ns):
            space.seen = plausibility.add(space.seen, record)
            yield record

    def _compare(self, space: _Space, has_ended: bool) -> Iterator[MemoryGap]:
        """Events trail the counters for as long as the process may be moving memory."""
        if not space.wants_events:
            return
        if more := plausibility.excess(space.seen, space.counts):
            yield MemoryGap("implausible_counters", space.pid, detail=f"the events have {more}")
        elif has_ended and not space.dropped and (more := plausibility.excess(space.counts, space.seen)):
            yield MemoryGap("implausible_events", space.pid, detail=f"the counters have {more}")

    def _release(self, space: _Space, has_ended: bool = False) -> list[MemoryRecord]:
        self._spaces.remove(space)
        try:
            with suppress(OSError, uvm.UvmError):  # what stays behind is still in the counters
                space.tracker.flush()
            return [*self._read(space), *self._compare(space, has_ended)]
        finally:
            # Whoever closes last waits while the driver frees the memory, and the others need reading.
            threading.Thread(target=space.close).start()
