"""`gpuwitness demo`."""

from pathlib import Path

import click

from gpuwitness.cli._output import show, width
from gpuwitness.cli._placeholders import LITERAL_OUTPUT
from gpuwitness.doctor import selftest
from gpuwitness.errors import GpuwitnessError
from gpuwitness.files import Output
from gpuwitness.report import Report
from gpuwitness.views import text
from gpuwitness.views.terminal import printable

RECORDING = Path(selftest.__file__).with_name("demo.gpuw")
_STORY = "A job fills the GPU for a second. Half way, a neighbour runs one kernel of 10 µs."


@click.command("demo")
@click.option("--replay", is_flag=True, help="Use the recording even if there is a GPU.")
@click.option("-o", "--output", type=LITERAL_OUTPUT, metavar="FILE", help="Keep the capture.")
def command(replay: bool, output: Path | None) -> None:
    """Catch an intruder: live on a GPU, or from a real recording.

    \b
    Examples:
      gpuwitness demo
      gpuwitness demo -o demo.gpuw
    """
    show(_STORY)
    report = None if replay else _live(output)
    if report is None:
        report = _replayed(output)
        show(click.style(f"REPLAYED from a real recording of an {report.gpus[0].name}.", bold=True))
    show(f"\n{text.render(report, width())}\n\nNow try your own: gpuwitness run -- python benchmark.py")


def _live(output: Path | None) -> Report | None:
    from gpuwitness.doctor.selftest import checks, stage

    _, machine = stage.survey()
    traced = [gpu for gpu in machine.gpus if gpu.evidence == "traced"]
    if not traced:
        show(printable(" ".join(reason.message for reason in machine.reasons[:1])))
        return None
    gpu = min(traced, key=lambda gpu: len(gpu.processes))  # disturbs the fewest people
    show(click.style(f"LIVE on this machine's {printable(gpu.name or 'GPU')}.", bold=True))
    try:
        return stage.run_loads(gpu.uuid, checks.INTRUSION.job, checks.INTRUSION.neighbour, output).report
    except GpuwitnessError as error:
        show(f"That did not work: {printable(str(error))}.")
        return None


def _replayed(output: Path | None) -> Report:
    from gpuwitness.analysis.measure.analysis import Analysis
    from gpuwitness.analysis.summary.build import build_report
    from gpuwitness.storage.capture.reader import CaptureReader
    from gpuwitness.storage.capture.writer import CAPTURE

    if output:
        with Output(output, CAPTURE, [RECORDING]) as copy:
            copy.write(RECORDING.read_bytes())
    with CaptureReader(RECORDING) as capture:
        return build_report(Analysis.of(capture.frames()))
