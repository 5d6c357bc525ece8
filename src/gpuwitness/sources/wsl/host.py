"""The source that sees the whole machine, through an observer on the Windows side."""

import itertools
import secrets
from collections.abc import Iterator
from typing import get_args

from gpuwitness.evidence.clients import FIRST_NUMBER, Caveat, DisplayList, Metered
from gpuwitness.evidence.coverage import Coverage, Gap, Kind, Unavailable
from gpuwitness.evidence.stream import AnyRecord
from gpuwitness.sources.system import Clock
from gpuwitness.sources.wsl import LAST_ANSWER_NS, adapters, refusals
from gpuwitness.sources.wsl.counters import Meter, Sampler
from gpuwitness.sources.wsl.interop import Interop
from gpuwitness.sources.wsl.link import Link, LinkError
from gpuwitness.sources.wsl.messages import Counters, Event, Hello, Names, Tally
from gpuwitness.sources.wsl.names import DISPLAY_NAMES, Directory
from gpuwitness.sources.wsl.refusals import Refusal
from gpuwitness.sources.wsl.trace import DELAY_NS, PROBE_PREFIX, Tracer
from gpuwitness.units import MS, SECOND, US, format_duration

BACKEND = "WSL2"
_START_NS, _PROBE_NS, _ANSWER_NS = 20 * SECOND, 4 * SECOND, 5 * SECOND
_JUMP_NS = 50 * MS
"""Less than the slack with which clients are matched to our processes, which would hide a larger jump."""
_UNTRIED = Caveat(
    "untried_backend",
    f"The {BACKEND} backend has never been run on real hardware by this project.",
    "If gpuwitness doctor finds nothing wrong here, tell us.",
)
"""`Coverage` says that, where there is any."""
_WHOLE_VM = Caveat(
    "counters_cover_vm",
    "Windows' counters cover the whole WSL VM as one process, so they cannot rule out another distro or "
    "container.",
    "The event trace tells them apart: gpuwitness doctor says how to get it.",
)


class HostSource:
    """It traces where it may, and holds the trace against the counters. Otherwise they are all there is."""

    period_ns = 200 * MS

    def __init__(
        self, interop: Interop | None = None, clock: Clock | None = None, transcript: str | None = None
    ) -> None:
        self._transcript = transcript
        self._interop, self._clock = interop or Interop(), clock or Clock()
        # They go on rising when a monitor starts this source again.
        self._numbers = itertools.count(FIRST_NUMBER + self._clock.now_ns() // US)
        self._directory = Directory()
        self._link: Link | None = None
        self._tracer: Tracer | None = None
        self._meters: dict[str, Meter] = {}
        self._samplers: dict[str, Sampler] = {}
        self._has_counters = True
        self._tally, self._ticked_ns = Tally(0, 0), self._clock.now_ns()
        self._counted_ns = 0
        """When the counters were last read. The clocks' error can put that in our future."""
        self._failure: str | None = None

    def open(self) -> Iterator[AnyRecord]:
        yield from (records := list(self._start()))
        if not any(isinstance(record, Coverage) for record in records):
            self.close()
            yield _UNTRIED

    def _start(self) -> Iterator[AnyRecord]:
        try:
            self._link = Link(self._interop, self._clock, self._transcript)  # it starts while nvidia-smi runs
        except OSError as error:
            yield from self._describe(adapters.list_cards(self._interop))
            yield from self._refuse(None, refusals.no_interop(error))
            return
        yield from self._describe(cards := adapters.list_cards(self._interop))
        try:
            yield from self._connect(self._link, cards) if cards else self._refuse(None, refusals.NO_CARDS)
        except LinkError as error:
            yield from self._refuse(None, refusals.no_observer(str(error)))

    def poll(self, final: bool) -> Iterator[AnyRecord]:
        if self._failure:
            raise SystemExit(self._failure)
        if not (link := self._link):
            return
        try:
            yield from self._finish(link) if final else self._follow(link)
        except LinkError as error:
            self._failure = str(error)
            yield from self._salvage(link)
            if final:  # otherwise the next poll ends us, and the observer says why
                yield from self._refuse(None, refusals.observer_lost(self._failure))

    def close(self) -> None:
        if self._link:
            self._link.close()
        self._link = None

    def _follow(self, link: Link) -> Iterator[AnyRecord]:
        yield from self._tick(link)
        if self._tracer:
            yield from self._tracer.settle(self._ticked_ns - DELAY_NS)

    def _finish(self, link: Link) -> Iterator[AnyRecord]:
        token = self._probe() if self._tracer else ""
        yield from self._tick(link, last=True)
        if self._tracer:
            end_ns = max(self._ticked_ns, self._counted_ns, self._tracer.latest_ns)
            yield from self._tracer.settle(end_ns)
            if not self._tracer.has_seen(token):
                detail = "it does not show the probe that we made at the end"
                yield Gap(None, "trace_stalled", 0, end_ns, detail)

    def _salvage(self, link: Link) -> Iterator[AnyRecord]:
        """The events that were held back can still prove contention."""
        if self._tracer:
            self._take_events(link)
            yield from self._tracer.settle(max(self._ticked_ns, self._tracer.latest_ns))
        yield Gap(None, "evidence_missing", self._ticked_ns - DELAY_NS, self._clock.now_ns(), "windows")

    def _describe(self, cards: list[adapters.Card]) -> Iterator[AnyRecord]:
        yield DisplayList(DISPLAY_NAMES)
        for card in cards:
            yield Metered(card.gpu.uuid)
            yield card.gpu

    def _connect(self, link: Link, cards: list[adapters.Card]) -> Iterator[AnyRecord]:
        hello, gpus = link.greet(_START_NS), {}
        for card in cards:
            if (luid := adapters.luid_of(card, cards, hello.adapters)) is None:
                yield from self._refuse(card.gpu.uuid, refusals.AMBIGUOUS_ADAPTER)
            else:
                gpus[luid], self._meters[card.gpu.uuid] = card.gpu.uuid, Meter(luid)
        if not gpus:
            return
        if refusal := self._start_trace(link, hello, gpus):
            link.stop_trace()
            self._tracer = None
            self._samplers = {gpu: Sampler(gpu, self._directory, self._numbers) for gpu in gpus.values()}
            yield from (Unavailable(gpu, "trace", *refusal) for gpu in gpus.values())
            yield _WHOLE_VM
        yield from list(self._tick(link))
        if self._tracer or self._has_counters:
            kinds: tuple[Kind, ...] = ("trace" if self._tracer else "samples", "census")
            for gpu, kind in itertools.product(gpus.values(), kinds):
                yield Coverage(gpu, kind, untried=BACKEND)

    def _start_trace(self, link: Link, hello: Hello, gpus: dict[int, str]) -> Refusal | None:
        """A probe that comes through shows that the trace is live and names guests, and which VM is ours."""
        if hello.trace_error:
            return refusals.trace(hello.trace_error)
        self._tracer = tracer = Tracer(gpus, self._directory, self._numbers)
        try:
            token = self._probe()
        except OSError as error:
            return refusals.no_probe(error)
        deadline_ns = self._clock.now_ns() + _PROBE_NS
        while not (tracer.has_seen(token) and tracer.has_rundown):
            if tracer.lacks_guest_events or self._clock.now_ns() > deadline_ns:
                return refusals.NO_RUNDOWN if tracer.has_seen(token) else refusals.NO_GUEST_EVENTS
            link.tick(_ANSWER_NS)
            self._take_events(link)
        tracer.begin(token, self._clock.now_ns())
        return None

    def _probe(self) -> str:
        self._interop.probe(token := PROBE_PREFIX + secrets.token_hex(5))
        return token

    def _tick(self, link: Link, last: bool = False) -> Iterator[AnyRecord]:
        before, before_ns, sent_ns = self._tally, self._ticked_ns, self._clock.now_ns()
        tally = self._tally = link.tick(LAST_ANSWER_NS if last else _ANSWER_NS, last)
        self._ticked_ns, now_ns = sent_ns, self._clock.now_ns()
        if (jumped_ns := link.windows_clock.jumped_ns) > _JUMP_NS:
            detail = f"Windows' clock moved by {format_duration(jumped_ns)} against ours"
            yield Gap(None, "clock_jump", before_ns - DELAY_NS, now_ns, detail)
        events, buffers = tally.events_lost - before.events_lost, tally.buffers_lost - before.buffers_lost
        if self._tracer and (events or buffers):
            self._tracer.note_loss(None if buffers or events < 0 else events, before_ns, now_ns, tally.qpc)
        self._take_events(link)
        readings, link.inbox = link.inbox, []
        for reading in readings:
            assert isinstance(reading, Counters)
            self._counted_ns = link.local_ns(reading.qpc)
            yield from self._count(reading, self._counted_ns)

    def _take_events(self, link: Link) -> None:
        """Leaves only the counters in the inbox."""
        for message in link.inbox:
            if isinstance(message, Event) and self._tracer:
                self._tracer.add(message, link.local_ns(message.qpc))
            elif isinstance(message, Names):
                self._directory.add(link.local_ns(message.qpc), message.names)
        link.inbox = [message for message in link.inbox if isinstance(message, Counters)]

    def _count(self, reading: Counters, t_ns: int) -> Iterator[AnyRecord]:
        if reading.error:
            if self._has_counters:
                self._has_counters = False
                kinds: tuple[Kind, ...] = ("samples",) if self._tracer else ("samples", "census")
                yield from self._refuse(None, refusals.counters(reading.error), kinds)
            if self._tracer:  # nothing is left to hold it against
                yield Gap(None, "evidence_missing", t_ns - SECOND, t_ns + SECOND, "Windows counter")
            return
        for gpu, meter in self._meters.items():
            growth = meter.read(t_ns, reading.instances)
            if self._tracer:
                self._tracer.audit.expect(gpu, growth)
            else:
                yield from self._samplers[gpu].records(growth)

    def _refuse(
        self, gpu: str | None, refusal: Refusal, kinds: tuple[Kind, ...] = get_args(Kind)
    ) -> Iterator[AnyRecord]:
        return (Unavailable(gpu, kind, *refusal) for kind in kinds)
