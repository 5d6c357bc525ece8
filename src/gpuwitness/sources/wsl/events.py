"""Payloads of Microsoft-Windows-DxgKrnl events. Field names are those of its manifest."""

import struct
from collections.abc import Callable
from typing import NamedTuple

from gpuwitness.sources.wsl.messages import Event

ADAPTER, ENGINE = 110, 250
QUEUED, RETIRED, DISPATCHED, DISPATCH_ENDED, INTERRUPTED, HARDWARE_QUEUED = 178, 180, 175, 176, 177, 450


class Life(NamedTuple):
    """The ids of the events about one kind of object. `rundown` lists one that was there before."""

    start: int
    stop: int
    rundown: int


DEVICE, CONTEXT, QUEUE = Life(27, 28, 29), Life(30, 31, 32), Life(422, 423, 424)
HOST_PROCESS, GUEST_PROCESS = Life(471, 473, 491), Life(472, 477, 492)


class Undecodable(Exception):
    """An event does not have the layout that we know."""


class Fields(NamedTuple):
    """The decoded payload of one event."""

    numbers: dict[str, int]
    text: str


class _Layout:
    """The leading fields, packed: `name:format`, where a field without a name is skipped."""

    def __init__(self, version: int, fields: str, ends_in_text: bool = False) -> None:
        pairs = [field.split(":") for field in fields.split()]
        self.version, self.ends_in_text = version, ends_in_text
        self.names = [name for name, _ in pairs if name]
        self.packing = struct.Struct("<" + "".join(code for _, code in pairs))


_PROCESS = "DxgProcess:Q ProcessId:Q :8x"
_DMA_END = "hContext:Q PacketType:I :8x ulQueueSubmitSequence:I"
_QUEUE_PACKET = "hContext:Q PacketType:I SubmitSequence:I"
_LAYOUTS = {
    **dict.fromkeys(DEVICE, _Layout(2, ":8x pDxgAdapter:Q :4x hDevice:Q :12x DxgProcess:Q")),
    **dict.fromkeys(CONTEXT, _Layout(0, "hDevice:Q NodeOrdinal:I :24x Flags:I hContext:Q")),
    **dict.fromkeys(QUEUE, _Layout(0, "hContext:Q :8x ParentDxgHwQueue:Q")),
    **dict.fromkeys(HOST_PROCESS, _Layout(0, _PROCESS)),
    **dict.fromkeys(GUEST_PROCESS, _Layout(0, f"{_PROCESS} ProcessIdInVm:Q :8x DxgVirtualMachine:Q", True)),
    ADAPTER: _Layout(1, "pDxgAdapter:Q ConfigSpaceSize:I"),
    ENGINE: _Layout(0, "pDxgAdapter:Q NodeOrdinal:I EngineType:I"),
    QUEUED: _Layout(1, _QUEUE_PACKET),
    RETIRED: _Layout(1, _QUEUE_PACKET),
    DISPATCHED: _Layout(1, "hContext:Q :8x PacketType:I :8x ulQueueSubmitSequence:I"),
    DISPATCH_ENDED: _Layout(0, _DMA_END),
    INTERRUPTED: _Layout(1, _DMA_END),
    HARDWARE_QUEUED: _Layout(0, "hHwQueue:Q"),
}
_AFTER_CONFIG_SPACE = struct.Struct("<36xQ")

IDS = sorted(_LAYOUTS)


def decode(event: Event) -> Fields:
    layout = _LAYOUTS.get(event.id)
    if layout is None or layout.version != event.version:
        raise Undecodable(f"event {event.id} has version {event.version}, which we do not know")
    try:
        numbers = dict(zip(layout.names, layout.packing.unpack_from(event.payload), strict=True))
        if event.id == ADAPTER:
            offset = layout.packing.size + numbers["ConfigSpaceSize"]
            (numbers["AdapterLuid"],) = _AFTER_CONFIG_SPACE.unpack_from(event.payload, offset)
    except struct.error as error:
        raise Undecodable(f"event {event.id} is too short") from error
    return Fields(numbers, _name(event.payload[layout.packing.size :]) if layout.ends_in_text else "")


def redacted(event: Event, rename: Callable[[str], str]) -> bytes:
    """Its payload with a guest's name replaced. An adapter's PCI space, which can hold a serial number, is
    zeroed, and so is all of an event that we do not know.
    """
    try:
        fields = decode(event)
    except Undecodable:
        return bytes(len(event.payload))
    head, rest = event.payload[: (size := _LAYOUTS[event.id].packing.size)], event.payload[size:]
    if event.id in GUEST_PROCESS:
        return head + f"{rename(fields.text)}\0".encode("utf-16-le")
    hidden = fields.numbers.get("ConfigSpaceSize", 0)
    return head + bytes(hidden) + rest[hidden:]


def _name(field: bytes) -> str:
    """A Linux guest widens each byte of its UTF-8 to 16 bits, and with its sign where `char` has one."""
    text = field.decode("utf-16-le", "replace").partition("\0")[0]
    low, high = field[: 2 * len(text) : 2], field[1 : 2 * len(text) : 2]
    return text if high.strip(b"\0\xff") else low.decode(errors="replace")
