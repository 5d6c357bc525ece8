"""The graphics kernel's objects, and the join from a packet's handle to its process and adapter.

Objects are known by pointers, which are used again. A rundown may list a child before its parent, and
starts repeat, so nothing is joined until somebody asks.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from gpuwitness.evidence.other_engines import OtherEngine
from gpuwitness.sources.wsl import events
from gpuwitness.sources.wsl.events import Fields
from gpuwitness.sources.wsl.names import SYSTEM_PID

_OTHER_ENGINES: dict[int | None, OtherEngine] = {2: "video", 3: "video", 4: "video", 6: "copy", 9: "video"}
"""By Windows' engine type. Every other type can compute."""
_SYSTEM_OR_PAGING = 0b11


@dataclass(eq=False)
class Owner:
    """A process that has the GPU open."""

    windows_pid: int
    seen_ns: int
    is_new: bool = False
    """It opened the GPU at `seen_ns`, and not before the trace."""
    vm: int | None = None
    guest_pid: int = 0
    """The id of the thread that opened the device, in the VM's root PID namespace."""
    name: str | None = None
    number: int | None = None
    """As a client, once the evidence has named it."""


class Route(NamedTuple):
    """Where a handle leads. None is unknown."""

    owner: Owner | None = None
    luid: int | None = None
    other_engine: OtherEngine | None = None
    """Set if it leads to an engine that cannot compute."""


class Objects:
    """The adapters, devices, contexts and queues that exist now."""

    def __init__(self) -> None:
        self._luids: dict[int, int] = {}
        self._engine_types: dict[tuple[int, int], int] = {}
        self._owners: dict[int, Owner] = {}
        self._devices: dict[int, dict[str, int]] = {}
        self._contexts: dict[int, dict[str, int]] = {}
        self._queues: dict[int, dict[str, int]] = {}
        self._system = Owner(SYSTEM_PID, 0, name="System")

    def add(self, event_id: int, fields: Fields) -> int | None:
        """Takes any event but a process's or a packet's. Returns the handle that it ends, if any."""
        numbers = fields.numbers
        if event_id == events.ADAPTER:
            self._luids[numbers["pDxgAdapter"]] = numbers["AdapterLuid"]
        elif event_id == events.ENGINE:
            self._engine_types[numbers["pDxgAdapter"], numbers["NodeOrdinal"]] = numbers["EngineType"]
        for life, table, key in (
            (events.DEVICE, self._devices, "hDevice"),
            (events.CONTEXT, self._contexts, "hContext"),
            (events.QUEUE, self._queues, "ParentDxgHwQueue"),
        ):
            if event_id == life.stop:
                table.pop(numbers[key], None)
                return numbers[key]
            if event_id in life:
                table[numbers[key]] = numbers
        return None

    def add_process(self, event_id: int, fields: Fields, t_ns: int) -> Owner | None:
        """Returns it unless it is known already."""
        numbers, is_guest = fields.numbers, event_id in events.GUEST_PROCESS
        is_new = event_id in (events.GUEST_PROCESS.start, events.HOST_PROCESS.start)
        owner = Owner(numbers["ProcessId"], t_ns, is_new)
        if is_guest:
            owner.vm, owner.guest_pid = numbers["DxgVirtualMachine"], numbers["ProcessIdInVm"]
            owner.name = fields.text or None
        known = self._owners.get(numbers["DxgProcess"])
        is_same = known and (not is_guest or (known.vm, known.guest_pid) == (owner.vm, owner.guest_pid))
        if known and is_same and known.windows_pid == owner.windows_pid:
            return None
        self._owners[numbers["DxgProcess"]] = owner
        return owner

    def remove_process(self, fields: Fields) -> Owner | None:
        return self._owners.pop(fields.numbers["DxgProcess"], None)

    def route(self, handle: int) -> Route:
        """Under hardware scheduling a packet names its queue, and otherwise its context."""
        queue = self._queues.get(handle)
        context = self._contexts.get(queue["hContext"] if queue else handle)
        device = self._devices.get(context["hDevice"]) if context else None
        if not (context and device):
            return Route()
        adapter = device["pDxgAdapter"]
        is_systems = not device["DxgProcess"] and context["Flags"] & _SYSTEM_OR_PAGING
        return Route(
            self._system if is_systems else self._owners.get(device["DxgProcess"]),
            self._luids.get(adapter, 0),  # ours are known to have been listed
            _OTHER_ENGINES.get(self._engine_types.get((adapter, context["NodeOrdinal"]))),
        )

    def is_dispatched(self, handle: int) -> bool:
        """Whether it is known to be a context without a hardware queue, whose work Windows dispatches."""
        return handle in self._contexts and all(each["hContext"] != handle for each in self._queues.values())

    def contexts(self) -> Iterator[Route]:
        return map(self.route, self._contexts)
