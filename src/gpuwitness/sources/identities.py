"""Keeps the stream told who is behind the pids that a source reports."""

from collections.abc import Iterable, Iterator

from gpuwitness.evidence.processes import Exit, Openers, Process
from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.system import Clock
from gpuwitness.units import MS

_RECHECK_NS = 450 * MS


class Identities:
    """Describes a process at first sight, since it may be gone a moment later, and notes its exit."""

    def __init__(self, procfs: Procfs, clock: Clock, device_prefix: str) -> None:
        self._procfs, self._clock, self._device_prefix = procfs, clock, device_prefix
        self._known: dict[int, Process] = {}
        self._checked_ns = 0

    def describe(self, pids: Iterable[int]) -> Iterator[Process | Exit]:
        """Pids must be in the observer's numbering. Known ones are checked for reuse."""
        for pid in pids:
            yield from self._refresh(pid)

    def describe_listed(self, pids: Iterable[int]) -> Iterator[Process | Exit]:
        """For pids from a driver's list, which in a PID namespace may or may not have been translated.

        A host pid can be the number of an unrelated local process, so it must have the GPU open to count.
        """
        procfs = self._procfs
        is_host = procfs.in_host_pid_namespace
        return self.describe(pid for pid in pids if is_host or procfs.has_open(pid, self._device_prefix))

    def openers(self) -> Iterator[Process | Exit | Openers]:
        """Everyone in our namespace who could be behind a pid that the driver has just shown."""
        t_ns, procfs = self._clock.now_ns(), self._procfs
        pids = [pid for pid in procfs.pids() if procfs.has_open(pid, self._device_prefix) is not False]
        yield from self.describe(pids)
        yield Openers(t_ns, tuple(self._known[pid].key for pid in pids if pid in self._known))

    def recheck(self, final: bool) -> Iterator[Process | Exit]:
        """Notes exits and new names, about twice a second."""
        if final or self._clock.now_ns() - self._checked_ns >= _RECHECK_NS:
            self._checked_ns = self._clock.now_ns()
            yield from self.describe(list(self._known))

    def _refresh(self, pid: int) -> Iterator[Process | Exit]:
        known, stat = self._known.get(pid), self._procfs.stat(pid)
        if known and not (stat and stat.start_ticks == known.start_ticks):
            yield Exit(known.key, self._clock.now_ns())
            del self._known[pid]
            known = None
        unchanged = known and stat and (stat.name or None) == known.name
        if stat and not unchanged and (process := self._procfs.describe(pid)):
            self._known[pid] = process
            yield process
