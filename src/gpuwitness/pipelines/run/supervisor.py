"""One supervised run, from starting the sources to the report."""

import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gpuwitness.errors import GpuwitnessError
from gpuwitness.evidence.job import Job, JobEnd, JobScope
from gpuwitness.evidence.stream import Frame
from gpuwitness.pipelines.run.background_analysis import BackgroundAnalysis
from gpuwitness.pipelines.run.containers import ContainerRun
from gpuwitness.pipelines.run.job import Descendants, JobProcess
from gpuwitness.pipelines.run.request import Request, as_text, inputs_of, owner_of
from gpuwitness.sources.faults.descriptors import FdServer
from gpuwitness.sources.kernels import injection
from gpuwitness.sources.runner.observer import Observer
from gpuwitness.units import FOREVER, MS, SECOND

if TYPE_CHECKING:
    from gpuwitness.report import Report
    from gpuwitness.report.bars import Timeline
    from gpuwitness.storage.capture.writer import CaptureWriter

KILL_AFTER_NS = 5 * SECOND
"""How long a job that has timed out gets between SIGTERM and SIGKILL."""
DESCENDANTS_GRACE_NS = 2 * SECOND
"""How long descendants that hold a GPU get to finish after the command has ended."""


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


def supervise(request: Request) -> Outcome:
    with ExitStack() as stack:
        fd_servers = [stack.enter_context(FdServer(request.faults))] if request.faults else []
        sources = [*request.sources, *(fd_server.source for fd_server in fd_servers)]
        environment = request.environment
        if request.kernels:
            job_uid = request.user.pw_uid if request.user else os.geteuid()
            source, environment = injection.plan(environment, job_uid, request.attaches)
            sources.append(source)
        observer = stack.enter_context(Observer(sources, request.timeouts))
        process = stack.enter_context(JobProcess())
        container = stack.enter_context(ContainerRun(request.command, request.user))

        stack.callback((analysis := BackgroundAnalysis(request.wants_timelines)).wait)
        writer = _open_capture(request.capture, request, stack) if request.capture else None
        prelude: list[Frame] = []
        descendants = Descendants(process.is_descendant)
        observer.sinks = [analysis.feed, descendants.feed, prelude.append]
        observer.sinks += (fd_server.feed for fd_server in fd_servers)
        observer.begin()
        if request.rules.gpus:
            analysis.check_gpus(request.rules.gpus)
        roots = (*process.wait_until_ready(), *request.roots)
        command = tuple(map(as_text, request.command))
        observer.emit(Job(time.monotonic_ns(), command, roots, request.rules), request.scope)

        with process.forwarding_signals():
            process.launch(container.command, environment, request.user)
            observer.sinks.remove(prelude.append)
            if writer:  # only now, so that a mistyped command does not cost an earlier capture
                observer.sinks.insert(0, writer.feed)
                for frame in prelude:
                    writer.feed(frame)
            status, timed_out = _follow(observer, process, container, request.timeout_ns)
            if not (timed_out or request.attaches):
                _wait_for(descendants, observer)
            observer.emit(end := JobEnd(time.monotonic_ns(), status, timed_out))
            observer.end()
            error = _close(writer.close) if writer else None
        return Outcome(analysis.report(), end, process.interruptions, error, analysis.timelines)


def _open_capture(path: Path, request: Request, stack: ExitStack) -> "CaptureWriter":
    from gpuwitness.storage.capture.writer import CaptureWriter

    writer = CaptureWriter(path, inputs=inputs_of(request.command), owner=owner_of(request.user))
    stack.callback(writer.discard)
    return writer


def _follow(
    observer: Observer, process: JobProcess, container: ContainerRun, timeout_ns: int | None
) -> tuple[int, bool]:
    """Until the command has ended. Returns its status, and whether it timed out."""
    deadline_ns = FOREVER if timeout_ns is None else time.monotonic_ns() + timeout_ns
    timed_out = ended = False
    while not ended:
        ended = observer.pump(deadline_ns - time.monotonic_ns(), also=[process.fileno()])
        if found := container.new_id():
            observer.emit(JobScope(containers=(found,)))
        if not ended and time.monotonic_ns() >= deadline_ns:
            process.signal_all(signal.SIGKILL if timed_out else signal.SIGTERM)
            process.signal_all(signal.SIGCONT)
            timed_out, deadline_ns = True, time.monotonic_ns() + KILL_AFTER_NS
    status = process.status()
    while timed_out and process.signal_all(0) and time.monotonic_ns() < deadline_ns:
        observer.pump()
    if timed_out:
        process.signal_all(signal.SIGKILL)
    return status, timed_out


def _wait_for(descendants: Descendants, observer: Observer) -> None:
    deadline_ns = time.monotonic_ns() + DESCENDANTS_GRACE_NS
    while descendants.hold_a_gpu() and time.monotonic_ns() < deadline_ns:
        observer.pump(20 * MS)


def _close(close: Callable[[], None]) -> GpuwitnessError | None:
    try:
        close()
    except GpuwitnessError as error:
        return error
    return None
