"""`gpuwitness.watch`: a verdict on a block of code in this process."""

import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from gpuwitness.analysis.gpu_selection import select_gpus
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.summary.build import build_report
from gpuwitness.api.arguments import PathLike, capture_path, given_or_kept
from gpuwitness.api.printable import for_caller
from gpuwitness.api.regions import RegionQueue
from gpuwitness.api.settling import Settling
from gpuwitness.errors import GpuwitnessError
from gpuwitness.evidence.job import Job, JobEnd, Rules
from gpuwitness.evidence.stream import OBSERVER, Frame
from gpuwitness.pipelines.run.request import as_text
from gpuwitness.report import Region, Report, Verdict
from gpuwitness.sources import platforms
from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.runner.observer import Observer
from gpuwitness.storage.capture.writer import CaptureWriter
from gpuwitness.units import MS

_POLLS = platforms.PollIntervals(samples_ns=200 * MS, awaits_counters=False)
"""As often as the driver has a new sample. `Settling` says how long to wait for the counters."""


def watch(*, rules: Rules | None = None, output: PathLike | None = None, arguments: bool = False) -> "Watch":
    """Judges the block of a `with` statement. The job is this process and its descendants.

    The block must wait for its own GPU work before it ends. `output` keeps the capture.
    `arguments` keeps those of other people's processes in the report. `rules` replace those of a file.
    """
    return Watch(given_or_kept(rules), capture_path(output), arguments)


class Watch:
    """Has the `report`, `verdict` and `regions` once its block has ended. Nothing is loaded into CUDA."""

    def __init__(self, rules: Rules, output: Path | None, arguments: bool = False) -> None:
        self._rules, self._output, self._arguments = rules, output, arguments
        self._report: Report | None = None
        self._queue: RegionQueue | None = None

    @property
    def report(self) -> Report:
        if self._report is None:
            raise GpuwitnessError("there is no report until the `with` block has ended")
        return self._report

    @property
    def verdict(self) -> Verdict:
        return self.report.verdict or "unqualified"

    @property
    def regions(self) -> list[Region]:
        return self.report.regions

    def region(self, name: str) -> AbstractContextManager[None]:
        """A part of the block that gets a verdict of its own. Regions may nest, and be in any thread."""
        if (queue := self._queue) is None:
            raise GpuwitnessError("a region must be inside the `with` block of its watch")
        return queue.open(name)

    def __enter__(self) -> "Watch":
        self._report, self._pid = None, os.getpid()
        with ExitStack() as stack:
            self._writer = CaptureWriter(self._output) if self._output else None
            if self._writer:
                stack.callback(self._writer.discard)
            self._observer = stack.enter_context(Observer(platforms.plan(_POLLS)))
            self._analysis = Analysis()
            self._begin()
            self._pumped = Future[None]()
            self._end: JobEnd | None = None
            self._woken, self._wake = os.pipe()
            stack.callback(os.close, self._woken)
            stack.callback(os.close, self._wake)
            threading.Thread(target=self._pump, name="gpuwitness", daemon=True).start()
            self._resources = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        if os.getpid() != self._pid:  # a fork of the block has no thread, and the sources are not its own
            return
        self._end = JobEnd(time.monotonic_ns())
        with self._resources:
            os.write(self._wake, b"!")
            try:
                self._pumped.result()
                self._emit_regions()
            finally:
                self._queue = None
            self._observer.emit(self._end)
            self._wait(self._settling.end_ns, self._end.t_ns)
            self._observer.end()
            self._analysis.finish()
            self._settling.keep_host_pid()
            self._report = for_caller(build_report(self._analysis), self._arguments)
            if self._writer:
                self._writer.close()

    def _begin(self) -> None:
        observer, analysis, prelude = self._observer, self._analysis, list[Frame]()
        observer.sinks = [analysis.feed, prelude.append]
        entered_ns = time.monotonic_ns()
        observer.begin()
        if analysis.devices:  # otherwise the report says that there is no GPU
            select_gpus(analysis.devices.values(), self._rules.gpus)
        observer.sinks = [self._before_frame, analysis.feed]
        if self._writer:
            observer.sinks.append(self._writer.feed)
            for frame in prelude:
                self._writer.feed(frame)
        key = Procfs().key(self._pid)
        self._settling = settling = Settling(analysis, key)
        observer.emit(*settling.earlier_checks())
        if settling.check_traces():
            entered_ns = time.monotonic_ns()
        self._wait(settling.start_ns, entered_ns)
        settling.keep_checks()
        job = time.monotonic_ns(), tuple(map(as_text, sys.orig_argv)), (key,) if key else (), self._rules
        observer.emit(Job(*job, attached=True, is_block=True, host_pid=settling.host_pid))
        self._queue = RegionQueue()

    def _before_frame(self, frame: Frame) -> None:
        """The analysis must hear of regions before it gets any evidence of their time."""
        if frame.source != OBSERVER:
            self._emit_regions()

    def _emit_regions(self) -> None:
        for record in self._queue.take() if self._queue else ():
            self._observer.emit(record)

    def _wait(self, until_ns: Callable[[int], int], t_ns: int) -> None:
        """The evidence that comes in meanwhile may move the end of the wait."""
        while (left_ns := until_ns(t_ns) - time.monotonic_ns()) > 0:
            self._observer.pump(left_ns)

    def _pump(self) -> None:
        try:
            while self._end is None:
                self._observer.pump(also=[self._woken])
            self._pumped.set_result(None)
        except Exception as error:  # it must not disturb the block, and is raised after it
            self._pumped.set_exception(error)
