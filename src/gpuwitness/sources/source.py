"""What a source is, and how its evidence becomes frames."""

from collections.abc import Iterable
from typing import Any, Protocol, runtime_checkable

import msgspec

from gpuwitness.evidence.stream import AnyRecord, Frame, Framer
from gpuwitness.sources.system import Clock
from gpuwitness.units import MS

HEARTBEAT_NS = 180 * MS
RELEASE, RESUME = b"r", b"o"
"""What the observer may tell a running source. Anything else asks for its final poll."""


class Source(Protocol):
    """Turns one interface of a platform into evidence."""

    period_ns: int
    """How often to poll."""

    def open(self) -> Iterable[AnyRecord]:
        """Starts to observe and declares its coverage. What is refused is a record, not an exception."""

    def poll(self, final: bool) -> Iterable[AnyRecord]:
        """What happened since the last call. The `final` poll holds nothing back."""

    def close(self) -> None: ...


@runtime_checkable
class Releasable(Protocol):
    """A source that can leave its driver alone for a time. It is still polled meanwhile."""

    def release(self, is_released: bool) -> Iterable[AnyRecord]:
        """Withdraws the coverage that needs the driver, or declares it again."""


class SourceSpec(msgspec.Struct, frozen=True):
    """How a child process makes a source."""

    name: str
    factory: str
    """`module:callable`."""
    arguments: dict[str, Any] = {}
    needs_closing: bool = False
    """Killing it could harm its driver, so it is left to notice that its pipes have closed."""
    descriptors: tuple[int, ...] = ()
    """Open files that the child keeps, under the same numbers."""
    stop_ns: int = 0
    """How long its final poll may take, if that is longer than the observer would wait."""


class Runner:
    """Frames one source. The live child and a replay both drive it."""

    def __init__(self, name: str, source: Source, clock: Clock) -> None:
        self._source, self._clock = source, clock
        self._framer = Framer(name)
        self._sent_ns = 0

    def open(self) -> Frame:
        return self._frame_after(list(self._source.open()))

    def release(self, is_released: bool) -> Frame:
        source = self._source
        return self._frame_after(list(source.release(is_released) if isinstance(source, Releasable) else ()))

    def _frame_after(self, records: list[AnyRecord]) -> Frame:
        self._sent_ns = self._clock.now_ns()
        return self._framer.frame(self._sent_ns, records)

    def poll(self, final: bool = False) -> Frame | None:
        t_ns = self._clock.now_ns()  # before the poll: a frame vouches only for what came earlier
        records = list(self._source.poll(final))
        if not (records or final or t_ns - self._sent_ns >= HEARTBEAT_NS):
            return None
        self._sent_ns = t_ns
        return self._framer.frame(t_ns, records, last=final)
