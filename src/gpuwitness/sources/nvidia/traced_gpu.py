"""One GPU's context-switch trace and video trace, as evidence."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from gpuwitness.evidence.coverage import Coverage
from gpuwitness.evidence.engine import KERNEL_PID, ClockPair, Switches, Tag
from gpuwitness.evidence.machine import Gpu
from gpuwitness.evidence.stream import AnyRecord
from gpuwitness.sources.nvidia import OTHER_ENGINES, ring, rm, video
from gpuwitness.sources.sequence import LossCounter
from gpuwitness.sources.system import Clock
from gpuwitness.units import SECOND

Introduce = Callable[[set[tuple[int, int]], set[tuple[int, int]]], Iterator[AnyRecord]]
"""Describes the processes behind a drain's pids and contexts. It is also given those that are new."""

_TAGS = {ring.TAG_START: Tag.START, ring.TAG_END: Tag.END}
_HOPPER, _ADA = 0x180, 0x190
_COUNTS_LOSS_FROM = 530
_MAX_REMEMBERED_CONTEXTS = 10_000
_READINGS = 3


class HasMig(Exception):
    """The GPU is split into MIG instances."""


class UnknownLayout(Exception):
    """A record is not as we know it."""


class TracedGpu:
    """Creating it binds the rings, which closing the client ends."""

    def __init__(self, client: rm.Client, subdevice: int, gpu: Gpu, capacity: int, clock: Clock) -> None:
        if client.has_mig(subdevice):  # the bind would fail, and stop the driver's draining for other readers
            raise HasMig
        self.client, self.uuid = client, gpu.uuid
        self._subdevice, self._gpu, self._clock = subdevice, gpu, clock
        self._architecture = client.architecture(subdevice)
        self.ring = ring.Ring(client, subdevice, capacity)
        self.clock_pair = self.read_clock()
        self.drained = 0
        """How many records the last drain had."""
        self._video: video.VideoTrace | None = None
        if client.driver_major >= video.OLDEST_DRIVER:
            with suppress(OSError, rm.RmError, ring.BindRefused):  # the coverage says so
                self._video = video.VideoTrace(client, subdevice, gpu.uuid, self.clock_pair.after_ns)
        self._loss, self._contexts = LossCounter(), set[tuple[int, int]]()
        self._has_other_kernel_work = False

    def begin(self, is_admin: bool) -> Iterator[AnyRecord]:
        counts_loss = self._architecture >= _HOPPER and self._architecture != _ADA
        yield Coverage(
            self.uuid,
            "trace",
            blind_to=("copy",) if self._video else OTHER_ENGINES,
            hides_other_users=not is_admin,
            silent_loss=not counts_loss or self.client.driver_major < _COUNTS_LOSS_FROM,
            needs_census=True,
        )
        yield self.clock_pair
        yield from self._say_watchdog(self.client.watchdog_runs(self._subdevice))

    @property
    def has_old_clock(self) -> bool:
        return self._clock.now_ns() - self.clock_pair.before_ns >= SECOND

    def read_clock(self) -> ClockPair:
        """The narrowest of a few readings: the first after a pause takes ten times as long as the next."""
        now_ns, gpu_ns = self._clock.now_ns, self.client.gpu_time_ns
        pairs = (ClockPair(self.uuid, now_ns(), gpu_ns(self._subdevice), now_ns()) for _ in range(_READINGS))
        self.clock_pair = min(pairs, key=lambda pair: pair.after_ns - pair.before_ns)
        return self.clock_pair

    def read(self, flushed_ns: int, introduce: Introduce) -> Iterator[AnyRecord]:
        """Call it after a flush."""
        drain = self.ring.take()
        self.drained = len(drain.records) // ring.RECORD.size
        if drain.records:
            yield from [self.read_clock()] if self.has_old_clock else ()
            yield from self._switches(drain.records, introduce)
        if drain.dropped or drain.was_full:
            self._loss.announce(drain.dropped)
            yield Switches(self.uuid, lost_before=drain.dropped or None)
        yield from self._video.read(self.clock_pair, flushed_ns) if self._video else ()

    def _switches(self, records: bytes, introduce: Introduce) -> Iterator[AnyRecord]:
        tags, numbers, contexts, pids, instances, times = zip(*ring.RECORD.iter_unpack(records), strict=True)
        if set(instances) != {ring.NO_MIG}:
            raise HasMig
        if not _TAGS.keys() >= set(tags) or max(times) >> 63:
            raise UnknownLayout("a record has an unknown layout")
        seen, known = set(zip(pids, contexts, strict=True)), self._contexts
        yield from introduce(seen, seen - known)
        self._contexts = seen if len(known) > _MAX_REMEMBERED_CONTEXTS else known | seen
        if KERNEL_PID in pids and not self._has_other_kernel_work:
            self._has_other_kernel_work = not self.client.watchdog_runs(self._subdevice)
            yield from self._say_watchdog(not self._has_other_kernel_work)
        for run, lost in self._loss.runs(numbers):
            ours = [_TAGS[tag] for tag in tags[run]]
            yield Switches.pack(self.uuid, ours, pids[run], contexts[run], times[run], lost)

    def _say_watchdog(self, runs: bool) -> Iterator[Gpu]:
        if runs != bool(self._gpu.watchdog):
            self._gpu = replace(self._gpu, watchdog=runs)
            yield self._gpu
