"""Attaches PyTorch traces to the capture of the same run, as if its observer had recorded their kernels."""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from gpuwitness.analysis.identity.resolver import Resolver
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.evidence.activity import (
    UNKNOWN_LAUNCH,
    Activities,
    ActivityHorizon,
    ActivityPause,
    ActivityRecord,
    RangeMarks,
)
from gpuwitness.evidence.machine import Gpu
from gpuwitness.evidence.processes import Process
from gpuwitness.evidence.stream import OBSERVER, AnyRecord, Frame, Framer
from gpuwitness.intervals import Ints
from gpuwitness.pipelines.read.parts import Readable
from gpuwitness.report import Reason
from gpuwitness.storage.profile import Imported
from gpuwitness.units import FOREVER

_APART = (
    "The trace that you gave for it is reported apart. One is laid into a capture only if its dates lie "
    "inside that one alone, and its process used a single GPU."
)
_RANGE_BITS = 40
"""Each trace counts its ranges from 0, so each gets a span of ids to itself, below those of --kernels."""


@dataclass(frozen=True)
class Placed:
    """A trace, and where it belongs in a capture. Times are the capture's."""

    trace: Imported
    pid: int
    gpu: str
    start_ns: int
    end_ns: int

    def clashes(self, other: "Placed") -> bool:
        return self.pid == other.pid and self.start_ns < other.end_ns and other.start_ns < self.end_ns


def attach(trace: Imported, captures: Mapping[Path, Analysis], attached: dict[Path, list[Placed]]) -> bool:
    """Adds it to the traces of its capture, unless there is any doubt which that is."""
    fits = [(path, placed) for path, capture in captures.items() if (placed := _place(trace, capture))]
    if len(fits) != 1:
        return False
    path, placed = fits[0]
    if any(map(placed.clashes, attached.get(path, ()))):
        return False
    attached.setdefault(path, []).append(placed)
    return True


def explain_apart(notes: Iterable[Reason], traces: Iterable[Imported]) -> list[Reason]:
    """Whoever has given a process's trace needs to hear why it was not attached, and no advice to give it."""
    pids = [pid for trace in traces if trace.recording.origin.format == "kineto" for pid in _pids(trace)]

    def is_answered(note: Reason) -> bool:
        return note.code == "kernels_unavailable" and any(f"of pid {pid} " in note.message for pid in pids)

    return [replace(note, remedy=_APART) if is_answered(note) else note for note in notes]


def _pids(trace: Imported) -> list[int]:
    return [record.pid for record in trace.recording.preamble if isinstance(record, Process)]


def _place(trace: Imported, capture: Analysis) -> Placed | None:
    """By date and pid. A trace has only CUDA's number for a GPU, so there must be just one."""
    recording, coverage_log, pids = trace.recording, capture.coverage_log, _pids(trace)
    devices = sum(isinstance(record, Gpu) for record in recording.preamble)
    if recording.origin.format != "kineto" or len(pids) != 1 or devices != 1:
        return None
    start_ns, end_ns = (t_ns - capture.wall_clock.unix_ns(0) for t_ns in trace.unix_span_ns)
    if not (coverage_log.start_ns or 0) < start_ns <= end_ns < coverage_log.end_ns:
        return None
    resolvers = [Resolver(capture, device) for device in capture.devices.values()]
    gpus = [resolver.uuid for resolver in resolvers if _ran(resolver, pids[0], start_ns, end_ns)]
    return Placed(trace, pids[0], gpus[0], start_ns, end_ns) if len(gpus) == 1 else None


def _ran(resolver: Resolver, pid: int, start_ns: int, end_ns: int) -> bool:
    owners = (each for each in resolver.owners if (process := resolver.process(each)) and process.pid == pid)
    occupancies = resolver.device.traced, resolver.device.sampled
    spans = (occupancy.whole(owner) for owner in owners for occupancy in occupancies)
    return any(span and span.start_ns <= end_ns and span.end_ns >= start_ns for span in spans)


class ProfiledCapture:
    """A capture with the traces that belong to it. It is read like the capture, once."""

    def __init__(self, capture: Readable, traces: Sequence[Placed]) -> None:
        self.path, self.span_ns = capture.path, capture.span_ns
        self.outline, self._traces = capture, traces

    def frames(self, from_ns: int | None = None, to_ns: int = FOREVER) -> Iterator[Frame]:
        frames = self.outline.frames()
        yield (first := next(frames))
        yield Framer("profiles").frame(first.t_ns, _pauses(self._traces), last=True)
        traces = (_moved(each, n, first.t_ns) for n, each in enumerate(self._traces))
        yield from heapq.merge(frames, *traces, key=lambda frame: frame.t_ns)


def _pauses(traces: Sequence[Placed]) -> Iterator[ActivityPause]:
    for pid in {trace.pid for trace in traces}:
        spans = sorted((trace.start_ns, trace.end_ns) for trace in traces if trace.pid == pid)
        for (_, start_ns), (end_ns, _) in pairwise([(-FOREVER, -FOREVER), *spans, (FOREVER, FOREVER)]):
            yield ActivityPause(pid, start_ns, end_ns)


def _moved(placed: Placed, number: int, first_ns: int) -> Iterator[Frame]:
    framer, shift_ns = Framer(f"profile {number}"), placed.start_ns - placed.trace.span_ns()[0]

    def move(record: AnyRecord) -> AnyRecord:
        if isinstance(record, RangeMarks):
            range_ids = _plus(record.range_ids, -(number + 1) << _RANGE_BITS)
            return replace(record, times_ns=_plus(record.times_ns, shift_ns), range_ids=range_ids)
        if isinstance(record, Activities):
            is_known = np.frombuffer(record.launches_ns, np.int64) != UNKNOWN_LAUNCH
            starts, launches = (
                _plus(record.starts_ns, shift_ns),
                _plus(record.launches_ns, shift_ns * is_known),
            )
            return replace(record, gpu=placed.gpu, starts_ns=starts, launches_ns=launches)
        return record

    yield framer.frame(first_ns, [ActivityHorizon(placed.start_ns)])
    for frame in placed.trace.frames():
        if frame.source != OBSERVER:
            records = (move(record) for record in frame.records if isinstance(record, ActivityRecord))
            yield framer.frame(frame.t_ns + shift_ns, records, frame.last)


def _plus(column: bytes, amount: int | Ints) -> bytes:
    return (np.frombuffer(column, np.int64) + amount).tobytes()
