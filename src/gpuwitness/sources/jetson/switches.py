"""Turns nvgpu's five entries for each switch into an end and a start, and follows who is resident."""

from collections.abc import Iterator
from fractions import Fraction

from gpuwitness.evidence.engine import KERNEL_PID, Switches, Tag
from gpuwitness.sources.jetson import UUID
from gpuwitness.sources.jetson.ctxsw import Drain, Entry, Event, UnknownLayout
from gpuwitness.sources.jetson.engine_status import Seat
from gpuwitness.sources.sequence import LossCounter
from gpuwitness.units import FOREVER

_ENDS: dict[int, Tag] = {
    Event.STOPPED: Tag.END,
    Event.STOPPED_IDLE: Tag.END_IDLE,
    Event.PREEMPTED_GRAPHICS: Tag.END_PREEMPTED,
    Event.PREEMPTED_BLOCK: Tag.END_PREEMPTED,
    Event.PREEMPTED_INSTRUCTION: Tag.END_PREEMPTED,
    Event.SAVED: Tag.END,
}
_EVENTS = frozenset(Event)
_PID_LIMIT = 1 << 22
_UNNUMBERED = 0
"""The context of a resident whom debugfs named. The driver delivers no entry with this number."""

_Mark = tuple[Tag, int, int, int]
"""Tag, pid, context, GPU time."""


class Translator:
    """Keeps the state between entries."""

    def __init__(self, tick_ns: Fraction) -> None:
        self.resident: int | Seat = Seat.UNKNOWN
        self._tick_ns = tick_ns.as_integer_ratio()
        self._loss = LossCounter()
        self._context = _UNNUMBERED
        self._leaving: int | None = None
        """The context that has stopped, and is not saved yet."""
        self._unbroken_since_ns: int | None = None
        """When we began, for as long as there has been neither a switch nor a loss."""

    def ns(self, ticks: int) -> int:
        return ticks * self._tick_ns[0] // self._tick_ns[1]

    def begin(self, gpu_ns: int) -> Iterator[Switches]:
        """Where the evidence starts. Whatever was translated before only tells who is resident."""
        self._unbroken_since_ns = gpu_ns if self.resident is Seat.UNKNOWN else None
        if isinstance(self.resident, int):
            yield _pack([(Tag.START, self.resident, self._context, gpu_ns)])

    def seat(self, resident: int | Seat, gpu_ns: int) -> Iterator[Switches]:
        """Learns from elsewhere who is resident. Without a switch, they have been since we began."""
        if isinstance(resident, int):
            yield _pack([(Tag.START, resident, _UNNUMBERED, self._unbroken_since_ns or gpu_ns)])
        if resident is not Seat.UNKNOWN:
            self.resident, self._context, self._unbroken_since_ns = resident, _UNNUMBERED, None

    def lose_sight(self, lost: int | None = None) -> Switches:
        self.resident, self._leaving, self._unbroken_since_ns = Seat.UNKNOWN, None, None
        return Switches(UUID, lost_before=lost)

    def translate(self, drain: Drain) -> Iterator[Switches]:
        for entry in drain.entries:
            if entry.event not in _EVENTS or entry.pid > _PID_LIMIT or self.ns(entry.ticks) >= FOREVER:
                raise UnknownLayout(f"it gave {entry}")
        for run, lost in self._loss.runs([entry.number for entry in drain.entries]):
            if lost != 0:
                yield self.lose_sight(lost)
            if marks := self._marks(drain.entries[run]):
                yield _pack(marks)
        if drain.dropped:
            self._loss.announce(drain.dropped)
            yield self.lose_sight(drain.dropped)

    def _marks(self, entries: list[Entry]) -> list[_Mark]:
        marks: list[_Mark] = []
        for event, _, context, pid, ticks in entries:
            pid = pid or KERNEL_PID  # here 0 is a context that the driver could not place, not a hidden user
            if event == Event.STARTED:
                marks.append((Tag.START, pid, context, self.ns(ticks)))
                self.resident, self._context, self._leaving = pid, context, None
                self._unbroken_since_ns = None
            elif (tag := _ENDS.get(event)) is not None:
                if context != self._leaving:
                    marks += self._end(tag, pid, context, self.ns(ticks))
                elif tag != Tag.END and marks:  # a second word on the same stop, which says why
                    marks[-1] = (tag, *marks[-1][1:])
                self._leaving = None if event == Event.SAVED else context
        return marks

    def _end(self, tag: Tag, pid: int, context: int, gpu_ns: int) -> Iterator[_Mark]:
        if self._unbroken_since_ns is not None:  # the first to leave was there all along
            yield Tag.START, pid, context, self._unbroken_since_ns
        was_seated = (self.resident, self._context) == (pid, _UNNUMBERED)
        yield tag, pid, _UNNUMBERED if was_seated else context, gpu_ns
        self.resident, self._unbroken_since_ns = Seat.EMPTY, None


def _pack(marks: list[_Mark]) -> Switches:
    tags, pids, contexts, times = zip(*marks, strict=True)
    return Switches.pack(UUID, tags, pids, contexts, times)
