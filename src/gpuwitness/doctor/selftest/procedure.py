"""The self-test of one GPU. A live run and a bundle's replay differ only in their launcher."""

from collections.abc import Callable
from typing import Literal

import msgspec

from gpuwitness.doctor.selftest import calibration, checks, wsl_checks
from gpuwitness.doctor.selftest.checks import Result
from gpuwitness.doctor.selftest.trials import Launcher, Loads, Seen, Trial
from gpuwitness.errors import GpuwitnessError
from gpuwitness.evidence.machine import Calibration

Method = Literal["switches", "packets", "counters"]
"""What shows who used the GPU: NVIDIA's trace or a Jetson's, Windows' trace, or Windows' counters."""
Mark = Literal["pass", "FAIL", "note"]

_CHECKS = {
    "switches": checks.OF_SWITCHES,
    "packets": wsl_checks.OF_PACKETS,
    "counters": wsl_checks.OF_COUNTERS,
}


class Examination(msgspec.Struct):
    """One GPU's trials by their names, and the outcome."""

    gpu: str
    method: Method
    trials: dict[str, Trial] = {}
    results: dict[str, bool] = {}
    calibration: Calibration | None = None

    @property
    def passed(self) -> bool:
        return all(self.results.values())


def examine(uuid: str, method: Method, launch: Launcher, tell: Callable[[Mark, str], None]) -> Examination:
    """It is no failure if a switch cannot be measured: the bounds on busy time then stay wide."""
    found = Examination(uuid, method)

    def run(loads: Loads) -> Trial:
        return found.trials.setdefault(loads.name, launch(uuid, loads))

    for check in _CHECKS[method]:
        try:
            result = check.judge(Seen(uuid, run(check.loads)))
        except GpuwitnessError as error:
            result = Result(False, str(error))
        found.results[check.loads.name] = result.passed
        tell("pass" if result.passed else "FAIL", f"{check.title}: {result.detail}")
    if found.passed and method == "switches":
        try:
            found.calibration = calibration.calibrate(uuid, run)
            tell("note", calibration.describe(found.calibration))
        except GpuwitnessError as error:
            tell("note", f"the cost of a switch was not measured: {error}")
    return found
