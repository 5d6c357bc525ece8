"""The one framing that evidence has in a pipe, a socket and a file: a u32 length, then MessagePack."""

import struct
from collections.abc import Iterable

import msgspec

from gpuwitness.evidence import (
    activity,
    clients,
    clock_speeds,
    coverage,
    engine,
    job,
    machine,
    memory,
    origin,
    other_engines,
    processes,
)
from gpuwitness.evidence.record import Time

AnyRecord = (
    machine.Host
    | machine.HostClock
    | machine.Gpu
    | machine.Gauges
    | machine.XidErrors
    | machine.SelftestOutcome
    | clock_speeds.ClockSpeeds
    | machine.TraceCheck
    | coverage.Coverage
    | coverage.Unavailable
    | coverage.Gap
    | coverage.SourceFailed
    | engine.ClockPair
    | engine.Switches
    | engine.LoadSamples
    | other_engines.OtherEngineRecord
    | memory.MemoryRecord
    | processes.Process
    | processes.Exit
    | processes.Census
    | processes.Openers
    | clients.Metered
    | clients.Client
    | clients.OpenDevice
    | clients.Work
    | clients.RunningTime
    | clients.DisplayList
    | clients.Caveat
    | job.Job
    | job.JobScope
    | job.JobEnd
    | job.Regions
    | activity.ActivityRecord
    | origin.Origin
)

OBSERVER = "observer"
"""The source name of the frames that the observing process writes itself."""

MAX_FRAME_BYTES = 64 << 20
_LENGTH = struct.Struct("<I")


class Frame(msgspec.Struct, frozen=True, array_like=True):
    """What one source has to say at one moment. An empty frame is a heartbeat."""

    source: str
    sequence: int
    """Counts this source's frames from 0, so that a missing or repeated one shows."""
    t_ns: Time
    """The source has now delivered what happened up to this time. Only load samples come later."""
    records: list[AnyRecord]
    last: bool = False
    """The source ended in good order."""
    checkpoint: bool = False
    """This frame stands in for all earlier ones, for a reader that joins late."""


class Framer:
    """Numbers the frames of one source."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._sequence = -1

    def frame(self, t_ns: int, records: Iterable[AnyRecord], last: bool = False) -> Frame:
        self._sequence += 1
        return Frame(self._source, self._sequence, t_ns, list(records), last)


class StreamError(ValueError):
    """The bytes are not evidence."""


_decoder = msgspec.msgpack.Decoder(Frame)


def encode(frame: Frame) -> bytes:
    body = msgspec.msgpack.encode(frame)
    return _LENGTH.pack(len(body)) + body


class Decoder:
    """Turns bytes, however they were split on the way, back into frames."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    @property
    def inside_frame(self) -> bool:
        return bool(self._buffer)

    def feed(self, data: bytes) -> list[Frame]:
        self._buffer += data
        frames = []
        while len(self._buffer) >= _LENGTH.size:
            (length,) = _LENGTH.unpack_from(self._buffer)
            if length > MAX_FRAME_BYTES:
                raise StreamError(f"a frame claims {length:,} bytes, and the limit is {MAX_FRAME_BYTES:,}")
            if len(self._buffer) < (end := _LENGTH.size + length):
                break
            try:
                frames.append(_decoder.decode(self._buffer[_LENGTH.size : end]))
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                raise StreamError(str(error)) from error
            del self._buffer[:end]
        return frames
