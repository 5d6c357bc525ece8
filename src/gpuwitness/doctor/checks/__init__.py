"""From readings to findings. Nothing in here touches the machine."""

from gpuwitness.doctor.checks import capabilities, faults, jetson, linux, wsl
from gpuwitness.doctor.findings import Diagnosis, GpuSummary, Machine
from gpuwitness.doctor.readings import Readings


def diagnose(readings: Readings) -> Diagnosis:
    """First what gpuwitness can show, then the setup beneath it."""
    platform = readings.platform
    setup = {"linux": linux.check, "jetson": jetson.check, "wsl1": wsl.check, "wsl2": wsl.check}[platform]
    findings = list(setup(readings))
    if platform != "wsl1":  # WSL1 never has a GPU, so the sources' advice to install a driver is wrong
        findings[:0] = [*capabilities.check(readings), *faults.check(readings)]
    gpus = [GpuSummary.of(gpu) for gpu in readings.survey.gpus]
    return Diagnosis(1, Machine(platform, readings.container, readings.kernel, gpus), findings)
