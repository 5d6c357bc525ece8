"""A forked child inherits its parent's descriptor of the GPU, and so keeps the parent's contexts alive."""

from collections.abc import Hashable

from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.system import Files
from gpuwitness.sources.wsl.sightings import Glimpse

_FORKED_WITHOUT_EXEC = 0x40

_Glimpses = dict[Hashable, Glimpse]


class Heirs:
    """Windows sees a process go when the last copy of its descriptor closes. Its sighting lasts as long."""

    def __init__(self, procfs: Procfs, files: Files) -> None:
        self._procfs, self._files = procfs, files
        self._holders: _Glimpses = {}
        self._forebears: dict[Hashable, _Glimpses] = {}
        """For each of those, whose descriptors it has inherited."""

    def with_forebears(self, seen: _Glimpses) -> _Glimpses:
        """Takes each look in turn, and adds the processes that live on in a child."""
        holders = {key: glimpse for key, glimpse in seen.items() if glimpse.holds_device}
        self._forebears = {
            key: self._forebears[key] if key in self._holders else self._find(glimpse, holders)
            for key, glimpse in holders.items()
        }
        self._holders = holders
        return {key: each for line in self._forebears.values() for key, each in line.items()} | seen

    def _find(self, child: Glimpse, holders: _Glimpses) -> _Glimpses:
        """A daemon's parent is gone before we look, and is known only by having had the same name."""
        found: _Glimpses = {}
        if self._holders and self._is_fork(child.pid) and (stat := self._procfs.stat(child.pid)):
            for key, earlier in self._holders.items():
                if earlier.pid == stat.parent or (key not in holders and stat.name in earlier.names):
                    found |= self._forebears[key] | {key: earlier}
        return found

    def _is_fork(self, pid: int) -> bool:
        try:
            flags = self._files.read(f"/proc/{pid}/stat").rpartition(b") ")[2].split()[6]
        except (OSError, IndexError):
            return False
        return bool(int(flags) & _FORKED_WITHOUT_EXEC)
