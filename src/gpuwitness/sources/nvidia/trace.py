"""The context-switch trace of every GPU, as evidence."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from gpuwitness.evidence.coverage import Coverage, Unavailable
from gpuwitness.evidence.engine import HIDDEN_PID, KERNEL_PID, ClockPair, Switches, Tag
from gpuwitness.evidence.machine import Gpu
from gpuwitness.evidence.stream import AnyRecord
from gpuwitness.sources.identities import Identities
from gpuwitness.sources.nvidia import DEVICE_PREFIX, OTHER_ENGINES, refusals, ring, rm, video
from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.sequence import LossCounter
from gpuwitness.sources.system import Clock, Devices, Files
from gpuwitness.units import MS, SECOND

_TAGS = {ring.TAG_START: Tag.START, ring.TAG_END: Tag.END}
_NO_PROCESS = {HIDDEN_PID, KERNEL_PID}
_HOPPER, _ADA = 0x180, 0x190
_MAX_REMEMBERED_CONTEXTS = 10_000
_READINGS = 3


@dataclass
class _TracedGpu:
    """What the source keeps about one GPU between drains."""

    uuid: str
    subdevice: int
    ring: ring.Ring
    clock: ClockPair
    video_trace: video.VideoTrace | None = None
    loss: LossCounter = field(default_factory=LossCounter)
    contexts: set[tuple[int, int]] = field(default_factory=set)


def driver_version(files: Files) -> str | None:
    """Some containers show only one of these files."""
    for path in ("/proc/driver/nvidia/version", "/sys/module/nvidia/version"):
        try:
            if found := re.search(rb"\b\d{3}\.\d+(\.\d+)?\b", files.read(path)):
                return found[0].decode()
        except OSError:
            continue
    return None


class TraceSource:
    """Drains the rings of every GPU."""

    def __init__(
        self,
        period_ns: int = 100 * MS,
        capacity: int = ring.DEFAULT_CAPACITY,
        devices: Devices | None = None,
        files: Files | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.period_ns, self._capacity = period_ns, capacity
        self._devices, self._files, self._clock = devices or Devices(), files or Files(), clock or Clock()
        self._procfs = Procfs(self._files, self._clock)
        self._identities = Identities(self._procfs, self._clock, DEVICE_PREFIX)
        self._client: rm.Client | None = None
        self._gpus: list[_TracedGpu] = []

    def open(self) -> Iterator[AnyRecord]:
        driver = driver_version(self._files)
        major = int(driver.partition(".")[0]) if driver else rm.NEWEST_DRIVER
        if major < rm.OLDEST_DRIVER:
            yield refusals.old_driver(driver)
            return
        try:
            self._client = rm.Client(self._devices, major)
            cards = self._client.cards()
        except (OSError, rm.RmError) as error:
            yield refusals.trace(None, error, driver)
            return
        # A container sees every card and may open only its own. A card that would not even give its UUID is
        # refused as "every GPU", so that goes first, or it would withdraw the coverage of the others.
        records = [record for card in cards for record in self._open_card(self._client, card, driver)]
        yield from sorted(records, key=lambda each: not (isinstance(each, Unavailable) and not each.gpu))

    def poll(self, final: bool) -> Iterator[AnyRecord]:
        for gpu in list(self._gpus):
            try:
                if final or self._clock.now_ns() - gpu.clock.before_ns >= SECOND:
                    gpu.clock = self._read_clock(gpu.uuid, gpu.subdevice)
                    yield gpu.clock
                gpu.ring.flush()
                flushed_ns = self._clock.now_ns()
                yield from self._drain(gpu)
                yield from gpu.video_trace.read(gpu.clock, flushed_ns) if gpu.video_trace else ()
            except (OSError, rm.RmError) as error:
                yield self._give_up(gpu, refusals.trace_broke(gpu.uuid, str(error)))
        yield from self._identities.recheck(final)

    def close(self) -> None:
        if self._client:
            self._client.close()

    def _open_card(self, client: rm.Client, card: rm.Card, driver: str | None) -> Iterator[AnyRecord]:
        uuid = None
        try:
            subdevice = client.attach(card)
            uuid = client.uuid(subdevice)
            yield Gpu(uuid, minor=card.minor, driver=driver)
            architecture = client.architecture(subdevice)
            switches = ring.Ring(client, subdevice, self._capacity)
            gpu = _TracedGpu(uuid, subdevice, switches, self._read_clock(uuid, subdevice))
        except (OSError, rm.RmError, ring.BindRefused) as error:
            yield refusals.trace(uuid, error, driver)
            return
        self._gpus.append(gpu)
        if client.driver_major >= video.OLDEST_DRIVER:
            with suppress(OSError, rm.RmError, ring.BindRefused):  # the coverage says so
                gpu.video_trace = video.VideoTrace(client, subdevice, uuid, gpu.clock.after_ns)
        yield Coverage(
            uuid,
            "trace",
            blind_to=("copy",) if gpu.video_trace else OTHER_ENGINES,
            hides_other_users=not self._procfs.is_admin(),
            silent_loss=architecture < _HOPPER or architecture == _ADA,
            needs_census=True,
        )
        yield gpu.clock

    def _read_clock(self, uuid: str, subdevice: int) -> ClockPair:
        """The narrowest of a few readings: the first after a pause takes ten times as long as the next."""
        client, now_ns = self._client, self._clock.now_ns
        assert client
        pairs = (ClockPair(uuid, now_ns(), client.gpu_time_ns(subdevice), now_ns()) for _ in range(_READINGS))
        return min(pairs, key=lambda pair: pair.after_ns - pair.before_ns)

    def _drain(self, gpu: _TracedGpu) -> Iterator[AnyRecord]:
        drain = gpu.ring.take()
        if drain.records:
            rows = ring.RECORD.iter_unpack(drain.records)
            tags, numbers, contexts, pids, instances, times = zip(*rows, strict=True)
            if set(instances) != {ring.NO_MIG}:
                yield self._give_up(gpu, refusals.mig(gpu.uuid))
                return
            if not _TAGS.keys() >= set(tags) or max(times) >> 63:
                yield self._give_up(gpu, refusals.trace_broke(gpu.uuid, "a record has an unknown layout"))
                return
            yield from self._introduce(gpu, set(zip(pids, contexts, strict=True)))
            for run, lost in gpu.loss.runs(numbers):
                ours = [_TAGS[tag] for tag in tags[run]]
                yield Switches.pack(gpu.uuid, ours, pids[run], contexts[run], times[run], lost)
        if drain.dropped or drain.was_full:
            gpu.loss.announce(drain.dropped)
            yield Switches(gpu.uuid, lost_before=drain.dropped or None)

    def _introduce(self, gpu: _TracedGpu, contexts: set[tuple[int, int]]) -> Iterator[AnyRecord]:
        """Any record may be of a new process: the driver reuses a context's number along with its pid."""
        if self._procfs.in_host_pid_namespace:
            yield from self._identities.describe(sorted({pid for pid, _ in contexts} - _NO_PROCESS))
            return
        # A host pid is never looked up in a namespace's /proc, and a search of that costs more.
        if any(pid not in _NO_PROCESS for pid, _ in contexts - gpu.contexts):
            yield from self._identities.openers()
        gpu.contexts = contexts if len(gpu.contexts) > _MAX_REMEMBERED_CONTEXTS else gpu.contexts | contexts

    def _give_up(self, gpu: _TracedGpu, refusal: Unavailable) -> Unavailable:
        self._gpus.remove(gpu)
        return refusal
