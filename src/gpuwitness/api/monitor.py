"""`gpuwitness.Monitor`."""

import threading
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import TypeVar

from gpuwitness.analysis.gpu_selection import select_gpus
from gpuwitness.analysis.measure.totals import Step
from gpuwitness.api.arguments import nanoseconds
from gpuwitness.errors import GpuwitnessError
from gpuwitness.pipelines.monitor import feeds, sources
from gpuwitness.pipelines.monitor.events import events_of
from gpuwitness.pipelines.monitor.snapshots import Snapshotter
from gpuwitness.report.arguments import without_others_arguments
from gpuwitness.report.snapshot import Event, Snapshot

_MOST_EVENTS, _MOST_SNAPSHOTS = 200_000, 600
"""How far a reader may fall behind."""

_T = TypeVar("_T")


class Monitor:
    """Each process's load, as `gpuwitness top` has it. It observes from its creation until `close`.

    `interval` is in seconds, and `gpus` are indices or UUIDs. `arguments` keeps those of other people's
    processes. Any thread may call any method.
    """

    def __init__(
        self, interval: float = 1.0, gpus: Sequence[int | str] = (), *, arguments: bool = False
    ) -> None:
        if isinstance(gpus, str):
            raise TypeError("gpus must be a list of indices or UUIDs")
        self._snapshotter = Snapshotter(
            nanoseconds("interval", interval, sources.SHORTEST_NS), list(map(str, gpus))
        )
        self._arguments = arguments
        self._news = threading.Condition()
        self._latest: Snapshot | None = None
        self._failure: Exception | None = None
        self._is_closed = False
        self._snapshot_queues = weakref.WeakValueDictionary[object, deque[Snapshot]]()
        self._event_queues = weakref.WeakValueDictionary[object, deque[Event]]()
        feed = feeds.live(sources.start(self._snapshotter.interval_ns), self._snapshotter)
        next(feed)
        analysis = self._snapshotter.analysis
        self._uuids = {d.gpu.uuid for d in select_gpus(analysis.devices.values(), self._snapshotter.gpus)}
        analysis.listeners.append(self._publish_events)
        self._thread = threading.Thread(target=self._follow, args=(feed,), name="gpuwitness", daemon=True)
        self._thread.start()

    def __enter__(self) -> "Monitor":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the source processes, and every iteration over `snapshots` and `events`."""
        self._stop()
        self._thread.join()

    def snapshot(self) -> Snapshot:
        """The latest interval. It waits only if the first is not over yet."""
        with self._news:
            self._news.wait_for(lambda: self._latest or self._is_closed)
            if self._is_closed or self._latest is None:
                raise self._failure or GpuwitnessError("the monitor is closed")
            return self._latest

    def snapshots(self) -> Iterator[Snapshot]:
        """Every interval from now on. A reader that is 600 behind loses the oldest."""
        with self._news:
            queue = self._snapshot_queues[object()] = deque(maxlen=_MOST_SNAPSHOTS)
        return self._drain(queue)

    def events(self) -> Iterator[Event]:
        """Every switch from now on, about an interval late, and in order of time for each GPU."""
        with self._news:
            queue = self._event_queues[object()] = deque()
        return self._drain(queue)

    def _drain(self, queue: deque[_T]) -> Iterator[_T]:
        while True:
            with self._news:
                self._news.wait_for(lambda: queue or self._is_closed)
                if not queue:
                    break
                item = queue.popleft()
            yield item
        if self._failure:
            raise self._failure

    def _follow(self, feed: feeds.Feed) -> None:
        try:
            with closing(feed):
                for snapshot in feed:
                    if self._is_closed:
                        break
                    if snapshot:
                        self._publish(snapshot if self._arguments else without_others_arguments(snapshot))
        except Exception as failure:  # readers get it, and never a stale snapshot
            self._failure = failure
        finally:
            self._stop()

    def _stop(self) -> None:
        with self._news:
            self._is_closed = True
            self._news.notify_all()

    def _publish(self, snapshot: Snapshot) -> None:
        with self._news:
            self._latest = snapshot
            for queue in self._snapshot_queues.values():
                queue.append(snapshot)
            self._news.notify_all()

    def _publish_events(self, step: Step) -> None:
        if not self._event_queues or (self._uuids and step.gpu not in self._uuids):
            return
        events = events_of(step, self._snapshotter.analysis)
        with self._news:
            for queue in self._event_queues.values():
                if len(queue) > _MOST_EVENTS:
                    _replace_with_gaps(queue)
                queue.extend(events)
            self._news.notify_all()


def _replace_with_gaps(queue: deque[Event]) -> None:
    first_ns = {event.gpu: event.t_ns for event in reversed(queue)}
    queue.clear()
    queue.extend(Event("gap", gpu, t_ns) for gpu, t_ns in first_ns.items())
