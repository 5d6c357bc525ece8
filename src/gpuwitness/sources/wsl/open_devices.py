"""Which processes have `/dev/dxg` open, and when each opened and closed it."""

from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from gpuwitness.evidence.clients import OpenDevice
from gpuwitness.evidence.processes import ProcessKey
from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.system import Files


class Opener(NamedTuple):
    """A process that has the device open, or may have."""

    pid: int
    names: frozenset[str]
    holds_device: bool = False
    process: ProcessKey | None = None
    container: str | None = None


class OpenDeviceTracker:
    """Compares each look at the processes with the one before."""

    def __init__(self, looked_ns: int | None = None) -> None:
        """`looked_ns` is a time at which none of the processes was there, if one is known."""
        self._looked_ns = looked_ns
        self._open: dict[Hashable, OpenDevice] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._open

    @property
    def has_newcomers(self) -> bool:
        """Whether the processes that are there now, seen yet or not, include one that came after us."""
        is_unexplored = self._looked_ns is not None and not self._open
        return is_unexplored or any(open_device.absent_ns is not None for open_device in self._open.values())

    def look(self, before_ns: int, after_ns: int, seen: Mapping[Hashable, Opener]) -> Iterator[OpenDevice]:
        """What has changed. The look itself took from `before_ns` to `after_ns`."""
        for key in [key for key in self._open if key not in seen]:
            yield replace(self._open.pop(key), last_ns=self._looked_ns, gone_ns=after_ns)
        for key, opener in seen.items():
            known = self._open.get(key)
            if known and opener.names.issubset(known.names):
                continue
            found = self._looked_ns, after_ns, opener.holds_device
            open_device = known or OpenDevice(opener.pid, (), *found, opener.process, opener.container)
            names = tuple(sorted(opener.names.union(open_device.names)))
            self._open[key] = replace(open_device, names=names)
            yield self._open[key]
        self._looked_ns = before_ns


_FORKED_WITHOUT_EXEC = 0x40

_Openers = dict[Hashable, Opener]


class InheritedFds:
    """Windows sees a process go when the last copy of its descriptor closes, maybe in a child."""

    def __init__(self, procfs: Procfs, files: Files) -> None:
        self._procfs, self._files = procfs, files
        self._holders: _Openers = {}
        self._ancestors: dict[Hashable, _Openers] = {}
        """For each of those, whose descriptors it has inherited."""

    def with_ancestors(self, seen: _Openers) -> _Openers:
        """Takes each look in turn, and adds the processes that live on in a child."""
        holders = {key: opener for key, opener in seen.items() if opener.holds_device}
        self._ancestors = {
            key: self._ancestors[key] if key in self._holders else self._find(opener, holders)
            for key, opener in holders.items()
        }
        self._holders = holders
        return {key: each for line in self._ancestors.values() for key, each in line.items()} | seen

    def _find(self, child: Opener, holders: _Openers) -> _Openers:
        """A daemon's parent is gone before we look, and is known only by having had the same name."""
        found: _Openers = {}
        if self._holders and self._is_fork(child.pid) and (stat := self._procfs.stat(child.pid)):
            for key, earlier in self._holders.items():
                if earlier.pid == stat.parent or (key not in holders and stat.name in earlier.names):
                    found |= self._ancestors[key] | {key: earlier}
        return found

    def _is_fork(self, pid: int) -> bool:
        try:
            flags = self._files.read(f"/proc/{pid}/stat").rpartition(b") ")[2].split()[6]
        except (OSError, IndexError):
            return False
        return bool(int(flags) & _FORKED_WITHOUT_EXEC)
