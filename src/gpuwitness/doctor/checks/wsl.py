"""WSL, from the kernel up to NVIDIA's debuggers and profilers."""

import re
from collections.abc import Iterator

from gpuwitness.doctor import fixes, formats
from gpuwitness.doctor.checks import linux, windows
from gpuwitness.doctor.findings import Finding, Fix, finding
from gpuwitness.doctor.readings import Readings

_SETTINGS_THAT_DISABLE_THE_GPU = (
    (".wslconfig", "wsl2.gpusupport", False, "gpuSupport=false", fixes.WSLCONFIG),
    (".wslconfig", "wsl2.safemode", True, "safeMode=true", fixes.WSLCONFIG),
    ("wsl.conf", "gpu.enabled", False, "enabled=false under [gpu]", fixes.WSL_CONF),
    ("wsl.conf", "automount.ldconfig", False, "ldconfig=false", fixes.WSL_CONF),
)
"""The reading, the setting, the value that disables the GPU, how users write that, and the file's path."""
_REGISTRY_DEFAULTS = {
    "enableinterface": 0,
    "rmprofilingadminonly": 1,
    "tdrdelay": windows.DEFAULT_TIMEOUT_S,
    "hwschmode": 0,
}
"""What Windows assumes for a value that is not set."""
_REGISTRY_VALUE_OF_CHECK = {"debugger": "enableinterface", "profiler": "rmprofilingadminonly"}


def check(readings: Readings) -> Iterator[Finding]:
    versions = formats.wsl_versions(readings["wsl_version"].text)
    yield windows.kernel(readings.kernel, versions)
    if readings.platform == "wsl1":
        return
    if readings.container:
        yield from _container(readings)
    else:
        yield from _distro(readings, versions)
    yield from _driver(readings, versions)
    yield from _adapters(readings)
    yield from _registry(readings)
    yield from _tools(readings)


def _container(readings: Readings) -> Iterator[Finding]:
    if not _can_run_windows_programs(readings):
        yield finding("interop", "failed", "A container cannot observe Windows.", fixes.RUN_IN_DISTRO)
    if not readings["/dev/dxg"].is_ok:
        yield finding("gpu_support", "failed", "The container has no /dev/dxg.", fixes.PASS_GPU)
    yield from linux.container(readings)
    yield linux.cuda_library(readings, fixes.PASS_GPU)


def _distro(readings: Readings, versions: formats.WslVersions | None) -> Iterator[Finding]:
    yield _interop(readings)
    if versions:
        yield windows.release(versions)
    elif _can_run_windows_programs(readings):
        message = "`wsl --version` gave no versions. The old WSL that is built into Windows gives none."
        yield finding("windows", "unknown", message, fixes.UPDATE_WSL)
    yield from windows.running_distros(formats.distros(readings["wsl_distros"].text))
    yield (support := _gpu_support(readings))
    if support.status == "ok":
        yield _cuda_library(readings)


def _can_run_windows_programs(readings: Readings) -> bool:
    """Whether reg.exe read a key that every Windows has. Its errors are translated, and so unparsable."""
    return readings["registry_graphics"].is_ok


def _interop(readings: Readings) -> Finding:
    if _can_run_windows_programs(readings):
        return windows.interop(True)
    if formats.ini_booleans(readings["wsl.conf"].text).get("interop.enabled") is False:
        fix = fixes.restore_setting("enabled=false under [interop]", fixes.WSL_CONF)
        return finding("interop", "failed", "It is turned off, so Windows cannot be observed.", fix)
    if not formats.interop_is_enabled(readings["binfmt"].text):
        return windows.interop(False)
    attempt = readings["registry_graphics"]
    if attempt.outcome == "absent":
        fix = Fix(f"Put Windows' System32 on the PATH, or turn [automount] on in {fixes.WSL_CONF}.")
        return finding("interop", "failed", "Windows' programs are not to be found.", fix)
    message = f"It is on, but reg.exe did not work: {attempt.error.rstrip('.')}."
    return finding("interop", "unknown", message, fixes.UPDATE_WSL)


def _gpu_support(readings: Readings) -> Finding:
    parts = {"/dev/dxg": "/dev/dxg", "wsl_libraries": "/usr/lib/wsl/lib/libcuda.so.1"}
    if not readings["libcuda"].is_ok:  # ld.wsl.conf matters only if the loader did not find libcuda
        parts["ld.wsl.conf"] = "/etc/ld.so.conf.d/ld.wsl.conf"
    if not (missing := [path for name, path in parts.items() if not readings[name].is_ok]):
        return finding("gpu_support", "ok", "WSL provides /dev/dxg and NVIDIA's libraries.")
    message = f"WSL does not provide {' or '.join(missing)}."
    for reading, setting, harmful, wording, file in _SETTINGS_THAT_DISABLE_THE_GPU:
        if formats.ini_booleans(readings[reading].text).get(setting) is harmful:
            return finding("gpu_support", "failed", message, fixes.restore_setting(wording, file))
    return finding("gpu_support", "failed", message, fixes.UPDATE_WSL_AND_DRIVER)


def _cuda_library(readings: Readings) -> Finding:
    found = linux.cuda_library(readings, Fix("Rebuild the loader's cache:", ("sudo ldconfig",)))
    foreign = [path for path in readings["libcuda"].text.splitlines() if not path.startswith("/usr/lib/wsl/")]
    if found.status == "ok" and foreign:
        message = f"Programs load {foreign[0]}, not WSL's, and fail with CUDA_ERROR_NO_DEVICE."
        return finding("cuda_library", "failed", message, fixes.REMOVE_LINUX_DRIVER)
    return found


def _driver(readings: Readings, versions: formats.WslVersions | None) -> Iterator[Finding]:
    reading = readings["nvidia_smi"]
    if table := formats.smi(reading.text):
        yield from windows.driver(table, versions)
    if reading.outcome == "absent":
        yield finding("windows_driver", "unknown", "There is no nvidia-smi to ask for its version.")
    elif not (table and reading.is_ok):  # some crash halfway through the table
        yield linux.broken_smi(readings, fixes.UPDATE_WSL_AND_DRIVER, fixes.UPDATE_WINDOWS_DRIVER)


def _adapters(readings: Readings) -> Iterator[Finding]:
    reading = readings["adapters"]
    if not readings["/dev/dxg"].is_ok:
        return
    if not reading.is_ok:
        yield finding("adapters", "unknown", f"/dev/dxg did not list them: {reading.error}.")
    elif answers := reading.text.strip().splitlines():
        message = f"Windows offers {len(answers)}. Statistics, which no verdict uses: {'; '.join(answers)}."
        yield finding("adapters", "note", message)
    else:
        yield finding("adapters", "failed", "Windows offers no GPU to WSL.", fixes.UPDATE_WSL_AND_DRIVER)


def _registry(readings: Readings) -> Iterator[Finding]:
    """reg.exe fails for a key that does not exist. That counts as unset only if it works for another."""
    if not _can_run_windows_programs(readings):
        for check in (*_REGISTRY_VALUE_OF_CHECK, "kernel_timeout"):
            yield finding(check, "unknown", "Windows' registry could not be read.")
        return
    values = _REGISTRY_DEFAULTS | formats.dwords(readings["registry_graphics"].text)
    values |= (elsewhere := formats.dwords(readings["registry_other_profiler"].text))
    for check, name in _REGISTRY_VALUE_OF_CHECK.items():
        if (reading := readings[f"registry_{check}"]).outcome in ("ok", "failed"):
            values |= formats.dwords(reading.text)
        else:
            del values[name]
            yield finding(check, "unknown", f"Windows' registry could not be read: {reading.error}.")
    name = _REGISTRY_VALUE_OF_CHECK["profiler"]
    if name in values and name in elsewhere and values[name] != elsewhere[name]:
        del values[name]
        message = "Two registry keys disagree on who may read the performance counters."
        yield finding("profiler", "unknown", message, fixes.ALLOW_COUNTERS_ON_WINDOWS)
    yield from windows.registry(values)


def _tools(readings: Readings) -> Iterator[Finding]:
    if readings["$SSH_CONNECTION"].is_ok:
        message = "This is an SSH login, where cuda-gdb is reported to miss breakpoints in kernels."
        yield finding("ssh", "limited", message, Fix("Debug from a local terminal."))
    settings = readings["nsys_settings"]
    if re.search(r"^\s*CuptiUseRawGpuTimestamps\s*=\s*false", settings.text, re.MULTILINE):
        yield finding("nsys", "ok", "It is set up to record kernels under WSL2.")
    elif settings.is_ok:
        yield finding("nsys", "limited", "It may succeed and yet record no kernel.", fixes.NSYS_TIMESTAMPS)
    elif settings.outcome != "absent":
        yield finding("nsys", "unknown", f"Its settings could not be read: {settings.error}.")
