"""A run without a command: the job is processes, containers or cgroups that are there already."""

import time
from collections.abc import Sequence
from contextlib import ExitStack

from gpuwitness.analysis.timing import SAMPLE_REACH_NS
from gpuwitness.evidence.job import JobEnd
from gpuwitness.pipelines.run.recording import Outcome, Recording
from gpuwitness.pipelines.run.request import Request, is_running
from gpuwitness.sources.faults.descriptors import FdServer
from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.runner.observer import Observer
from gpuwitness.units import FOREVER, MS

_LOOK_NS = 50 * MS


def attach(request: Request, duration_ns: int | None, signals: Sequence[int]) -> Outcome:
    """Until the duration is over or `signals` has one. A job of pids alone also ends with the last."""
    command = _describe(request)
    has_an_end = not (request.scope.containers or request.scope.cgroups)
    with ExitStack() as stack:
        fd_servers = [stack.enter_context(FdServer(request.faults))] if request.faults else []
        sources = [*request.sources, *(fd_server.source for fd_server in fd_servers)]
        observer = stack.enter_context(Observer(sources, request.timeouts))
        recording = Recording(request, observer, [fd_server.feed for fd_server in fd_servers], stack)
        recording.start_job(command, request.roots)
        recording.keep()
        deadline_ns = time.monotonic_ns() + (duration_ns or FOREVER)
        while (left_ns := deadline_ns - time.monotonic_ns()) > 0 and not signals:
            if has_an_end and not any(map(is_running, request.roots)):
                break
            observer.pump(min(left_ns, _LOOK_NS))
        observer.emit(end := JobEnd(time.monotonic_ns()))
        # A context that was here first shows only in the load sample that closes after its work.
        while (left_ns := end.t_ns + SAMPLE_REACH_NS - time.monotonic_ns()) > 0:
            observer.pump(left_ns)
        recording.close()
        return recording.outcome(end, set(signals))


def _describe(request: Request) -> tuple[str, ...]:
    """What the report has in the command's place: that of the first process, or else what was named."""
    for pid, _ in request.roots:
        process = Procfs().describe(pid)
        return (process and process.command) or ("pid", str(pid))
    if request.scope.containers:
        return "container", *(each[:12] for each in request.scope.containers)
    return "cgroup", *request.scope.cgroups
