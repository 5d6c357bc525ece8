"""Stands between the thread that observes and those that answer. Neither waits for the other's I/O."""

import threading
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from prometheus_client import Metric, generate_latest

from gpuwitness.analysis.measure.coverage import CoverageLog
from gpuwitness.evidence.stream import Frame
from gpuwitness.report.snapshot import Snapshot
from gpuwitness.storage.history.writer import HistoryWriter
from gpuwitness.units import SECOND, format_duration
from gpuwitness.views.prometheus import metrics
from gpuwitness.views.prometheus.counters import AllCounters, Detail

STALE_NS = 5 * SECOND
"""An interval takes one second, and may wait three more for its samples."""
_REMEMBER_SCRAPERS_NS = 600 * SECOND


class _Page(NamedTuple):
    """Metrics that are ready, in the form of a collector."""

    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


class Exporter:
    """Takes snapshots, and answers scrapes and health checks."""

    def __init__(
        self,
        detail: Detail,
        history: HistoryWriter | None = None,
        is_replay: bool = False,
        now_ns: Callable[[], int] = time.monotonic_ns,
    ) -> None:
        self._counters, self._history = AllCounters(detail), history
        self._is_replay, self._now_ns = is_replay, now_ns
        self._lock = threading.Lock()
        self._updated_ns = 0
        self._scrapers: dict[str, tuple[int, int]] = {}
        """The last interval that each has seen, and when."""

    def feed(self, frame: Frame) -> None:
        with self._lock:
            self._counters.note_failures(frame)
        if self._history:
            self._history.feed(frame)

    def add(self, snapshot: Snapshot, coverage_log: CoverageLog) -> None:
        with self._lock:
            self._counters.add(snapshot, coverage_log)
            self._updated_ns = self._now_ns()

    def scrape(self, scraper: str | None = None) -> bytes:
        """A `scraper` first gets a new counter as zero, since `increase()` ignores a series' first value."""
        with self._lock:
            is_fresh = self._is_fresh()
            families = list(metrics.of_observer(self._counters, is_fresh, self._is_replay))
            if is_fresh:
                families += metrics.of_use(self._counters, self._last_seen_by(scraper))
        if self._history:
            is_up = self._history.error is None
            about = "Whether the history is being written."
            families.append(metrics.family("history_up", about, [({}, is_up)]))
        return generate_latest(_Page([family for family in families if family.samples]))  # type: ignore[arg-type,unused-ignore]

    def complaints(self) -> list[str]:
        """Why we are not healthy. Evidence that this machine never had is no reason, if there is other."""
        with self._lock:
            if (snapshot := self._counters.latest) is None:
                return ["The sources are starting."]
            if not self._is_fresh():
                return [f"The last figures are {format_duration(self._now_ns() - self._updated_ns)} old."]
            failed = [reason.message for reason in snapshot.reasons if reason.code == "source_failed"]
            whole = (gpu for gpu in snapshot.gpus if gpu.uuid not in self._counters.with_mig)
            return failed + [f"Nothing covers {gpu.uuid}." for gpu in whole if gpu.evidence == "none"]

    def _is_fresh(self) -> bool:
        """A replay goes at any pace, and its last figures stay."""
        is_recent = self._is_replay or self._now_ns() - self._updated_ns < STALE_NS
        return self._counters.intervals > 0 and is_recent

    def _last_seen_by(self, scraper: str | None) -> int:
        """One that we do not know may have our counters from before, and would take a zero for a reset."""
        interval, now_ns = self._counters.intervals, self._now_ns()
        if scraper is None:
            return interval
        oldest_ns = now_ns - _REMEMBER_SCRAPERS_NS
        known = {name: last for name, last in self._scrapers.items() if last[1] >= oldest_ns}
        self._scrapers = known | {scraper: (interval, now_ns)}
        return known[scraper][0] if scraper in known else interval
