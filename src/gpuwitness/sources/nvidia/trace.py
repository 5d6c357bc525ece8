"""The context-switch trace of every GPU, as evidence."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, closing

from gpuwitness.evidence.coverage import Unavailable
from gpuwitness.evidence.engine import HIDDEN_PID, KERNEL_PID
from gpuwitness.evidence.machine import Gpu
from gpuwitness.evidence.stream import AnyRecord
from gpuwitness.sources.identities import Identities
from gpuwitness.sources.nvidia import DEVICE_PREFIX, major_of, refusals, ring, rm
from gpuwitness.sources.nvidia.traced_gpu import HasMig, TracedGpu, UnknownLayout
from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.system import Clock, Devices, Files
from gpuwitness.units import MS, SECOND

_NO_PROCESS = {HIDDEN_PID, KERNEL_PID}
_FAILURES = OSError, rm.RmError, ring.BindRefused, HasMig, UnknownLayout
_NODES_WAIT_NS = SECOND
_FIRST_RETRY_NS, _LONGEST_RETRY_NS = 5 * SECOND, 300 * SECOND
_DRAINS_OFTEN_FROM, _DRIVERS_PERIOD_NS = 545, 33 * MS
"""From this release the driver empties the hardware's buffer this often. Before, it does so once a second."""
_MANY_RECORDS = 10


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
    """Drains the rings of every GPU, and tries again to trace those that it has lost."""

    def __init__(
        self,
        period_ns: int = 100 * MS,
        capacity: int = ring.DEFAULT_CAPACITY,
        devices: Devices | None = None,
        files: Files | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.period_ns, self._usual_period_ns, self._capacity = period_ns, period_ns, capacity
        self._devices, self._files, self._clock = devices or Devices(), files or Files(), clock or Clock()
        self._procfs = Procfs(self._files, self._clock)
        self._identities = Identities(self._procfs, self._clock, DEVICE_PREFIX)
        self._driver: str | None = None
        self._gpus: dict[rm.Card, TracedGpu] = {}
        self._refused_for_good: set[rm.Card] = set()
        self._lacks_nodes = False
        self._retry_ns: int | None = None
        self._retry_wait_ns, self._clocked_ns = _FIRST_RETRY_NS, 0

    def open(self) -> Iterator[AnyRecord]:
        records = list(self._open_cards())
        if self._driver and self._lacks_nodes and not self._gpus:  # NVML, starting beside us, may make them
            self._clock.sleep(_NODES_WAIT_NS)
            records = list(self._open_cards())
        # A container sees every card and may open only its own. A card that would not even give its UUID is
        # refused as "every GPU", so that goes first, or it would withdraw the coverage of the others.
        yield from sorted(records, key=lambda each: not (isinstance(each, Unavailable) and not each.gpu))

    def poll(self, final: bool) -> Iterator[AnyRecord]:
        flushed_ns = None
        clocks_due = list(self._gpus.values()) if final else self._next_clock()
        for card, gpu in list(self._gpus.items()):
            try:
                yield from [gpu.read_clock()] if gpu in clocks_due else ()
                if flushed_ns is None:
                    gpu.ring.flush()
                    flushed_ns = self._clock.now_ns()
                yield from gpu.read(flushed_ns, self._introduce)
            except _FAILURES as error:
                self._gpus.pop(card).client.close()
                self._note_failure(card, error)
                yield refusals.trace_broke(gpu.uuid, error)
        if not final and self._retry_ns is not None and self._clock.now_ns() >= self._retry_ns:
            yield from self._try_again()
        is_busy = any(gpu.drained >= _MANY_RECORDS for gpu in self._gpus.values())
        must_hurry = is_busy and major_of(self._driver) < _DRAINS_OFTEN_FROM
        usual_ns = self._usual_period_ns
        self.period_ns = min(usual_ns, _DRIVERS_PERIOD_NS) if must_hurry else usual_ns
        yield from self._identities.recheck(final)

    def release(self, is_released: bool) -> Iterator[AnyRecord]:
        if is_released:
            yield from (refusals.released(gpu.uuid, "trace") for gpu in self._gpus.values())
            self.close()
        else:
            yield from self._try_again()

    def close(self) -> None:
        self._retry_ns = None
        while self._gpus:
            self._gpus.popitem()[1].client.close()

    def _next_clock(self) -> list[TracedGpu]:
        """One a second, in turn. A GPU that has records to place reads its own."""
        oldest = min(self._gpus.values(), key=lambda gpu: gpu.clock_pair.before_ns, default=None)
        if not (oldest and oldest.has_old_clock and self._clock.now_ns() - self._clocked_ns >= SECOND):
            return []
        self._clocked_ns = self._clock.now_ns()
        return [oldest]

    def _open_cards(self) -> Iterator[AnyRecord]:
        self._driver, self._retry_ns = driver_version(self._files), None
        if major_of(self._driver) < rm.OLDEST_DRIVER:
            yield refusals.old_driver(self._driver)
            return
        try:
            with closing(self._new_client()) as client:
                for card in client.cards():
                    if card not in self._gpus and card not in self._refused_for_good:
                        yield from self._open_card(card)
        except _FAILURES as error:
            self._note_failure(None, error)
            yield refusals.trace(None, error, self._driver)

    def _open_card(self, card: rm.Card) -> Iterator[AnyRecord]:
        """Each has a client of its own, so that all of one can be freed while the others go on."""
        uuid = None
        with ExitStack() as unless_traced:
            try:
                client = unless_traced.enter_context(closing(self._new_client()))
                subdevice = client.attach(card)
                uuid = client.uuid(subdevice)
                yield (about := Gpu(uuid, minor=card.minor, driver=self._driver))
                self._gpus[card] = TracedGpu(client, subdevice, about, self._capacity, self._clock)
            except _FAILURES as error:
                self._note_failure(card, error)
                yield refusals.trace(uuid, error, self._driver)
                return
            unless_traced.pop_all()
        yield from self._gpus[card].begin(self._procfs.is_admin())

    def _new_client(self) -> rm.Client:
        return rm.Client(self._devices, major_of(self._driver))

    def _note_failure(self, card: rm.Card | None, error: Exception) -> None:
        self._lacks_nodes |= isinstance(error, FileNotFoundError)
        has_reason = isinstance(error, ring.BindRefused) and error.reason
        if card and (has_reason or isinstance(error, HasMig | UnknownLayout)):
            self._refused_for_good.add(card)
        elif self._retry_ns is None:
            self._retry_ns = self._clock.now_ns() + self._retry_wait_ns

    def _try_again(self) -> Iterator[AnyRecord]:
        """Ever more seldom. A refusal of every GPU is not repeated, since it would withdraw the others."""
        self._retry_wait_ns = min(2 * self._retry_wait_ns, _LONGEST_RETRY_NS)
        yield from (each for each in self._open_cards() if not isinstance(each, Unavailable) or each.gpu)
        if self._retry_ns is None:
            self._retry_wait_ns = _FIRST_RETRY_NS

    def _introduce(self, contexts: set[tuple[int, int]], new: set[tuple[int, int]]) -> Iterator[AnyRecord]:
        """Any record may be of a new process: the driver reuses a context's number along with its pid."""
        if self._procfs.in_host_pid_namespace:
            yield from self._identities.describe(sorted({pid for pid, _ in contexts} - _NO_PROCESS))
        # A host pid is never looked up in a namespace's /proc, and a search of that costs more.
        elif any(pid not in _NO_PROCESS for pid, _ in new):
            yield from self._identities.openers()
