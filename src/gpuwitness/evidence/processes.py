"""Who processes are, and which of them hold a context."""

from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec

from gpuwitness.evidence.record import Record, Time
from gpuwitness.evidence.secrets import masked
from gpuwitness.units import MS, SECOND

ProcessKey = tuple[int, int]
"""A pid in the observer's namespace and the process's start in clock ticks since boot."""

ContextKind = Literal["compute", "graphics", "mps"]

SHORTEST_CONTEXT_NS = 110 * MS
"""No process that reached the engine was listed for less time, even if it destroyed its context at once."""
FULL_READING_NS = 10 * SECOND
"""How often the lists are read of a GPU that is otherwise polled by its used memory alone."""
_DRIVER_BYTES, _DRIVER_BYTES_EACH = 3 << 20, 10 << 20
"""The driver's own memory was 0 with no holder, 9 MiB with one and 14 MiB with two."""


class Process(Record, tag="process", frozen=True):
    """A process of the observer's namespace. It is sent again when it changes, as after `exec`."""

    pid: int
    start_ticks: int
    start_ns: Time
    ancestors: tuple[ProcessKey, ...] = ()
    name: str | None = None
    command: tuple[str, ...] = ()
    uid: int | None = None
    user: str | None = None
    pid_namespace: int | None = None
    cgroups: tuple[str, ...] = ()
    """Each distinct path: the hierarchies of cgroup v1 and v2 may disagree."""

    def __post_init__(self) -> None:
        """Also runs on decoding, so the secrets in an older capture are masked too."""
        msgspec.structs.force_setattr(self, "command", masked(self.command))
        msgspec.structs.force_setattr(self, "name", self.name and masked((self.name,))[0])

    @property
    def key(self) -> ProcessKey:
        return self.pid, self.start_ticks

    def is_under(self, roots: Iterable[ProcessKey]) -> bool:
        """Whether it is one of them, or descends from one."""
        return any(root == self.key or root in self.ancestors for root in roots)


class Exit(Record, tag="exit", frozen=True):
    """The process was gone by `t_ns`."""

    process: ProcessKey
    t_ns: Time


class Holder(msgspec.Struct, frozen=True, array_like=True):
    """One row of the driver's process list."""

    pid: int
    """In the observer's numbering if a `Process` has described it, else taken for the driver's."""
    kinds: tuple[ContextKind, ...]
    memory_bytes: int | None


class Census(Record, tag="census", frozen=True):
    """Who holds a context. Sent when the list changes, and now and then if it does not."""

    gpu: str
    t_ns: Time
    holders: tuple[Holder, ...]
    previous_ns: Time | None = None
    """The poll before this one, when the last census still held."""
    used_bytes: tuple[int, ...] = ()
    """The device's used memory just before the lists were read, and after."""


def unlisted_bytes(used_bytes: int, holders: Sequence[Holder]) -> int:
    """The used memory that neither these holders nor the driver's own needs explain."""
    explained = _DRIVER_BYTES + sum(_DRIVER_BYTES_EACH + (holder.memory_bytes or 0) for holder in holders)
    return max(0, used_bytes - explained)


class Openers(Record, tag="openers", frozen=True):
    """The processes of the observer's namespace that may have a GPU's device file open."""

    t_ns: Time
    processes: tuple[ProcessKey, ...]
