"""The processes of this distro that have `/dev/dxg` open, or whose files we may not see."""

from collections.abc import Hashable, Iterator
from contextlib import suppress

from gpuwitness.evidence.coverage import Gap
from gpuwitness.evidence.stream import AnyRecord
from gpuwitness.sources.identities import Identities
from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.system import Clock, Files
from gpuwitness.sources.wsl import DEVICE
from gpuwitness.sources.wsl.open_devices import InheritedFds, OpenDeviceTracker, Opener
from gpuwitness.units import MS, SECOND

_LATE_NS = 500 * MS
"""In a longer pause a process of the job could compute and go unseen, and would pass for a stranger."""


class DistroSource:
    """Each poll looks at the processes that started after us. The many older ones get a look a second."""

    def __init__(
        self, period_ns: int = 20 * MS, files: Files | None = None, clock: Clock | None = None
    ) -> None:
        self.period_ns = period_ns
        self._files, self._clock = files or Files(), clock or Clock()
        self._procfs = Procfs(self._files, self._clock)
        self._identities = Identities(self._procfs, self._clock, DEVICE)
        self._preexisting: set[int] = set()
        self._old, self._young = OpenDeviceTracker(), OpenDeviceTracker(self._clock.now_ns())
        self._inherited = InheritedFds(self._procfs, self._files)
        self._swept_ns = self._polled_ns = 0

    def open(self) -> Iterator[AnyRecord]:
        self._preexisting, self._polled_ns = set(self._procfs.pids()), self._clock.now_ns()
        return self.poll(final=True)

    def poll(self, final: bool) -> Iterator[AnyRecord]:
        t_ns, pids = self._clock.now_ns(), set(self._procfs.pids())
        if t_ns - self._polled_ns > _LATE_NS + self.period_ns:
            yield Gap(None, "evidence_missing", self._polled_ns, t_ns, "distro")
        sweep = final or t_ns - self._swept_ns >= SECOND or not self._preexisting <= pids
        self._preexisting &= pids
        self._polled_ns = t_ns
        young = self._inherited.with_ancestors(self._openers(self._young, pids - self._preexisting, sweep))
        yield from self._report(self._young, t_ns, young)
        if sweep:
            self._swept_ns = self._clock.now_ns()
            old = self._openers(self._old, self._preexisting, sweep)
            yield from self._report(self._old, self._swept_ns, old)
        yield from self._identities.recheck(final)

    def close(self) -> None:
        """Nothing is held open."""

    def _openers(self, tracker: OpenDeviceTracker, pids: set[int], sweep: bool) -> dict[Hashable, Opener]:
        seen = dict[Hashable, Opener]()
        for pid in sorted(pids):
            holds = self._procfs.has_open(pid, DEVICE)
            if (holds or (holds is None and self._is_running(pid))) and (stat := self._procfs.stat(pid)):
                key = pid, stat.start_ticks
                threads = self._thread_names(pid) if sweep or (key, holds) not in tracker else set()
                seen[key, holds] = Opener(pid, frozenset({stat.name, *threads}), bool(holds), key)
        return seen

    def _report(
        self, tracker: OpenDeviceTracker, before_ns: int, seen: dict[Hashable, Opener]
    ) -> Iterator[AnyRecord]:
        open_devices = list(tracker.look(before_ns, self._clock.now_ns(), seen))
        yield from self._identities.describe(each.pid for each in open_devices if each.gone_ns is None)
        yield from open_devices

    def _is_running(self, pid: int) -> bool:
        """A zombie's files are closed to us too. It has no command line."""
        try:
            return bool(self._files.read(f"/proc/{pid}/cmdline"))
        except OSError:
            return False

    def _thread_names(self, pid: int) -> set[str]:
        """Windows is told the name of whichever thread opens the device."""
        names, folder = set(), f"/proc/{pid}/task"
        with suppress(OSError):
            for thread in self._files.listdir(folder):
                with suppress(OSError):
                    name = self._files.read(f"{folder}/{thread}/comm")
                    names.add(name.decode(errors="replace").rstrip("\n"))
        return names
