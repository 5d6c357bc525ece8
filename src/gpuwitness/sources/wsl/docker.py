"""Docker Desktop's containers. They live in a distro of their own, so only Docker can list them."""

import re
from collections.abc import Iterator

from gpuwitness.evidence.stream import AnyRecord
from gpuwitness.sources.system import Clock
from gpuwitness.sources.wsl.interop import Interop
from gpuwitness.sources.wsl.open_devices import OpenDeviceTracker, Opener
from gpuwitness.units import MS, SECOND

_ID = re.compile(r"^[0-9a-f]{64}", re.M)
_ROW = re.compile(r"^\s*(\d+)\s+(\S.*?)\s*$", re.M)
_TIMEOUT_NS = SECOND


class DockerSource:
    """It says nothing where Docker is absent, or runs in this distro and so shows in `/proc`.

    Each poll asks about the containers that have a process younger than we, and about one other in turn.
    """

    def __init__(
        self, period_ns: int = 100 * MS, interop: Interop | None = None, clock: Clock | None = None
    ) -> None:
        self.period_ns = period_ns
        self._interop, self._clock = interop or Interop(), clock or Clock()
        self._trackers: dict[str, OpenDeviceTracker] = {}
        """The one that has waited longest for a look comes first."""
        self._listed_ns: int | None = None

    def open(self) -> Iterator[AnyRecord]:
        system = self._interop.ask(
            "docker", "info", "--format", "{{.OperatingSystem}}", timeout_ns=5 * SECOND
        )
        t_ns = self._clock.now_ns()
        if "Docker Desktop" in (system or "") and (running := self._running()) is not None:
            self._trackers, self._listed_ns = {container: OpenDeviceTracker() for container in running}, t_ns
        return iter(())

    def poll(self, final: bool) -> Iterator[AnyRecord]:
        t_ns = self._clock.now_ns()
        if self._listed_ns is None or (running := self._running()) is None:
            return
        trackers = self._trackers
        for container in [container for container in trackers if container not in running]:
            yield from trackers.pop(container).look(t_ns, self._clock.now_ns(), {})
        for container in self._due(running, final):
            trackers[container] = trackers.pop(container, OpenDeviceTracker(self._listed_ns))
            yield from self._top(container, trackers[container])
        self._listed_ns = t_ns

    def close(self) -> None:
        """Nothing is held open."""

    def _due(self, running: list[str], final: bool) -> list[str]:
        """At the end, all that matters is whether a process of the job has gone."""
        busy = [container for container, tracker in self._trackers.items() if tracker.has_newcomers]
        quiet = [container for container in self._trackers if container not in busy]
        new = [container for container in running if container not in self._trackers]
        return busy if final else [*new, *busy, *quiet[:1]]

    def _running(self) -> list[str] | None:
        ids = self._interop.ask("docker", "ps", "--quiet", "--no-trunc", timeout_ns=_TIMEOUT_NS)
        return None if ids is None else _ID.findall(ids)

    def _top(self, container: str, tracker: OpenDeviceTracker) -> Iterator[AnyRecord]:
        before_ns = self._clock.now_ns()
        if table := self._interop.ask("docker", "top", container, "-eo", "pid,comm", timeout_ns=_TIMEOUT_NS):
            rows = _ROW.findall(table)
            seen = {pid: Opener(int(pid), frozenset({name}), container=container) for pid, name in rows}
            yield from tracker.look(before_ns, self._clock.now_ns(), seen)
