"""The graphics kernel's events as evidence: who held a context, and whose packets ran when."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from gpuwitness.evidence.clients import Client, Work
from gpuwitness.evidence.coverage import Gap, GapCode
from gpuwitness.evidence.engine import KERNEL_PID
from gpuwitness.evidence.other_engines import EngineWork, OtherEngine
from gpuwitness.evidence.processes import Census, Holder
from gpuwitness.evidence.stream import AnyRecord
from gpuwitness.sources.wsl import events, packets
from gpuwitness.sources.wsl.audit import Audit
from gpuwitness.sources.wsl.events import Fields
from gpuwitness.sources.wsl.messages import Event
from gpuwitness.sources.wsl.names import Directory
from gpuwitness.sources.wsl.objects import Objects, Owner
from gpuwitness.sources.wsl.packets import Piece
from gpuwitness.units import FOREVER, MS, SECOND

DELAY_NS = 2 * SECOND
"""Each CPU has its own buffer, flushed at least once a second. So events are held back, and sorted."""
PROBE_PREFIX = "gpuw-"

_BURST_NS = MS
_RECOVERY_NS = 2 * SECOND
"""After a loss the observer has Windows list its objects again."""
_LOSS = -1
"""In place of an event's id, where some went missing."""


class _Waiting(NamedTuple):
    """An event that is held back until it can be put in order."""

    qpc: int
    """It gives the order, which `t_ns` may not: the offset between the clocks moves."""
    t_ns: int
    id: int
    fields: Fields


class Tracer:
    """Sorts the events, and turns them into records."""

    def __init__(self, gpus: dict[int, str], directory: Directory, numbers: Iterator[int]) -> None:
        """`gpus` are the UUIDs by LUID."""
        self.lacks_guest_events = False
        self.audit = Audit(gpus, directory)
        self._gpus, self._directory, self._numbers = gpus, directory, numbers
        self._objects = Objects()
        self._packets = packets.Packets(self._objects)
        self._waiting: list[_Waiting] = []
        self._records: list[AnyRecord] = []
        self._probes: dict[str, int] = {}
        self._rundown: set[int] = set()
        self._our_vm: int | None = None
        self._begin_ns, self._done_ns = FOREVER, 0
        self._changed_ns: int | None = None
        self._holders: dict[str, tuple[Holder, ...]] = {}
        self._lost: int | None = 0

    def add(self, event: Event, t_ns: int) -> None:
        try:
            fields = events.decode(event)
        except events.Undecodable as error:
            self.lacks_guest_events |= event.id in events.DEVICE and event.version < 2
            self._doubt("trace_inconsistent", t_ns, t_ns + _RECOVERY_NS, str(error))
            return
        if event.id == events.GUEST_PROCESS.start and fields.text.startswith(PROBE_PREFIX):
            self._probes[fields.text] = fields.numbers["DxgVirtualMachine"]
        if event.id == events.ADAPTER:
            self._rundown.add(fields.numbers["AdapterLuid"])
        if t_ns < self._done_ns:
            self._doubt("trace_inconsistent", t_ns, self._done_ns, "events came too late")
        self._waiting.append(_Waiting(event.qpc, t_ns, event.id, fields))

    def has_seen(self, token: str) -> bool:
        return token in self._probes

    @property
    def latest_ns(self) -> int:
        """The time of the last event that is held back."""
        return max((event.t_ns for event in self._waiting), default=0)

    @property
    def has_rundown(self) -> bool:
        return self._gpus.keys() <= self._rundown

    def begin(self, token: str, t_ns: int) -> None:
        """The probe's VM is ours. Whatever came before now only says what is there."""
        self._our_vm, self._begin_ns = self._probes[token], t_ns

    def note_loss(self, count: int | None, start_ns: int, end_ns: int, qpc: int) -> None:
        self._lost = None if count is None or self._lost is None else self._lost + count
        self._doubt("lost_records", start_ns - DELAY_NS, end_ns + _RECOVERY_NS)
        self._waiting.append(_Waiting(qpc, end_ns, _LOSS, Fields({}, "")))

    def settle(self, until_ns: int) -> list[AnyRecord]:
        if until_ns > max(self._begin_ns, self._done_ns):
            self._waiting.sort(key=lambda event: event.qpc)
            due = list(takewhile(lambda event: event.t_ns <= until_ns, self._waiting))
            del self._waiting[: len(due)]
            for event in due:
                self._done_ns = max(self._done_ns, event.t_ns)
                self._apply(event.id, event.fields, self._done_ns)
            self._count_holders()
            self._report_work(pieces := self._packets.take(until_ns), until_ns)
            self._records += self.audit.compare(pieces, until_ns)
            self._done_ns = until_ns
        records, self._records = self._records, []
        return records

    def _apply(self, event_id: int, fields: Fields, t_ns: int) -> None:
        is_packet = event_id in packets.IDS
        if self._changed_ns and t_ns > self._begin_ns and (is_packet or t_ns > self._changed_ns + _BURST_NS):
            self._count_holders()
        if is_packet:
            self._packets.add(event_id, fields.numbers, t_ns)
        elif event_id == _LOSS:
            self._packets.give_up(t_ns)
        else:
            self._changed_ns = t_ns
            if event_id in events.HOST_PROCESS or event_id in events.GUEST_PROCESS:
                self._apply_process(event_id, fields, t_ns)
            elif (handle := self._objects.add(event_id, fields)) is not None:
                self._packets.end(handle, t_ns)
            elif event_id in (events.CONTEXT.start, events.QUEUE.start):
                self._packets.begin(fields.numbers.get("ParentDxgHwQueue", fields.numbers["hContext"]), t_ns)

    def _apply_process(self, event_id: int, fields: Fields, t_ns: int) -> None:
        """Our VM's processes are all named, since one that only opened the device may be the job's, too."""
        if event_id in (events.HOST_PROCESS.stop, events.GUEST_PROCESS.stop):
            if owner := self._objects.remove_process(fields):
                self._part_with(owner, t_ns)
        elif (owner := self._objects.add_process(event_id, fields, t_ns)) and owner.vm == self._our_vm:
            if owner.name not in self._probes:
                self._number(owner)
        elif owner and not owner.vm:
            owner.name = self._directory.name(owner.windows_pid, t_ns)

    def _part_with(self, owner: Owner, t_ns: int) -> None:
        if not owner.vm and self._directory.may_name_successor(owner.windows_pid, owner.seen_ns, t_ns):
            owner.name = None
        if owner.number:
            self._records.append(self._client(owner, t_ns))

    def _number(self, owner: Owner) -> int:
        if owner.number is None:
            owner.number = next(self._numbers)
            self._records.append(self._client(owner))
        return owner.number

    def _client(self, owner: Owner, end_ns: int | None = None) -> Client:
        assert owner.number is not None
        start_ns, is_ours = owner.seen_ns if owner.is_new else None, owner.vm == self._our_vm
        if owner.vm is None:
            return Client(owner.number, owner.windows_pid, owner.name, "Windows", start_ns, end_ns)
        place = "WSL" if is_ours else "another VM"
        return Client(owner.number, owner.guest_pid, owner.name, place, start_ns, end_ns, is_ours)

    def _count_holders(self) -> None:
        if self._changed_ns is None:
            return
        t_ns, self._changed_ns = max(self._changed_ns, self._begin_ns), None
        routes = list(self._objects.contexts())
        for luid, gpu in self._gpus.items():
            numbers = {self._number(route.owner) for route in routes if route.owner and route.luid == luid}
            holders = tuple(Holder(number, (), None) for number in sorted(numbers))
            if holders != self._holders.get(gpu):
                self._holders[gpu] = holders
                self._records.append(Census(gpu, t_ns, holders))

    def _report_work(self, pieces: list[Piece], until_ns: int) -> None:
        """A packet whose adapter is unknown may have been on any."""
        for luid, gpu in self._gpus.items():
            rows: dict[OtherEngine | None, list[tuple[int, int, int]]] = defaultdict(list)
            for route, start_ns, end_ns in pieces:
                if route.luid in (luid, None) and end_ns >= self._begin_ns:
                    client = self._number(route.owner) if route.owner else KERNEL_PID
                    rows[route.other_engine].append((client, max(start_ns, self._begin_ns), end_ns))
            self._records.append(Work(gpu, until_ns, rows[None], self._lost))
            for engine in filter(None, rows):
                timed = [(client, start, end, max(0, end - start)) for client, start, end in rows[engine]]
                self._records.append(EngineWork(gpu, engine, timed))
        self._lost = 0

    def _doubt(self, code: GapCode, start_ns: int, end_ns: int, detail: str = "") -> None:
        last = self._records[-1] if self._records else None
        if isinstance(last, Gap) and (last.gpu, last.code) == (None, code):  # they come in floods
            self._records.pop()
            start_ns, end_ns, detail = min(start_ns, last.start_ns), max(end_ns, last.end_ns), last.detail
        self._records.append(Gap(None, code, start_ns, end_ns, detail))
