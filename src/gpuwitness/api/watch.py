"""`gpuwitness.watch`: a verdict on a block of code in this process."""

import os
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path

from gpuwitness.analysis.gpu_selection import select_gpus
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.summary.build import build_report
from gpuwitness.analysis.timing import SAMPLE_REACH_NS
from gpuwitness.api.arguments import PathLike, capture_path, checked
from gpuwitness.errors import GpuwitnessError
from gpuwitness.evidence.job import Job, JobEnd, Rules
from gpuwitness.evidence.stream import Frame
from gpuwitness.pipelines.run.request import as_text
from gpuwitness.report import Report, Verdict
from gpuwitness.report.arguments import without_others_arguments
from gpuwitness.sources import platforms
from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.runner.observer import Observer
from gpuwitness.storage.capture.writer import CaptureWriter


def watch(*, rules: Rules | None = None, output: PathLike | None = None, arguments: bool = False) -> "Watch":
    """Judges the block of a `with` statement. The job is this process and its descendants.

    The block must wait for its own GPU work before it ends. `output` keeps the capture.
    `arguments` keeps those of other people's processes in the report.
    """
    return Watch(checked(rules or Rules()), capture_path(output), arguments)


class Watch:
    """Has the `report` and the `verdict` once its block has ended. Nothing is loaded into CUDA."""

    def __init__(self, rules: Rules, output: Path | None, arguments: bool = False) -> None:
        self._rules, self._output, self._arguments = rules, output, arguments
        self._report: Report | None = None

    @property
    def report(self) -> Report:
        if self._report is None:
            raise GpuwitnessError("there is no report until the `with` block has ended")
        return self._report

    @property
    def verdict(self) -> Verdict:
        return self.report.verdict or "unqualified"

    def __enter__(self) -> "Watch":
        self._report, self._pid = None, os.getpid()
        with ExitStack() as stack:
            self._writer = CaptureWriter(self._output) if self._output else None
            if self._writer:
                stack.callback(self._writer.discard)
            self._observer = stack.enter_context(Observer(platforms.plan(platforms.PollIntervals())))
            self._analysis = Analysis()
            self._begin()
            self._pumped = Future[None]()
            self._end: JobEnd | None = None
            threading.Thread(target=self._pump, name="gpuwitness", daemon=True).start()
            self._resources = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        if os.getpid() != self._pid:  # a fork of the block has no thread, and the sources are not its own
            return
        self._end = JobEnd(time.monotonic_ns())
        with self._resources:
            self._pumped.result()
            self._observer.emit(self._end)
            # A context that was here first shows only in the load sample that closes after its work.
            self._wait_for_samples(self._end.t_ns)
            self._observer.end()
            self._analysis.finish()
            report = build_report(self._analysis)
            self._report = report if self._arguments else without_others_arguments(report)
            if self._writer:
                self._writer.close()

    def _begin(self) -> None:
        observer, analysis, prelude = self._observer, self._analysis, list[Frame]()
        observer.sinks = [analysis.feed, prelude.append]
        entered_ns = time.monotonic_ns()
        observer.begin()
        if analysis.devices:  # otherwise the report says that there is no GPU
            select_gpus(analysis.devices.values(), self._rules.gpus)
        observer.sinks = [analysis.feed]
        if self._writer:
            observer.sinks.append(self._writer.feed)
            for frame in prelude:
                self._writer.feed(frame)
        self._wait_for_samples(entered_ns)  # or earlier work would pass for the block's
        roots = (key,) if (key := Procfs().key(self._pid)) else ()
        observer.emit(Job(time.monotonic_ns(), tuple(map(as_text, sys.orig_argv)), roots, self._rules))

    def _wait_for_samples(self, work_ns: int) -> None:
        """Until the last one that can hold the work of that moment."""
        while (left_ns := work_ns + SAMPLE_REACH_NS - time.monotonic_ns()) > 0:
            self._observer.pump(left_ns)

    def _pump(self) -> None:
        try:
            while self._end is None:
                self._observer.pump()
            self._pumped.set_result(None)
        except Exception as error:  # it must not disturb the block, and is raised after it
            self._pumped.set_exception(error)
