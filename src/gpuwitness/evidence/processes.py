"""Who processes are, and which of them hold a context."""

from typing import Literal

import msgspec

from gpuwitness.evidence.record import Record, Time
from gpuwitness.evidence.secrets import masked

ProcessKey = tuple[int, int]
"""A pid in the observer's namespace and the process's start in clock ticks since boot."""

ContextKind = Literal["compute", "graphics", "mps"]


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


class Exit(Record, tag="exit", frozen=True):
    """The process was gone by `t_ns`."""

    process: ProcessKey
    t_ns: Time


class Holder(msgspec.Struct, frozen=True, array_like=True):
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


class Openers(Record, tag="openers", frozen=True):
    """The processes of the observer's namespace that may have a GPU's device file open."""

    t_ns: Time
    processes: tuple[ProcessKey, ...]
