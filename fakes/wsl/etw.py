"""Synthetic DxgKrnl events. No recording of real ones is public; test_formats.py holds the layouts to the
real schemas."""

import itertools
import struct
from typing import NamedTuple

from gpuwitness.sources.wsl import events

UUID = "GPU-5e1f7e57-0000-4000-8000-000000000000"
SMI = f"0, {UUID}, 00000000:0A:00.0, 591.86, NVIDIA GeForce RTX 3060\n"
LUID, OTHER_LUID = 0xDABC, 0x1_0000_B750
ADAPTERS = {LUID: 0xFFFF_A000, OTHER_LUID: 0xFFFF_B000}
OUR_VM, VMWP = 0xFFFF_C000, 27016
NODES = {"3D": (0, 1), "VideoDecode": (3, 2), "Copy": (5, 6), "Video Codec": (7, 9), "Cuda": (9, 0)}
"""Ordinal and engine type."""


class Raw(NamedTuple):
    id: int
    version: int
    payload: bytes


def event(event_id, text=None, **numbers):
    layout = events._LAYOUTS[event_id]
    payload = layout.packing.pack(*(numbers.get(name, 0) for name in layout.names))
    if event_id == events.ADAPTER:
        payload += bytes(numbers["ConfigSpaceSize"]) + struct.pack("<36xQ", numbers["AdapterLuid"])
    return Raw(event_id, layout.version, payload + (b"" if text is None else f"{text}\0".encode("utf-16-le")))


def adapter_rundown():
    for luid, pointer in ADAPTERS.items():
        yield event(events.ADAPTER, pDxgAdapter=pointer, ConfigSpaceSize=256, AdapterLuid=luid)
        for ordinal, kind in NODES.values():
            yield event(events.ENGINE, pDxgAdapter=pointer, NodeOrdinal=ordinal, EngineType=kind)


class User:
    """A process with one device and one context, and under hardware scheduling a queue."""

    def __init__(self, pointer, pid, name, vm=None, luid=LUID, engine="3D", hags=True):
        self.pid, self.name, self.vm, self.luid, self.engine, self.hags = pid, name, vm, luid, engine, hags
        self._process, self._device, self._context, self._queue = range(pointer, pointer + 4)
        self._sequence = itertools.count(1)

    def process(self, phase):
        if self.vm is None:
            return event(getattr(events.HOST_PROCESS, phase), DxgProcess=self._process, ProcessId=self.pid)
        numbers = {"ProcessId": VMWP, "ProcessIdInVm": self.pid, "DxgVirtualMachine": self.vm}
        name = self.name.encode()[:15].decode("latin-1")  # the guest's kernel widens each byte
        return event(getattr(events.GUEST_PROCESS, phase), name, DxgProcess=self._process, **numbers)

    def objects(self, phase):
        """Parents first at the start, and children first otherwise, as a rundown may have them."""
        device, context, queue = (
            getattr(life, phase) for life in (events.DEVICE, events.CONTEXT, events.QUEUE)
        )
        chain = [
            self.process(phase),
            event(device, pDxgAdapter=ADAPTERS[self.luid], hDevice=self._device, DxgProcess=self._process),
            event(context, hDevice=self._device, NodeOrdinal=NODES[self.engine][0], hContext=self._context),
            *[event(queue, hContext=self._context, ParentDxgHwQueue=self._queue)] * self.hags,
        ]
        return chain if phase == "start" else chain[::-1]

    def packet(self, kind=0):
        """The events at its start and at its end."""
        sequence, handle = next(self._sequence), self._queue if self.hags else self._context
        queued = {"hContext": handle, "PacketType": kind, "SubmitSequence": sequence}
        start, end = event(events.QUEUED, **queued), event(events.RETIRED, **queued)
        if self.hags or kind:
            return [start, *[event(events.HARDWARE_QUEUED, hHwQueue=handle)] * (kind == 0)], [end]
        dma = {"hContext": handle, "ulQueueSubmitSequence": sequence}
        return [start, event(events.DISPATCHED, **dma)], [event(events.INTERRUPTED, **dma), end]


def probe(token):
    user = User(0xFFFF_D000, 99, token, OUR_VM)
    return [user.process("start"), user.process("stop")]
