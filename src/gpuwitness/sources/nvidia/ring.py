"""One GPU's ring of trace records, which the driver fills and we drain."""

import mmap
import struct
from typing import NamedTuple

from gpuwitness.sources.nvidia.rm import Client, RmError

RECORD = struct.Struct("<8xBxHII2xBxQ")
"""Tag, sequence number, context, pid, MIG GPU instance, GPU time."""
TAG_START, TAG_END = 6, 7
NO_MIG = 0xFF

DEFAULT_CAPACITY = 32768
"""One MiB, which lasts 2.4 s at the highest rate seen."""
_LEAST_CAPACITY = 1024
_UNRETURNED_SHARE = 16
"""Read records are given back once they fill this part of the ring, since that takes the driver's lock."""

_CLASS_EVENT_BUFFER = 0x90CD
_ENABLE, _UPDATE_GET, _FLUSH = 0x90CD0101, 0x90CD0102, 0x90CD0104
_HEADER = struct.Struct("<4xI8xQ")  # put, records dropped
_EVENT_BUFFER = struct.Struct("<16xII28xI4xII4x")  # record size and count; subdevice, header, ring
_KEEP_OLDEST = _STARTS_AND_ENDS = 1


class Layout(NamedTuple):
    """How to bind a ring to one kind of trace."""

    record_bytes: int
    bind: int
    """The control call."""
    binding: struct.Struct
    """Its parameters: buffer, record size, detail and all users. The reason for a refusal is at byte 20."""


_SWITCHES = Layout(RECORD.size, bind=0x20801238, binding=struct.Struct("<III4x?7x"))


class BindRefused(Exception):
    """The driver will not feed the ring."""

    def __init__(self, error: RmError) -> None:
        super().__init__(str(error))
        self.reason = int.from_bytes(error.parameters[20:], "little")


class Drain(NamedTuple):
    """What one read of the ring gave."""

    records: bytes
    dropped: int
    """Lost after these records, since the ring keeps the oldest."""
    was_full: bool


class Ring:
    """An event buffer of the driver's, bound to one kind of trace."""

    def __init__(self, client: Client, subdevice: int, capacity: int, layout: Layout = _SWITCHES) -> None:
        self._client, self._size = client, layout.record_bytes
        self._get = self._unreturned = 0
        header, self._header = client.shared_memory(_HEADER.size)
        self._capacity, ring, self._records = _largest_ring(client, capacity, self._size)
        parameters = _EVENT_BUFFER.pack(self._size, self._capacity, subdevice, header, ring)
        self._buffer = client.alloc(client.handle, _CLASS_EVENT_BUFFER, parameters)
        client.control(self._buffer, _ENABLE, struct.pack("<?3xI", True, _KEEP_OLDEST))
        try:
            # Tried once only: a failed bind can stop the driver's own draining for every reader.
            binding = layout.binding.pack(self._buffer, self._size, _STARTS_AND_ENDS, True)
            client.control(subdevice, layout.bind, binding)
        except RmError as error:
            raise BindRefused(error) from error

    def flush(self) -> None:
        """Has the driver move what the hardware has written into the rings, of every kind and GPU."""
        self._client.control(self._buffer, _FLUSH)

    def take(self) -> Drain:
        put, dropped = _HEADER.unpack_from(self._header)  # moving `get` resets the drop counter
        if put >= self._capacity:
            raise RmError("reading the ring's position", put)
        start, end = self._get * self._size, put * self._size
        if end >= start:
            records = self._records[start:end]
        else:
            records = self._records[start : self._capacity * self._size] + self._records[:end]
        self._get, self._unreturned = put, (used := self._unreturned + len(records) // self._size)
        if dropped or used >= self._capacity // _UNRETURNED_SHARE:
            self._client.control(self._buffer, _UPDATE_GET, struct.pack("<II", put, 0))
            self._unreturned = 0
        return Drain(records, dropped, used >= self._capacity - 1)


def _largest_ring(client: Client, capacity: int, record_bytes: int) -> tuple[int, int, mmap.mmap]:
    """The ring is physically contiguous, which a machine that has been up for long may not manage."""
    while True:
        try:
            return capacity, *client.shared_memory(capacity * record_bytes)
        except RmError:
            if (capacity := capacity // 2) < _LEAST_CAPACITY:
                raise
