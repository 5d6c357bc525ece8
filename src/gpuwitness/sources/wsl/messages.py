"""What the observer on Windows says: a JSON object a line, numbered, with a time in its own ticks."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec


class Message(msgspec.Struct, frozen=True, tag=str.lower):
    """What every line has."""

    sequence: int
    qpc: int


class Hello(Message, frozen=True):
    """The first line."""

    frequency: int
    trace_error: int
    """A Windows error code, or 0 if the trace is running."""
    adapters: list[tuple[int, int, int, int]]
    """(LUID, PCI bus, device, function)."""


class Clock(Message, frozen=True):
    """The first answer to a tick."""


class Event(Message, frozen=True):
    """One ETW event."""

    id: int
    version: int
    payload: bytes


class Counters(Message, frozen=True):
    """One reading of the GPU Engine counters."""

    error: int
    instances: list[tuple[str, int]]
    """(name, running time in units of 100 ns). Names repeat."""


class Names(Message, frozen=True):
    """The names of Windows' processes."""

    names: dict[int, str]
    """Every Windows process."""


class Tally(Message, frozen=True):
    """The last answer to a tick. The counts run from the start of the trace."""

    events_lost: int = 0
    buffers_lost: int = 0


AnyMessage = Hello | Clock | Event | Counters | Names | Tally
decoder: msgspec.json.Decoder[AnyMessage] = msgspec.json.Decoder(AnyMessage)


def among(lines: Iterable[bytes]) -> Iterator[AnyMessage]:
    """Leaves out PowerShell's own output."""
    for line in lines:
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            yield decoder.decode(line)
