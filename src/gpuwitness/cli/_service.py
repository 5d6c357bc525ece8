"""Keeps an exporter fed, from this machine or from a capture, until it is told to stop."""

import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from gpuwitness.evidence.stream import Frame
from gpuwitness.pipelines.monitor import feeds, sources
from gpuwitness.pipelines.monitor.power_saver import save_power
from gpuwitness.pipelines.monitor.snapshots import Snapshotter
from gpuwitness.report.snapshot import Snapshot
from gpuwitness.units import SECOND
from gpuwitness.views.prometheus.exporter import Exporter
from gpuwitness.views.prometheus.server import Server

_REPEAT_NS = 600 * SECOND


class _Tapped(Snapshotter):
    """Hands each frame to the exporter too."""

    def __init__(self, exporter: Exporter) -> None:
        super().__init__(SECOND)
        self._exporter = exporter

    def feed(self, frame: Frame) -> None:
        self._exporter.feed(frame)
        super().feed(frame)


class Service:
    """The loop of `serve`."""

    def __init__(self, server: Server, should_stop: Callable[[], bool], tell: Callable[[str], None]) -> None:
        self._server, self._should_stop, self._tell = server, should_stop, tell
        self._snapshotter = _Tapped(server.exporter)
        self._told_ns: dict[str, int] = {}

    def observe(self) -> None:
        with sources.start(SECOND) as observer:
            self._server.start()  # after the sources' forks, and before a driver can keep us waiting
            observer.sinks.append(self._snapshotter.feed)
            save_power(observer)
            observer.begin()
            feeds.require_gpus(self._snapshotter.analysis)
            self._tell(f"serving {self._server.url}/metrics")
            while not self._should_stop():
                observer.pump()
                for snapshot in self._snapshotter.take():
                    self._add(snapshot)
            observer.end()

    def replay(self, path: Path, speed: float, ended: Callable[[], None]) -> None:
        with closing(feeds.replay(path, self._snapshotter, speed)) as feed:
            next(feed)
            self._server.start()
            self._tell(f"serving {self._server.url}/metrics")
            for snapshot in feed:
                if self._should_stop():
                    return
                if snapshot:
                    self._add(snapshot)
        ended()
        self._tell("the replay is over, and its last figures stay")
        while not self._should_stop():
            time.sleep(0.1)

    def _add(self, snapshot: Snapshot) -> None:
        self._server.exporter.add(snapshot, self._snapshotter.analysis.coverage_log)
        for reason in snapshot.reasons:  # each when it begins, and not again while it lasts
            if snapshot.end_ns - self._told_ns.get(reason.code, -_REPEAT_NS) >= _REPEAT_NS:
                remedy = reason.remedy if reason.code.endswith("_unavailable") else ""
                self._tell(f"{reason.message} {remedy}".strip())
            self._told_ns[reason.code] = snapshot.end_ns
