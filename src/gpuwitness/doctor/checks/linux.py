"""The driver's tools and libraries, on Linux and in containers."""

import re
from collections.abc import Iterator

from gpuwitness.doctor import fixes, formats, known_errors
from gpuwitness.doctor.findings import Finding, Fix, finding
from gpuwitness.doctor.readings import Readings
from gpuwitness.sources.nvidia.refusals import CHECK_KERNEL_LOG, INSTALL_DRIVER

_NO_DRIVER = "couldn't communicate with the NVIDIA driver"
_LOAD_MODULE = Fix(
    "If this does not load it, reinstall the driver for the running kernel:", ("sudo modprobe nvidia",)
)
_RESTORE_LIBCUDA = Fix(
    "Under WSL2, remove any Linux driver from the distro and run `wsl --shutdown`. In a container, set "
    "NVIDIA_DRIVER_CAPABILITIES=compute,utility, and write the CDI specification anew after a driver update. "
    "Otherwise reinstall the driver."
)


def check(readings: Readings) -> Iterator[Finding]:
    yield from container(readings)
    if readings["nvidia_smi"].is_ok and (table := formats.smi(readings["nvidia_smi"].text)):
        yield from smi_table(table)
    elif readings["nvidia_smi"].outcome != "absent":  # gpuwitness does not need it
        yield broken_smi(readings, _LOAD_MODULE, Fix(CHECK_KERNEL_LOG))
    if readings.survey.gpus:
        yield cuda_library(readings, Fix(INSTALL_DRIVER))
    if re.search(r"RmProfilingAdminOnly: 1", readings["driver_parameters"].text):
        message = (
            "Performance counters are for administrators. Nsight Compute needs them; gpuwitness does not."
        )
        yield finding("profiler", "note", message, fixes.ALLOW_COUNTERS_ON_LINUX)


def container(readings: Readings) -> Iterator[Finding]:
    granted = {word.strip() for word in readings["$NVIDIA_DRIVER_CAPABILITIES"].text.split(",")} - {""}
    is_restricted = bool(granted) and "all" not in granted
    if readings.container and is_restricted and (lacking := {"compute", "utility"} - granted):
        message = (
            f"NVIDIA_DRIVER_CAPABILITIES lacks {' and '.join(sorted(lacking))}, so libraries are left out."
        )
        yield finding("container", "limited", message, fixes.GRANT_CAPABILITIES)


def smi_table(table: formats.Smi) -> list[Finding]:
    return [*smi_errors(table)] or [finding("nvidia_smi", "ok", f"It answers, with driver {table.driver}.")]


def smi_errors(table: formats.Smi) -> Iterator[Finding]:
    """nvidia-smi prints its table, and exits with 0, even if it could not read parts of it."""
    if table.cuda in ("ERR!", "N/A"):
        message = (
            f"Its CUDA version is {table.cuda}: libcuda.so.1 is missing, or is not this driver's. "
            "CUDA programs will probably fail."
        )
        yield finding("nvidia_smi", "failed", message, _RESTORE_LIBCUDA)
    if table.has_unread_fields:
        message = "It shows ERR! for a GPU. That can be one sensor, or a GPU that no longer answers."
        yield finding("nvidia_smi", "limited", message, Fix(f"{CHECK_KERNEL_LOG} If there are any, reboot."))


def broken_smi(readings: Readings, if_no_driver: Fix, otherwise: Fix) -> Finding:
    reading = readings["nvidia_smi"]
    if _NO_DRIVER in (said := f"{reading.text}\n{reading.error}".strip()):
        return finding("nvidia_smi", "failed", "It cannot reach the driver.", if_no_driver)
    if known := next(known_errors.recognise(said), None):
        return known
    if reading.is_ok:
        return finding("nvidia_smi", "unknown", "Its output has a form that we do not know.")
    cause = "; ".join(line[:200].rstrip(".") for line in said.splitlines()[-2:] if line[:1].isalpha())
    return finding("nvidia_smi", "failed", f"It does not work: {cause or reading.error}.", otherwise)


def cuda_library(readings: Readings, if_missing: Fix) -> Finding:
    reading = readings["libcuda"]
    if reading.outcome == "failed":
        return finding("cuda_library", "failed", f"No CUDA program can start: {reading.error}.", if_missing)
    if not (paths := reading.text.strip().splitlines()):
        return finding("cuda_library", "unknown", f"It could not be located: {reading.error or 'no path'}.")
    if stub := next((path for path in paths if "/stubs/" in path), None):
        return finding("cuda_library", "failed", f"Programs load a stub, {stub}.", fixes.REMOVE_STUB)
    return finding("cuda_library", "ok", f"Programs load {paths[0]}.")
