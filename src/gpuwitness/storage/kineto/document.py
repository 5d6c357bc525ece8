"""Reads a JSON trace of any size in bounded memory.

The array of events is cut into batches between two of its items, and msgspec decodes each batch. That is
several times faster than a parser that hands every token to Python. A batch that is not valid JSON is cut
where Kineto begins an event instead, and decoded one event at a time.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import TypeVar

import msgspec
import numpy as np

from gpuwitness.intervals import Ints
from gpuwitness.storage.input_files import OtherFormat, Unreadable
from gpuwitness.storage.kineto import salvage

_BLOCK_BYTES = 1 << 20
_LARGEST_PART_BYTES = 32 << 20
"""Of one event, and of what stands before or after the events."""
_TAIL_BYTES = 1 << 14
_DEEPEST = 100
_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')
_BETWEEN_EVENTS = b", \t\r\n"
_T = TypeVar("_T")
_Struct = TypeVar("_Struct", bound=msgspec.Struct)


class Document:
    """An object with `traceEvents`, or that array alone. Go through `events` before asking for the `rest`."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read
        self._buffer, self._head = read(_BLOCK_BYTES), b""

    def events(self, kind: type[_T]) -> Iterator[list[_T]]:
        decoder = msgspec.json.Decoder(list[kind])  # type: ignore[valid-type]
        self._head, has_more = self._take(self._find_events()), True
        while not (buffer := self._buffer.lstrip(_BETWEEN_EVENTS)).startswith(b"]"):
            self._buffer = buffer
            try:
                batch = self._plain_batch(decoder) or self._valid_batch(decoder)
            except Unreadable:
                if not salvage.EVENT_START.match(buffer):
                    raise
                batch = []
            if batch := batch or self._salvaged_batch(decoder, has_more):
                yield batch
            elif not has_more:
                raise Unreadable("is cut off")
            has_more = self._fill()
        self._buffer = buffer

    def rest(self, kind: type[_Struct]) -> _Struct:
        """The keys around the events."""
        while self._fill():
            pass
        is_array = self._head.strip() == b"["
        text, decoder = self._head + self._buffer, msgspec.json.Decoder(kind, strict=False)
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return decoder.decode(text)
        if _EVENTS_KEY.search(self._buffer) or salvage.EVENT_START.search(self._buffer):
            raise Unreadable("has more events after its end; give each trace as a file of its own")
        if not is_array and not text.rstrip().endswith(b"}"):
            raise Unreadable("is cut off")
        return _decode(decoder, salvage.header(text, kind.__struct_encode_fields__))

    def _find_events(self) -> int:
        while True:
            if self._buffer.lstrip().startswith(b"[") and b'"ph"' in self._buffer:
                return self._buffer.index(b"[") + 1
            for key in _EVENTS_KEY.finditer(self._buffer):
                head = self._buffer[: key.end()]
                if _brackets(head)[1][-1:].tolist() == [2] or not salvage.is_valid_so_far(head):
                    return key.end()
            if not self._buffer.lstrip().startswith(b"{") or (_brackets(self._buffer)[1] == 0).any():
                raise OtherFormat("is not a PyTorch trace: it has no list of traceEvents")
            if not self._fill(OtherFormat):
                raise Unreadable("is cut off")

    def _plain_batch(self, decoder: "msgspec.json.Decoder[list[_T]]") -> list[_T]:
        """Up to what looks like the last event's start. If that decodes, no brackets need counting."""
        starts = salvage.EVENT_START.finditer(self._buffer, max(len(self._buffer) - _TAIL_BYTES, 0))
        end = max((found.start() for found in starts), default=0)
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            batch = decoder.decode(b"[%b]" % self._buffer[:end].rstrip(_BETWEEN_EVENTS))
            self._take(end)
            return batch
        return []

    def _valid_batch(self, decoder: "msgspec.json.Decoder[list[_T]]") -> list[_T]:
        """Empty if no second event begins in the buffer, or a bare quote hides it."""
        places, depths = _brackets(self._buffer)
        starts, closing = np.append(0, places[1:][depths[:-1] == 0]), places[depths < 0]
        end = int(closing[0] if closing.size else starts[-1])
        text = self._buffer[:end].rstrip(_BETWEEN_EVENTS)
        if salvage.ENDS_IN_A_NAME.fullmatch(text, int(starts[starts < end].max(initial=0))):
            return []
        batch = _decode(decoder, b"[%b]" % text)
        self._take(end)
        return batch

    def _salvaged_batch(self, decoder: "msgspec.json.Decoder[list[_T]]", has_more: bool) -> list[_T]:
        cuts = [0, *(found.start() for found in salvage.EVENT_START.finditer(self._buffer, 1))]
        if not has_more and (end := salvage.EVENTS_END.search(self._buffer, cuts[-1])):
            cuts.append(end.end())
        elif not has_more:  # on one line, as Python writes a NaN
            places, depths = _brackets(self._buffer[cuts[-1] :])
            cuts += (cuts[-1] + places[depths < 0][:1]).tolist()
        text, batch = self._take(cuts[-1]), []
        for start, stop in pairwise(cuts):
            event = text[start:stop].rstrip(_BETWEEN_EVENTS)
            try:
                batch += decoder.decode(b"[%b]" % event)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                batch += _decode(decoder, b"[%b]" % salvage.event(event))
        return batch

    def _take(self, count: int) -> bytes:
        taken, self._buffer = self._buffer[:count], self._buffer[count:]
        return taken

    def _fill(self, too_large: type[Unreadable] = Unreadable) -> bool:
        room = _LARGEST_PART_BYTES - len(self._buffer)
        if room <= 0:
            raise too_large(f"is not a PyTorch trace: a part of it is over {_LARGEST_PART_BYTES >> 20} MiB")
        block = self._read(min(room, max(_BLOCK_BYTES, len(self._buffer) // 2)))
        self._buffer += block
        return bool(block)


def _brackets(text: bytes) -> tuple[Ints, Ints]:
    """Where the brackets outside strings are, and the depth after each. `text` begins outside a string."""
    if b"\\" in text:
        text = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    codes = np.frombuffer(text, np.uint8)
    folded = codes | 0x20  # makes square brackets curly
    places = np.flatnonzero((folded == ord("{")) | (folded == ord("}")))
    places = places[np.flatnonzero(codes == ord('"')).searchsorted(places) % 2 == 0]
    depths = np.where(folded[places] == ord("{"), 1, -1).cumsum()
    if depths.max(initial=0) > _DEEPEST:
        raise Unreadable(f"is nested too deeply: more than {_DEEPEST} levels")
    return places, depths


def _decode(decoder: "msgspec.json.Decoder[_T]", text: bytes) -> _T:
    try:
        return decoder.decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        cause = re.sub(r" \(byte \d+\)| - at `\$\[\d+\]`|\$\[\d+\]\.", "", str(error))  # counted in our batch
        raise Unreadable(f"is damaged: {cause}") from error
