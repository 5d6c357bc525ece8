"""A Perfetto trace of track events.

Most packets differ from an earlier one only in their time. So `perfetto`'s classes build each distinct
packet once, and the time is appended to its bytes, which protobuf reads as one more field.
Arguments that differ in every event are built with a stand-in of a fixed length, and filled in afterwards.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from heapq import heapify, heappop, heappush
from string import ascii_uppercase
from typing import Any, BinaryIO

import numpy as np
from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as protos

from gpuwitness.intervals import Ints
from gpuwitness.pipelines.timeline.events import COUNTERS, INSTANTS, Events, Kind, Lane, Value
from gpuwitness.units import FOREVER

_Event = protos.TrackEvent
_SEQUENCE = 1
_TIME_BYTES = 9
"""Of a varint that holds 63 bits. A smaller number may be padded to it."""
_TIME_TAG: bytes = protos.TracePacket(timestamp=0).SerializeToString()[:1]
_VARYING = "launch_ns", "on_gpu_ns", "waited_ns"
_STAND_IN = FOREVER + 1
_GROUP_RANK = 1000
"""Groups come after the lanes beside them, in the order in which they appear."""


def write(timeline: Iterable[Events], file: BinaryIO) -> None:
    writer = _Writer(file)
    for events in timeline:
        writer.add(events)


class _Writer:
    """Writes packets, and numbers tracks and names as they first come."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._tracks: dict[tuple[tuple[str, ...], int], int] = {}
        self._interned: dict[tuple[str, str], int] = {}
        self._stacks: dict[Lane, _Stack] = defaultdict(_Stack)
        self._head = lru_cache(1 << 12)(self._event_head)
        self._namesakes: dict[str, dict[str, int]] = defaultdict(dict)
        self._put(sequence_flags=protos.TracePacket.SEQ_INCREMENTAL_STATE_CLEARED)

    def add(self, events: Events) -> None:
        start = events.start_ns.clip(0, FOREVER - 1)
        end = start + events.duration_ns.clip(0, FOREVER - 1)
        is_counter = events.kind in COUNTERS
        packets = self._counters(events, start) if is_counter else self._slices(events, start, end)
        # Building them writes the tracks and names that they refer to, which must come first.
        self._file.write(b"".join(list(packets)))

    def _counters(self, events: Events, start: Ints) -> Iterator[bytes]:
        track = self._track(events.lane.path, events.lane.rank, unit=COUNTERS[events.kind])
        column = list(events.fields).index("value")
        for time, row in zip(_varints(start), events.rows(), strict=True):
            if (value := row[column]) is not None:
                head = _packet_head(type=_Event.TYPE_COUNTER, track_uuid=track, double_counter_value=value)
                yield head + time

    def _slices(self, events: Events, start: Ints, end: Ints) -> Iterator[bytes]:
        lane, keys, is_instant = events.lane, tuple(events.fields), events.kind in INSTANTS
        order = np.lexsort((end, start))
        start, end, (rows, fillings) = start[order], end[order], _rows_and_fillings(events)
        if depths := events.fields.get("depth"):
            levels = np.array(depths)[order].tolist()
        else:
            levels = [0] * len(events) if is_instant else self._stacks[lane].levels(start, end)
        tracks = {level: self._track(lane.path, lane.rank, level) for level in sorted(set(levels))}
        ends = {level: _packet_head(type=_Event.TYPE_SLICE_END, track_uuid=n) for level, n in tracks.items()}
        columns = order.tolist(), levels, _varints(start), _varints(end)
        for row, level, since, until in zip(*columns, strict=True):
            head = self._head(tracks[level], events.kind, keys, rows[row]) % fillings[row]
            yield head + since if is_instant else head + since + ends[level] + until

    def _event_head(self, track: int, kind: Kind, keys: tuple[str, ...], row: tuple[Value, ...]) -> bytes:
        """With `%b` for each stand-in."""
        fields = dict(zip(keys, row, strict=True))
        name = str(fields.pop("name"))
        head = _packet_head(
            type=_Event.TYPE_INSTANT if kind in INSTANTS else _Event.TYPE_SLICE_BEGIN,
            track_uuid=track,
            category_iids=[self._intern("event_categories", kind)],
            name_iid=self._intern("event_names", self._lettered(name) if kind == "stay" else name),
            debug_annotations=[self._annotation(*each) for each in fields.items() if each[1] is not None],
        )
        varying = sum(fields.get(key) is not None for key in _VARYING)
        return b"%b".join(head.replace(b"%", b"%%").rsplit(_STAND_IN_BYTES, varying))

    def _lettered(self, name: str) -> str:
        """Perfetto colours a slice by its name without the digits, so two pythons would look alike."""
        namesakes = self._namesakes[re.sub(r"\d+", "", name)]
        number = namesakes.setdefault(name, len(namesakes))
        return f"{name} {ascii_uppercase[number % 26]}" if number else name

    def _annotation(self, key: str, value: Value) -> dict[str, Value]:
        if isinstance(value, int) and -(1 << 63) <= value < 1 << 63:
            kind = "pointer_value" if key == "address" else "int_value"
        else:
            kind, value = "string_value", str(value)
        return {"name_iid": self._intern("debug_annotation_names", key), kind: value}

    def _intern(self, table: str, name: str) -> int:
        if (table, name) not in self._interned:
            number = self._interned[table, name] = len(self._interned) + 1
            self._put(interned_data={table: [{"iid": number, "name": name}]})
        return self._interned[table, name]

    def _track(self, path: tuple[str, ...], rank: int | None, level: int = 0, unit: str | None = None) -> int:
        """A group has no rank. Perfetto shows a lane's levels as one, since they share a name."""
        if (path, level) not in self._tracks:
            parent = self._track(path[:-1], None) if path[:-1] else None
            uuid = self._tracks[path, level] = len(self._tracks) + 1
            track = protos.TrackDescriptor(uuid=uuid, parent_uuid=parent, name=path[-1])
            track.sibling_order_rank = min(_GROUP_RANK + uuid if rank is None else rank, (1 << 31) - 1)
            if rank is None:
                track.child_ordering = protos.TrackDescriptor.EXPLICIT
            if unit == "bytes":
                track.counter.unit = protos.CounterDescriptor.UNIT_SIZE_BYTES
            elif unit:
                track.counter.unit_name = unit
            self._put(track_descriptor=track)
        return self._tracks[path, level]

    def _put(self, **fields: Any) -> None:
        packet = protos.TracePacket(trusted_packet_sequence_id=_SEQUENCE, **fields)
        self._file.write(protos.Trace(packet=[packet]).SerializeToString())


class _Stack:
    """Slices on one track must nest, so those that overlap are spread over levels."""

    def __init__(self) -> None:
        self._ends_ns = [0]

    def levels(self, start: Ints, end: Ints) -> list[int]:
        """The lowest free one for each slice. They are sorted by start."""
        if start[0] >= self._ends_ns[0] and (start[1:] >= end[:-1]).all():
            self._ends_ns[0] = int(end[-1])
            return [0] * len(start)
        taken = [(end_ns, level) for level, end_ns in enumerate(self._ends_ns)]
        heapify(taken)
        free: list[int] = []
        levels = []
        for start_ns, end_ns in zip(start.tolist(), end.tolist(), strict=True):
            while taken and taken[0][0] <= start_ns:
                heappush(free, heappop(taken)[1])
            level = heappop(free) if free else len(self._ends_ns)
            self._ends_ns[level : level + 1] = [end_ns]
            heappush(taken, (end_ns, level))
            levels.append(level)
        return levels


def _rows_and_fillings(events: Events) -> tuple[list[tuple[Value, ...]], list[tuple[bytes, ...]]]:
    """Each event's values with stand-ins, and the bytes that replace those."""
    fields = dict(events.fields)
    fillings: list[tuple[bytes, ...]] = [()] * len(events)
    for key, values in events.fields.items():
        if key in _VARYING and values:
            fields[key] = [None if each is None else _STAND_IN for each in values]
            varints = _varints(np.array([each if each and 0 < each < FOREVER else 0 for each in values]))
            columns = zip(fillings, values, varints, strict=True)
            fillings = [known if each is None else (*known, varint) for known, each, varint in columns]
    return list(replace(events, fields=fields).rows()), fillings


def _packet_head(**event: Any) -> bytes:
    """A trace of one event, less the bytes of its time."""
    trace = protos.Trace()
    flags = protos.TracePacket.SEQ_NEEDS_INCREMENTAL_STATE
    packet = trace.packet.add(trusted_packet_sequence_id=_SEQUENCE, sequence_flags=flags, track_event=event)
    untimed: bytes = packet.SerializeToString()
    packet.timestamp = FOREVER
    whole: bytes = trace.SerializeToString()
    head = untimed + _TIME_TAG
    return whole[: -len(head) - _TIME_BYTES] + head


def _varints(times_ns: Ints) -> list[bytes]:
    digits = (times_ns[:, None] >> 7 * np.arange(_TIME_BYTES) & 0x7F).astype(np.uint8)
    digits[:, :-1] |= 0x80
    return list(digits.view(f"V{_TIME_BYTES}").ravel().tolist())


(_STAND_IN_BYTES,) = _varints(np.array([_STAND_IN]))
