"""Whether the stream is whole: which sources covered what, and where frames are missing."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from gpuwitness.evidence.coverage import Coverage, Gap, Kind, SourceFailed, Unavailable
from gpuwitness.evidence.stream import OBSERVER, Frame
from gpuwitness.intervals import Interval, holes
from gpuwitness.units import FOREVER, SECOND

_LONGEST_WAIT_NS = 30 * SECOND
_LONGEST_WAIT_FRAMES = 10_000
"""A source that lags this far behind the others, by both measures, no longer holds up the analysis. Time
alone is no measure: an observer that was stopped stamps a frame of its own before it has read its backlog."""


@dataclass
class _Source:
    """How far one source's frames have come."""

    t_ns: int
    previous_ns: int = 0
    """The time of the frame before the last."""
    sequence: int = -1
    heard_at_frame: int = 0
    ended: bool = False
    failure: Gap | None = None
    covers: bool = False

    @property
    def is_live(self) -> bool:
        return not (self.ended or self.failure)


@dataclass
class CoverageInterval:
    """One source's coverage of one GPU."""

    coverage: Coverage
    start_ns: int
    source: _Source
    withdrawn_ns: int | None = None

    @property
    def end_ns(self) -> int:
        return self.source.t_ns if self.withdrawn_ns is None else self.withdrawn_ns

    @property
    def broke_off(self) -> bool:
        return self.withdrawn_ns is not None or self.source.failure is not None


class CoverageLog:
    """Which source covered which GPU when, and every gap."""

    def __init__(self) -> None:
        self.gaps: list[Gap] = []
        self.refusals: dict[tuple[str | None, Kind], Unavailable] = {}
        self.start_ns: int | None = None
        self.end_ns = 0
        self._frames = 0
        self._sources: dict[str, _Source] = {}
        self._intervals: dict[tuple[str, Kind], list[CoverageInterval]] = defaultdict(list)

    def accept(self, frame: Frame) -> bool:
        """False for a frame that we have had before."""
        if self.start_ns is None:
            self.start_ns = frame.t_ns
        source = self._sources.setdefault(frame.source, _Source(self.start_ns))
        if source.failure and frame.sequence == 0:  # the observer has started it again
            self.gaps.append(replace(source.failure, end_ns=frame.t_ns))
            source = self._sources[frame.source] = _Source(frame.t_ns)
        if frame.sequence <= source.sequence:
            return False
        joined_late = frame.checkpoint and source.sequence < 0
        if frame.sequence != source.sequence + 1 and not joined_late:
            self.gaps.append(Gap(None, "evidence_missing", source.t_ns, frame.t_ns, frame.source))
        source.previous_ns = source.t_ns
        source.sequence, source.t_ns, source.ended = frame.sequence, frame.t_ns, frame.last
        self._frames = source.heard_at_frame = self._frames + 1
        self.end_ns = max(self.end_ns, frame.t_ns)
        return True

    def add(self, record: Coverage | Unavailable | SourceFailed, frame: Frame) -> None:
        source = self._sources[frame.source]
        match record:
            case Coverage():
                source.covers = True
                self._intervals[record.gpu, record.kind].append(CoverageInterval(record, frame.t_ns, source))
            case Unavailable():
                self.refusals[record.gpu, record.kind] = record
                # This frame could not vouch for the time since the one before, or since the last reading.
                vouched_ns = min(source.previous_ns, frame.t_ns - SECOND // 4)
                for (gpu, kind), intervals in self._intervals.items():
                    for interval in intervals if kind == record.kind and record.gpu in (gpu, None) else ():
                        if interval.source is source and interval.withdrawn_ns is None:
                            interval.withdrawn_ns = max(interval.start_ns, vouched_ns)
            case SourceFailed():
                failed = self._sources.setdefault(record.source, _Source(self.start_ns or 0))
                detail = f"The {record.source} source {record.cause}"
                failed.failure = Gap(None, "source_failed", failed.t_ns, FOREVER, detail)

    def failures(self) -> list[Gap]:
        """Sources that are down now."""
        return [source.failure for source in self._sources.values() if source.failure]

    @property
    def watermark_ns(self) -> int:
        """Every live source has delivered what happened up to here."""
        live = (self._awaited_ns(s) for s in self._sources.values() if s.covers and s.is_live)
        return min(live, default=self.end_ns)

    def _awaited_ns(self, source: _Source) -> int:
        is_overdue = self._frames - source.heard_at_frame > _LONGEST_WAIT_FRAMES
        return max(source.t_ns, self.end_ns - _LONGEST_WAIT_NS) if is_overdue else source.t_ns

    @property
    def is_cut_off(self) -> bool:
        return OBSERVER not in self._sources or not self._sources[OBSERVER].ended

    def unfinished(self) -> list[Gap]:
        """Sources that stopped without a word, from themselves or from the observer."""
        return [
            Gap(None, "evidence_missing", source.t_ns, FOREVER, name)
            for name, source in self._sources.items()
            if name != OBSERVER and source.is_live
        ]

    def intervals(self, gpu: str, kind: Kind) -> list[CoverageInterval]:
        return self._intervals.get((gpu, kind), [])

    def covers(self, gpu: str, kind: Kind, start_ns: int, end_ns: int) -> bool:
        return any(w.start_ns <= start_ns and w.end_ns >= end_ns for w in self.intervals(gpu, kind))

    def touches(self, gpu: str, kind: Kind, start_ns: int, end_ns: int) -> bool:
        return any(w.start_ns <= end_ns and w.end_ns >= start_ns for w in self.intervals(gpu, kind))

    def untraced(self, gpu: str, period: Interval) -> Iterator[Interval]:
        return holes(((each.start_ns, each.end_ns) for each in self.intervals(gpu, "trace")), period)

    def refusal(self, gpu: str, kind: Kind) -> Unavailable | None:
        return self.refusals.get((gpu, kind)) or self.refusals.get((None, kind))

    def forget(self, before_ns: int) -> None:
        self.gaps = [gap for gap in self.gaps if gap.end_ns >= before_ns]
        for intervals in self._intervals.values():
            intervals[:-1] = [interval for interval in intervals[:-1] if interval.end_ns >= before_ns]
