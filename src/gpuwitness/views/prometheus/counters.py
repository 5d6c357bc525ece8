"""Everything that a scrape can ask for, added up from one snapshot after another."""

from collections import Counter, OrderedDict
from dataclasses import dataclass, field
from typing import NamedTuple, get_args

from gpuwitness.analysis.measure.coverage import CoverageLog
from gpuwitness.evidence.clock_speeds import ThrottleReason
from gpuwitness.evidence.coverage import GapCode, Kind, SourceFailed
from gpuwitness.evidence.machine import Gpu
from gpuwitness.evidence.stream import OBSERVER, Frame
from gpuwitness.report import Evidence, ProcessReport
from gpuwitness.report.accounts import UNKNOWN, account_of
from gpuwitness.report.figures import Figures
from gpuwitness.report.snapshot import GpuLoad, Snapshot
from gpuwitness.units import SECOND
from gpuwitness.views.terminal import printable

Labels = tuple[tuple[str, str], ...]

OVERFLOW = "(overflow)"


@dataclass(slots=True)
class Series:
    """A figure is None for as long as no interval has known it."""

    opened: int
    """The number of the interval."""
    seen_ns: int = 0
    busy_ns: int | None = None
    busy_low_ns: int | None = None
    busy_high_ns: int | None = None
    held_ns: int | None = None
    energy_joules: float | None = None
    memory_bytes: int | None = None
    """In the latest interval alone."""
    is_measured: bool | None = None
    """Whether the latest interval had bounds for any of its processes. None if it had no process."""
    lacks_estimate: bool = False
    """In the latest interval, one of its processes had bounds and nothing more."""


class SeriesTable:
    """When they are full, newcomers share one series for each GPU, so that no time is lost."""

    def __init__(self, most: int, expire_ns: int) -> None:
        self.open: OrderedDict[tuple[str, Labels], Series] = OrderedDict()
        """By GPU and labels, with the one that has been away longest first."""
        self.overflows = 0
        self._most, self._expire_ns = most, expire_ns
        self._interval = self._now_ns = 0

    def begin(self, interval: int, now_ns: int) -> None:
        self._interval, self._now_ns = interval, now_ns
        while self.open and next(iter(self.open.values())).seen_ns < now_ns - self._expire_ns:
            self.open.popitem(last=False)
        for series in self.open.values():
            series.memory_bytes, series.is_measured, series.lacks_estimate = None, None, False

    def add(self, gpu: str, labels: Labels, row: ProcessReport) -> None:
        key = gpu, tuple((name, _as_text(value)) for name, value in labels)
        if key not in self.open and len(self.open) >= self._most:
            key = gpu, (("user", OVERFLOW),)
            self.overflows += 1
        series = self.open.setdefault(key, Series(self._interval))
        self.open.move_to_end(key)
        series.seen_ns = self._now_ns
        series.is_measured = series.is_measured or row.busy_high_ns is not None
        series.lacks_estimate |= row.busy_ns is None and row.busy_high_ns is not None
        for name in (*Figures._fields, "energy_joules", "memory_bytes"):
            if (figure := getattr(row, name)) is not None:
                setattr(series, name, (getattr(series, name) or 0) + figure)


def _as_text(value: str) -> str:
    """The page is also read in terminals, and its format escapes no control character but the line break."""
    return value if value.isprintable() else "\n".join(map(printable, value.split("\n")))


class Detail(NamedTuple):
    """Which labels the metrics have, and how many series there may be."""

    per_process: bool = False
    commands: bool = False
    most: int = 1000
    """Workloads, and as many processes."""
    expire_ns: int = 900 * SECOND


@dataclass
class GpuCounters:
    """One GPU's counters."""

    latest: GpuLoad
    covered: frozenset[Kind] = frozenset()
    """The kinds of evidence that are coming in now."""
    busy_ns: int = 0
    switching_ns: int = 0
    lost_records: int = 0
    throttled_ns: int = 0
    throttled_by: dict[str, int] = field(default_factory=lambda: dict.fromkeys(get_args(ThrottleReason), 0))
    energy_joules: float = 0
    idle_energy_joules: float = 0
    unallocated_energy_joules: float = 0
    xid_errors: int = 0
    last_xid: int | None = None
    evidence_ns: dict[str, int] = field(default_factory=lambda: dict.fromkeys(get_args(Evidence), 0))
    gaps_ns: dict[str, int] = field(default_factory=lambda: dict.fromkeys(get_args(GapCode), 0))

    def add(self, gpu: GpuLoad) -> None:
        self.latest = gpu
        self.busy_ns += gpu.busy_ns or 0
        self.switching_ns += gpu.switching_ns or 0
        self.lost_records += gpu.lost_records or 0
        self.throttled_ns += gpu.throttled_ns or 0
        self.energy_joules += gpu.energy_joules or 0
        self.idle_energy_joules += gpu.idle_energy_joules or 0
        self.unallocated_energy_joules += gpu.unallocated_energy_joules or 0
        for reason, ns in (gpu.throttled_by or {}).items():
            self.throttled_by[reason] += ns
        for error in gpu.xid_errors or ():
            self.xid_errors, self.last_xid = self.xid_errors + error.count, error.xid
        self.evidence_ns[gpu.evidence] += gpu.end_ns - gpu.start_ns
        counted_ns: dict[str, int] = {}  # gaps may overlap
        for gap in sorted(gpu.gaps, key=lambda gap: gap.start_ns):
            start_ns = max(gap.start_ns, counted_ns.get(gap.code, gpu.start_ns))
            counted_ns[gap.code] = max(start_ns, min(gap.end_ns, gpu.end_ns))
            self.gaps_ns[gap.code] = self.gaps_ns.get(gap.code, 0) + counted_ns[gap.code] - start_ns


class AllCounters:
    """The counters of all GPUs, workloads and processes."""

    def __init__(self, detail: Detail) -> None:
        self.detail = detail
        self.workloads = SeriesTable(detail.most, detail.expire_ns)
        self.processes = SeriesTable(detail.most, detail.expire_ns)
        self.gpus: dict[str, GpuCounters] = {}
        self.failures: Counter[str] = Counter()
        self.with_mig: set[str] = set()
        self.latest: Snapshot | None = None
        self.intervals = 0

    def note_failures(self, frame: Frame) -> None:
        if frame.source != OBSERVER:
            self.failures.setdefault(frame.source, 0)
            self.with_mig.update(each.uuid for each in frame.records if isinstance(each, Gpu) and each.mig)
        else:
            self.failures.update(each.source for each in frame.records if isinstance(each, SourceFailed))

    def add(self, snapshot: Snapshot, coverage_log: CoverageLog) -> None:
        self.latest, self.intervals = snapshot, self.intervals + 1
        for table in (self.workloads, self.processes):
            table.begin(self.intervals, coverage_log.end_ns)
        for gpu in snapshot.gpus:
            if gpu.uuid not in self.gpus:
                self.gpus[gpu.uuid] = GpuCounters(gpu)
            self.gpus[gpu.uuid].add(gpu)
            self.gpus[gpu.uuid].covered = _covered(coverage_log, gpu.uuid)
            self._add_processes(gpu)

    def _add_processes(self, gpu: GpuLoad) -> None:
        for row in gpu.processes:
            labels: Labels = tuple(pair for pair in account_of(row)._asdict().items() if pair[1])
            if self.detail.commands:
                labels += (("command", row.name or UNKNOWN),)
            self.workloads.add(gpu.uuid, labels, row)
            if self.detail.per_process:
                self.processes.add(gpu.uuid, (*labels, ("pid", str(row.pid or UNKNOWN))), row)


def _covered(coverage_log: CoverageLog, gpu: str) -> frozenset[Kind]:
    intervals = (interval for kind in get_args(Kind) for interval in coverage_log.intervals(gpu, kind))
    return frozenset(interval.coverage.kind for interval in intervals if not interval.broke_off)
