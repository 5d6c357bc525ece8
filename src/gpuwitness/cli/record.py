"""`gpuwitness record`."""

import shlex
import time
from contextlib import ExitStack
from pathlib import Path

import click

from gpuwitness.cli._options import DURATION
from gpuwitness.cli._output import say
from gpuwitness.cli._placeholders import OUTPUT
from gpuwitness.cli._signals import noting_signals
from gpuwitness.evidence.stream import Frame
from gpuwitness.units import FOREVER, format_bytes, format_duration, plural
from gpuwitness.views.terminal import printable


@click.command("record")
@click.option("-o", "--output", type=OUTPUT, metavar="FILE", required=True, help="The capture to write.")
@click.option("--duration", "duration_ns", type=DURATION, help="Stop after this long, not at Ctrl-C.")
def command(output: Path, duration_ns: int | None) -> None:
    """Capture who uses the GPUs, without a job.

    The capture can be read while it is being written.

    \b
    Examples:
      gpuwitness record -o night.gpuw --duration 8h
      gpuwitness report night.gpuw --from 02:00 --to 02:15
    """
    from gpuwitness.pipelines.monitor.sources import TIMEOUTS
    from gpuwitness.sources import platforms
    from gpuwitness.sources.runner.observer import Observer
    from gpuwitness.storage.capture.writer import CaptureWriter

    if duration_ns == 0:
        raise click.BadParameter("it must be more than 0", param_hint="--duration")
    with ExitStack() as stack:
        writer = CaptureWriter(output)
        stack.callback(writer.discard)
        sources = platforms.plan(platforms.PollIntervals(shows_idle_gpus=True))
        observer = stack.enter_context(Observer(sources, TIMEOUTS))
        prelude: list[Frame] = []
        observer.sinks = [prelude.append]
        observer.begin()
        what = _survey(prelude)
        signals = stack.enter_context(noting_signals())
        # Only now, so that a failure to start does not cost an earlier capture.
        observer.sinks = [writer.feed]
        for frame in prelude:
            writer.feed(frame)
        until = f"for {format_duration(duration_ns)}" if duration_ns else "until Ctrl-C"
        say(f"gpuwitness: recording {what} {until}")
        start_ns = time.monotonic_ns()
        deadline_ns = start_ns + (duration_ns or FOREVER)
        while (now_ns := time.monotonic_ns()) < deadline_ns and not (signals or writer.error):
            observer.pump(deadline_ns - now_ns)
        observer.end()
        writer.close()
    say(f"gpuwitness: recorded {format_duration(now_ns - start_ns)} in {format_bytes(output.stat().st_size)}")
    say(f"To see it: gpuwitness report {printable(shlex.quote(str(output)))}")


def _survey(prelude: list[Frame]) -> str:
    """Says now what the capture will lack, and not after a night of recording."""
    from gpuwitness.analysis.measure.analysis import Analysis
    from gpuwitness.analysis.summary.build import build_report
    from gpuwitness.pipelines.monitor.feeds import require_gpus

    analysis = Analysis()
    for frame in prelude:
        analysis.feed(frame)
    require_gpus(analysis)
    for reason in build_report(analysis).reasons:
        say(printable(f"gpuwitness: {reason.message} {reason.remedy}"))
    return plural(len(analysis.devices), "GPU")
