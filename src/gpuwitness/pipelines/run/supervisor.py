"""One supervised run, from starting the sources to the report."""

import os
import signal
import time
from contextlib import ExitStack

from gpuwitness.evidence.job import JobEnd
from gpuwitness.pipelines.run.containers import ContainerRun
from gpuwitness.pipelines.run.job import Descendants, JobProcess
from gpuwitness.pipelines.run.recording import Outcome, Recording
from gpuwitness.pipelines.run.request import Request, as_text
from gpuwitness.sources.faults.descriptors import FdServer
from gpuwitness.sources.kernels import injection
from gpuwitness.sources.runner.observer import Observer
from gpuwitness.units import FOREVER, MS, SECOND

KILL_AFTER_NS = 5 * SECOND
"""How long a job that has timed out gets between SIGTERM and SIGKILL."""
DESCENDANTS_GRACE_NS = 2 * SECOND
"""How long descendants that hold a GPU get to finish after the command has ended."""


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
        process = stack.enter_context(JobProcess(request.launch.arguments if request.launch else ()))
        container = ContainerRun(request, stack)

        descendants = Descendants(process.is_descendant)
        sinks = [descendants.feed, *(fd_server.feed for fd_server in fd_servers)]
        recording = Recording(request, observer, sinks, stack)
        roots = (*process.wait_until_ready(), *request.roots)
        recording.start_job(tuple(map(as_text, request.command)), roots)

        with process.forwarding_signals():
            process.launch(container.command, environment, request.user)
            recording.keep()
            status, timed_out = _follow(observer, process, container, request.timeout_ns)
            if not (timed_out or request.attaches):
                _wait_for(descendants, observer)
            observer.emit(end := JobEnd(time.monotonic_ns(), status, timed_out))
            recording.close()
        return recording.outcome(end, process.interruptions)


def _follow(
    observer: Observer, process: JobProcess, container: ContainerRun, timeout_ns: int | None
) -> tuple[int, bool]:
    """Until the command has ended. Returns its status, and whether it timed out."""
    deadline_ns = FOREVER if timeout_ns is None else time.monotonic_ns() + timeout_ns
    timed_out = ended = False
    while not ended:
        ended = observer.pump(deadline_ns - time.monotonic_ns(), also=[process.fileno()])
        for scope in container.conclude() if ended else container.look():
            observer.emit(scope)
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
