"""`gpuwitness selftest`."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuwitness.cli._output import say, show
from gpuwitness.cli._placeholders import LITERAL_OUTPUT
from gpuwitness.errors import GpuwitnessError
from gpuwitness.files import Output
from gpuwitness.views.terminal import printable

if TYPE_CHECKING:
    from gpuwitness.analysis.measure.analysis import Analysis
    from gpuwitness.doctor.selftest.procedure import Examination, Mark, Method
    from gpuwitness.evidence.stream import Frame


@click.command("selftest")
@click.option("--gpu", "gpus", multiple=True, metavar="INDEX|UUID", help="Test this GPU, not all of them.")
@click.option(
    "--bundle",
    "bundle_path",
    type=LITERAL_OUTPUT,
    metavar="FILE",
    help="Also save the readings and captures as a zip file, without user and host names.",
)
def command(gpus: tuple[str, ...], bundle_path: Path | None) -> int:
    """Check that gpuwitness sees known loads on this machine.

    It takes about 15 seconds for each GPU, on which nobody else should be computing. The outcome is stored:
    some verdicts need a passed self-test for the same GPU, driver and kernel. So is the measured cost of a
    context switch, which narrows the bounds on busy time.

    \b
    Examples:
      gpuwitness selftest
      gpuwitness selftest --gpu 1
      gpuwitness selftest --bundle selftest.zip
    """
    from gpuwitness.doctor.selftest import bundle, stage

    output = bundle_path and click.get_current_context().with_resource(Output(bundle_path, bundle.KIND))
    survey: list[Frame] = []
    analysis, report = stage.survey(survey.append)
    examined = list(_examine(analysis, gpus, sampled=report.evidence == "sampled"))
    if output:
        _save(output, analysis, survey, examined)
    if not examined:
        raise GpuwitnessError(" ".join(f"{reason.message} {reason.remedy}" for reason in report.reasons))
    return 0 if all(each.passed for each in examined) else 1


def _examine(analysis: "Analysis", gpus: tuple[str, ...], sampled: bool) -> Iterator["Examination"]:
    from gpuwitness.analysis.gpu_selection import select_gpus
    from gpuwitness.doctor.selftest import procedure, trials
    from gpuwitness.evidence.machine import SelftestOutcome
    from gpuwitness.sources import wsl
    from gpuwitness.sources.runner import selftest_store

    if not analysis.devices or not (host := analysis.process_table.host):
        return
    method: Method = "switches" if not wsl.is_here() else "counters" if sampled else "packets"
    failures = 0
    for device in select_gpus(analysis.devices.values(), gpus) or analysis.devices.values():
        gpu = device.gpu
        heading = f"{gpu.name or 'GPU'} ({gpu.uuid}), driver {gpu.driver or '?'}"
        show(click.style(printable(heading), bold=True))
        found = procedure.examine(gpu.uuid, method, trials.launch, _tell)
        setup = gpu.uuid, gpu.driver, host.kernel
        outcome = SelftestOutcome(*setup, found.passed, time.time_ns(), found.calibration, sampled)
        path = selftest_store.store(host, outcome)
        failures += not found.passed
        yield found
    show(f"{'Failed' if failures else 'Passed'}. The outcome is stored in {printable(str(path))}")


def _tell(mark: "Mark", text: str) -> None:
    styled = click.style(mark, fg={"pass": "green", "FAIL": "red"}.get(mark), bold=mark == "FAIL")
    show(f"  {styled}  {printable(text)}")


def _save(output: Output, analysis: "Analysis", survey: list["Frame"], examined: list["Examination"]) -> None:
    from gpuwitness.doctor.bundle import local_names
    from gpuwitness.doctor.gather import gather, survey_of
    from gpuwitness.doctor.selftest import bundle
    from gpuwitness.doctor.system import System

    readings = gather(System(), lambda: survey_of(analysis))
    output.write(bundle.pack(readings, survey, examined, local_names()))
    say(f"The bundle is in {printable(str(output.path))}. Look through it before you share it.")
