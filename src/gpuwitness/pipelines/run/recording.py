"""Where the evidence of one run goes: to the analysis, and to a capture if one is wanted."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, NamedTuple

from gpuwitness.errors import GpuwitnessError
from gpuwitness.evidence.job import Job, JobEnd
from gpuwitness.evidence.processes import ProcessKey
from gpuwitness.evidence.stream import Frame
from gpuwitness.pipelines.run.background_analysis import BackgroundAnalysis
from gpuwitness.pipelines.run.ranks import OtherRanks
from gpuwitness.pipelines.run.request import Request, inputs_of, owner_of
from gpuwitness.sources.runner.observer import Observer, Sink

if TYPE_CHECKING:
    from gpuwitness.report import Report
    from gpuwitness.report.bars import Timeline
    from gpuwitness.storage.capture.writer import CaptureWriter


class Outcome(NamedTuple):
    """How a run went."""

    report: "Report"
    end: JobEnd
    interruptions: set[int]
    """The signals that would have ended us, and went to the job."""
    error: GpuwitnessError | None
    """A failure of ours that came after the job had started, and was not allowed to disturb it."""
    timelines: Sequence["Timeline"] = ()

    @property
    def was_interrupted(self) -> bool:
        return bool(self.interruptions)


class Recording:
    """Creating it waits for the sources. Then call its methods in their order."""

    def __init__(self, request: Request, observer: Observer, sinks: Sequence[Sink], stack: ExitStack) -> None:
        self._request, self._observer = request, observer
        self._analysis = BackgroundAnalysis(request.wants_timelines)
        stack.callback(self._analysis.wait)
        self._writer = _open_capture(request, stack)
        self._error: GpuwitnessError | None = None
        self._prelude: list[Frame] = []
        self._ranks = request.launch and OtherRanks(request.launch, observer.emit)
        observer.sinks = [self._analysis.feed, self._prelude.append, *sinks]
        if self._ranks:
            observer.sinks.append(self._ranks.feed)  # last, since it adds frames
        observer.begin()
        if request.rules.gpus:
            self._analysis.check_gpus(request.rules.gpus)

    def start_job(self, command: tuple[str, ...], roots: tuple[ProcessKey, ...]) -> None:
        request = self._request
        if self._ranks:
            self._ranks.look_everywhere()
        launch, rank = request.launch or (None, None)
        job = Job(time.monotonic_ns(), command, roots, request.rules, rank, launch, not request.command)
        self._observer.emit(job, request.scope)

    def keep(self) -> None:
        """Only once the job runs, so that a mistyped command does not cost an earlier capture."""
        self._observer.sinks.remove(self._prelude.append)
        if self._writer:
            self._observer.sinks.insert(0, self._writer.feed)
            for frame in self._prelude:
                self._writer.feed(frame)

    def close(self) -> None:
        self._observer.end()
        try:
            if self._writer:
                self._writer.close()
        except GpuwitnessError as error:
            self._error = error

    def outcome(self, end: JobEnd, interruptions: set[int]) -> Outcome:
        return Outcome(self._analysis.report(), end, interruptions, self._error, self._analysis.timelines)


def _open_capture(request: Request, stack: ExitStack) -> "CaptureWriter | None":
    if not request.capture:
        return None
    from gpuwitness.storage.capture.writer import CaptureWriter

    writer = CaptureWriter(request.capture, inputs=inputs_of(request.command), owner=owner_of(request.user))
    stack.callback(writer.discard)
    return writer
