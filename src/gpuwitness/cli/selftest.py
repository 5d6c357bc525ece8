"""`gpuwitness selftest`."""

import time
from typing import TYPE_CHECKING

import click

from gpuwitness.cli._output import show
from gpuwitness.errors import GpuwitnessError
from gpuwitness.views.terminal import printable

if TYPE_CHECKING:
    from gpuwitness.evidence.machine import Calibration


@click.command("selftest")
@click.option("--gpu", "gpus", multiple=True, metavar="INDEX|UUID", help="Test this GPU, not all of them.")
def command(gpus: tuple[str, ...]) -> int:
    """Check that gpuwitness sees known loads on this machine.

    It takes about 15 seconds for each GPU, which nobody else should be using. The outcome is stored: some
    verdicts need a passed self-test for the same GPU, driver and kernel. So is the measured cost of a
    context switch, which narrows the bounds on busy time.

    \b
    Examples:
      gpuwitness selftest
      gpuwitness selftest --gpu 1
    """
    from gpuwitness.analysis.gpu_selection import select_gpus
    from gpuwitness.doctor.selftest.stage import survey
    from gpuwitness.evidence.machine import SelftestOutcome
    from gpuwitness.sources import wsl
    from gpuwitness.sources.runner import selftest_store

    analysis, report = survey()
    if not report.gpus or not (host := analysis.process_table.host):
        raise GpuwitnessError(" ".join(f"{reason.message} {reason.remedy}" for reason in report.reasons))
    failures = 0
    for device in select_gpus(analysis.devices.values(), gpus) or analysis.devices.values():
        gpu = device.gpu
        heading = f"{gpu.name or 'GPU'} ({gpu.uuid}), driver {gpu.driver or '?'}"
        show(click.style(printable(heading), bold=True))
        passed = _check(gpu.uuid, sampled := report.evidence == "sampled")
        # Packets and counters have no stays to measure.
        calibration = _calibrate(gpu.uuid) if passed and not (sampled or wsl.is_here()) else None
        setup = gpu.uuid, gpu.driver, host.kernel
        outcome = SelftestOutcome(*setup, passed, time.time_ns(), calibration=calibration, sampled=sampled)
        path = selftest_store.store(host, outcome)
        failures += not passed
    show(f"{'Failed' if failures else 'Passed'}. The outcome is stored in {printable(str(path))}")
    return 1 if failures else 0


def _check(uuid: str, sampled: bool) -> bool:
    from gpuwitness.doctor.selftest import windows
    from gpuwitness.doctor.selftest.checks import CHECKS, Result

    results = []
    for title, check in windows.adapt(CHECKS, sampled).items():
        try:
            result = check(uuid)
        except GpuwitnessError as error:
            result = Result(False, str(error))
        mark = click.style("pass", fg="green") if result.passed else click.style("FAIL", fg="red", bold=True)
        show(f"  {mark}  {title}: {printable(result.detail)}")
        results.append(result.passed)
    return all(results)


def _calibrate(uuid: str) -> "Calibration | None":
    """It is no failure if this cannot be done: the bounds on busy time then stay wide."""
    from gpuwitness.doctor.selftest.calibration import calibrate, describe

    try:
        calibration = calibrate(uuid)
    except GpuwitnessError as error:
        show(f"  note  the cost of a switch was not measured: {printable(str(error))}")
        return None
    show(f"  note  {describe(calibration)}")
    return calibration
