"""The observer that all benchmarks of a process share."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gpuwitness.analysis.identity.by_count import match
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.totals import Totals
from gpuwitness.sources import platforms
from gpuwitness.sources.runner.observer import Observer, Timeouts
from gpuwitness.units import MS, SECOND

_POLLS = platforms.PollIntervals(
    census_ns=20 * MS, samples_ns=200 * MS, drain_ns=40 * MS, clocks_ns=20 * MS, reads_energy=False
)
_STEP_NS, _REMEMBER_NS = 200 * MS, 5 * SECOND
_IDLE_NS = 120 * SECOND
"""After this long without a benchmark the sources end, and the next one starts them again."""
_TIMEOUTS = Timeouts(restart_ns=SECOND)

_lock = threading.RLock()
_shared: "SharedObserver | None" = None


class SharedObserver:
    """A benchmark reads the evidence in its own thread, between batches. Otherwise a thread of ours does."""

    def __init__(self) -> None:
        self.pid, self.is_open = os.getpid(), True
        self.analysis, self._observer = (
            Analysis(Totals(), _STEP_NS),
            Observer(platforms.plan(_POLLS), _TIMEOUTS),
        )
        self._has_news, self.used_ns, self._forgotten_ns = False, time.monotonic_ns(), 0
        self._observer.sinks = [self.analysis.feed, lambda _: setattr(self, "_has_news", True)]
        try:
            self._observer.begin()
        except BaseException:
            self.close()
            raise
        for device in self.analysis.devices.values():
            device.keeps_stays = True
        threading.Thread(target=self._read_while_idle, name="gpuwitness", daemon=True).start()

    def read(self, timeout_ns: int = 0) -> None:
        """All the evidence that has come in."""
        self._observer.pump(timeout_ns)
        while self._has_news:
            self._has_news = False
            self._observer.pump(0)

    def close(self) -> None:
        with _lock:
            self.is_open = False
            self._observer.__exit__()

    def forget(self) -> None:
        """Not during a benchmark."""
        if (now_ns := time.monotonic_ns()) > self._forgotten_ns + _REMEMBER_NS:
            self._forgotten_ns, analysis = now_ns, self.analysis
            analysis.totals.gpus.clear()
            analysis.forget(now_ns - _REMEMBER_NS, lambda gpu: match(gpu, analysis.process_table).groups)

    def _read_while_idle(self) -> None:
        try:
            while True:
                time.sleep(0.1)
                with _lock:
                    if not self.is_open or time.monotonic_ns() > self.used_ns + _IDLE_NS:
                        return
                    self.read()
                    self.forget()
        finally:
            self.close()


@contextmanager
def shared_observer() -> Iterator[SharedObserver]:
    """One benchmark has it at a time. A forked child starts its own."""
    global _shared
    with _lock:
        if not (_shared and _shared.is_open and _shared.pid == os.getpid()):
            _shared = SharedObserver()
        _shared.read()
        _shared.forget()
        try:
            yield _shared
        finally:
            _shared.used_ns = time.monotonic_ns()
