"""The job's processes, and what `/proc` says of their use of Unified Memory."""

from contextlib import suppress

from gpuwitness.evidence.job import JobScope
from gpuwitness.evidence.processes import ProcessKey
from gpuwitness.sources.faults import UVM_DEVICE
from gpuwitness.sources.faults.descriptors import Membership
from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.system import Clock, Files
from gpuwitness.units import SECOND

_PF_EXITING = 4
_MAY_CHANGE_CGROUP_NS = 10 * SECOND
"""A container's first process is moved into its cgroup only after it has started."""


class Members:
    """The pids of the job, as they come and go."""

    def __init__(self, files: Files, clock: Clock) -> None:
        self._files, self._clock = files, clock
        self._procfs = Procfs(files, clock)
        self._roots: set[ProcessKey] = set()
        self._scopes: list[JobScope] = []
        self._known: dict[int, ProcessKey | None] = {}
        """None for a process that is not the job's."""

    def extend(self, news: Membership) -> None:
        self._roots.update(news.roots)
        if news.scope != JobScope():
            self._scopes.append(news.scope)
        self._known = {pid: key for pid, key in self._known.items() if key}

    def current(self) -> list[ProcessKey]:
        """Oldest first, so a parent comes before a child that has inherited its descriptors."""
        pids = self._procfs.pids() if self._roots else []
        self._known = {pid: self._known[pid] for pid in pids if pid in self._known}
        for pid in set(pids) - self._known.keys():
            self._classify(pid)
        return sorted(filter(None, self._known.values()), key=lambda key: key[::-1])

    def descriptors(self, pid: int) -> set[int]:
        """The numbers under which it has the device open. Raises `PermissionError` if we may not look."""
        numbers = set()
        try:
            for entry in self._files.listdir(f"/proc/{pid}/fd"):
                with suppress(FileNotFoundError):
                    if self._files.readlink(f"/proc/{pid}/fd/{entry}") == UVM_DEVICE:
                        numbers.add(int(entry))
        except OSError as error:
            if isinstance(error, PermissionError) and not self.is_exiting(pid):
                raise
        return numbers

    def is_exiting(self, pid: int) -> bool:
        fields = self._read(pid, "stat").rpartition(b") ")[2].split()
        return len(fields) < 7 or bool(int(fields[6]) & _PF_EXITING)

    def has_mapped_device(self, pid: int) -> bool:
        """Managed memory and every context map it, so until then there is nothing to miss."""
        return f" {UVM_DEVICE}\n".encode() in self._read(pid, "maps")

    def name(self, pid: int) -> str | None:
        return stat.name if (stat := self._procfs.stat(pid)) else None

    def _classify(self, pid: int) -> None:
        if not (key := self._procfs.key(pid)):
            return
        if not self._roots.isdisjoint((key, *self._procfs.ancestors(pid))):
            self._known[pid] = key
        elif not self._scopes:
            self._known[pid] = None
        elif process := self._procfs.describe(pid):
            if any(scope.includes(process) for scope in self._scopes):
                self._known[pid] = key
            elif self._clock.now_ns() - process.start_ns > _MAY_CHANGE_CGROUP_NS:
                self._known[pid] = None

    def _read(self, pid: int, name: str) -> bytes:
        try:
            return self._files.read(f"/proc/{pid}/{name}")
        except OSError:
            return b""
