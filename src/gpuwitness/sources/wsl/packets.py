"""Follows each packet of work from its submission to its end.

Without hardware scheduling a queued packet is dispatched later and ends with an interrupt, which gives the
closer times. With it there are only the queue's events.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from gpuwitness.sources.wsl import events
from gpuwitness.sources.wsl.objects import Objects, Route

IDS = frozenset(
    {events.QUEUED, events.RETIRED, events.HARDWARE_QUEUED}
    | {events.DISPATCHED, events.DISPATCH_ENDED, events.INTERRUPTED}
)
_NOT_WORK = {3, 4, 5}
"""Types of queue packet: flip, wait and signal."""
_SOFTWARE = 7
"""A type that is never dispatched. What it does on a hardware queue is unknown, so there it counts."""


class Piece(NamedTuple):
    """A stretch in which one packet was in flight."""

    route: Route
    start_ns: int
    end_ns: int


@dataclass
class _Flight:
    """A packet that has not ended."""

    route: Route
    since_ns: int | None
    """None once the hardware is done with it."""
    is_dispatched: bool = False


class Packets:
    """The packets in flight."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._flights: dict[int, dict[int, _Flight]] = defaultdict(dict)
        self._pieces: list[Piece] = []
        self._known_since_ns: dict[int, int] = {}
        """By handle: no packet that we missed the start of can have run before this."""

    def add(self, event_id: int, numbers: dict[str, int], t_ns: int) -> None:
        if event_id == events.HARDWARE_QUEUED:
            if not self._flights.get(numbers["hHwQueue"]):  # work that went past the queue
                self._pieces.append(Piece(self._objects.route(numbers["hHwQueue"]), t_ns, t_ns))
            return
        handle, is_queues = numbers["hContext"], "SubmitSequence" in numbers
        sequence = numbers["SubmitSequence" if is_queues else "ulQueueSubmitSequence"]
        # A dispatch without a sequence number is the scheduler's own, such as a request to preempt.
        if numbers["PacketType"] in _NOT_WORK if is_queues else not sequence:
            return
        is_software = is_queues and numbers["PacketType"] == _SOFTWARE
        if is_software and sequence not in self._flights[handle] and self._objects.is_dispatched(handle):
            return
        if event_id in (events.QUEUED, events.DISPATCHED):
            if (earlier := self._flights[handle].get(sequence)) and earlier.is_dispatched:
                self._cut(handle, earlier, t_ns)  # it was preempted, and we were not told when
            is_dispatched = event_id == events.DISPATCHED
            self._flights[handle][sequence] = _Flight(self._objects.route(handle), t_ns, is_dispatched)
            return
        if sequence not in self._flights[handle]:  # it was submitted before the trace began
            since_ns = self._known_since_ns.get(handle, 0)
            self._flights[handle][sequence] = _Flight(self._objects.route(handle), since_ns)
        self._cut(handle, flight := self._flights[handle][sequence], t_ns)
        flight.since_ns, self._known_since_ns[handle] = None, t_ns
        if event_id == events.RETIRED:
            del self._flights[handle][sequence]

    def begin(self, handle: int, t_ns: int) -> None:
        self._known_since_ns[handle] = t_ns

    def end(self, handle: int, t_ns: int) -> None:
        self._known_since_ns.pop(handle, None)
        for flight in self._flights.pop(handle, {}).values():
            self._cut(handle, flight, t_ns)

    def give_up(self, t_ns: int) -> None:
        """After a loss, a packet whose end was lost would seem to run for ever."""
        for handle in list(self._flights):
            self.end(handle, t_ns)
            self.begin(handle, t_ns)

    def take(self, t_ns: int) -> list[Piece]:
        """The work up to then. A packet that is still under way is cut, and goes on in the next lot."""
        for handle, flights in self._flights.items():
            for flight in flights.values():
                self._cut(handle, flight, t_ns)
        pieces, self._pieces = self._pieces, []
        return pieces

    def _cut(self, handle: int, flight: _Flight, t_ns: int) -> None:
        if flight.since_ns is not None:
            if not (flight.route.owner and flight.route.luid):  # the rundown may have caught up
                flight.route = self._objects.route(handle)
            self._pieces.append(Piece(flight.route, min(flight.since_ns, t_ns), t_ns))
            flight.since_ns = t_ns
