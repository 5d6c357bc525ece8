"""Runs test loads on one GPU: a job, which is observed like any other, and a neighbour."""

import dataclasses
import os
import select
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.summary.build import build_report
from gpuwitness.doctor.selftest.load import Plan, Truth, command, environment_for
from gpuwitness.errors import GpuwitnessError
from gpuwitness.evidence.job import Rules
from gpuwitness.pipelines.run.request import Request
from gpuwitness.pipelines.run.supervisor import supervise
from gpuwitness.report import Report
from gpuwitness.sources import platforms, wsl
from gpuwitness.sources.runner.observer import Observer, Sink
from gpuwitness.units import SECOND

_TIMEOUT_S = 60


class LoadRun(NamedTuple):
    """gpuwitness's report on a run of test loads, and their ground truth."""

    report: Report
    job: Truth
    neighbour: Truth | None


def survey(*sinks: Sink) -> tuple[Analysis, Report]:
    """What the sources say about this machine right now."""
    analysis = Analysis()
    with Observer(platforms.plan(platforms.PollIntervals())) as observer:
        observer.sinks += analysis.feed, *sinks
        observer.begin()
        observer.end()
    analysis.finish()
    return analysis, build_report(analysis)


def run_loads(
    uuid: str,
    job: Plan,
    neighbour: Plan | None = None,
    capture: Path | None = None,
    transcript: Path | None = None,
) -> LoadRun:
    """The neighbour creates its context beforehand, and starts its kernels when the job triggers it."""
    environment = environment_for(uuid)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpuwitness-")))
        job = replace(job, truth=str(folder / "job"))
        if neighbour:
            os.mkfifo(trigger := str(folder / "trigger"))
            job = replace(job, triggers=(trigger,))
            plan = replace(neighbour, wait_for=trigger, truth=str(folder / "neighbour"))
            stack.enter_context(waiting(plan, environment))
        rules, timeout_ns = Rules(gpus=(uuid,)), _TIMEOUT_S * SECOND
        request = Request(
            command(job), rules, environment=environment, timeout_ns=timeout_ns, capture=capture
        )
        if transcript:
            sources = [wsl.transcribing(spec, str(transcript)) for spec in request.sources]
            request = dataclasses.replace(request, sources=sources)
        outcome = supervise(request)
        if outcome.was_interrupted:
            raise KeyboardInterrupt
        if outcome.error or outcome.end.status:
            raise outcome.error or GpuwitnessError(f"the test load failed with status {outcome.end.status}")
        neighbours_truth = read_truth(folder / "neighbour") if neighbour else None
        return LoadRun(outcome.report, read_truth(folder / "job"), neighbours_truth)


@contextmanager
def waiting(plan: Plan, environment: dict[bytes, bytes] | None = None) -> Iterator[int]:
    """Starts a load, which creates its context and then waits for triggers. Yields its pid."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command(plan), stdin=subprocess.DEVNULL, stdout=pipe, env=environment) as process:
        try:
            assert process.stdout
            if not select.select([process.stdout], [], [], _TIMEOUT_S)[0] or not process.stdout.readline():
                raise GpuwitnessError("the test load could not create a CUDA context")
            yield process.pid
        finally:
            process.kill()


def read_truth(path: Path) -> Truth:
    """Waits until a load has finished a run, and returns its ground truth."""
    deadline = time.monotonic() + 10
    while not path.exists():
        if time.monotonic() > deadline:
            raise GpuwitnessError("the test load did not finish")
        time.sleep(0.02)
    return msgspec.json.decode(path.read_bytes(), type=Truth)
