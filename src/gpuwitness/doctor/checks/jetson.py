"""Which Jetson this is. Its nvidia-smi, if any, prints N/A for most values, so it is not checked."""

from collections.abc import Iterator

from gpuwitness.doctor import formats
from gpuwitness.doctor.checks import linux
from gpuwitness.doctor.findings import Finding, Fix, finding
from gpuwitness.doctor.readings import Readings

_JETPACKS = {32: 4, 34: 5, 35: 5, 36: 6, 38: 7, 39: 7}


def check(readings: Readings) -> Iterator[Finding]:
    model = readings["board_model"].text.strip("\0\n ")
    yield board(model, formats.l4t_release(readings["tegra_release"].text))
    fix = Fix("Install nvidia-l4t-cuda; start a container with --runtime nvidia.")
    yield linux.cuda_library(readings, fix)


def smi_table() -> Finding:
    message = (
        "On this Jetson it cannot tell load, memory or processes, so N/A and an empty list prove nothing."
    )
    fix = Fix("The driver's own trace has them:", ("sudo gpuwitness top",))
    return finding("nvidia_smi", "limited", message, fix)


def board(model: str | None, release: str | None) -> Finding:
    system = f"L4T {release}" if release else "an unknown release of L4T"
    if release and (jetpack := _JETPACKS.get(formats.numbers(release)[0])):
        system += f" (JetPack {jetpack})"
    return finding("board", "note", f"{model or 'A Jetson'} with {system}.")
