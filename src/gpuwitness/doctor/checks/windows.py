"""Checks single facts about WSL and Windows, whether they were read here or pasted."""

from collections.abc import Iterator, Mapping

from gpuwitness.doctor import fixes
from gpuwitness.doctor.checks import linux
from gpuwitness.doctor.findings import Finding, Status, finding
from gpuwitness.doctor.formats import Distro, Smi, WslVersions, numbers
from gpuwitness.units import plural

_NEWEST_BAD_KERNEL, _OLDEST_GOOD_KERNEL = "5.10.16.3", "5.15.153.1"
"""From users' reports on cuda-gdb. NVIDIA documents 5.10.16.3 as the minimum, but it fails there."""
_WINDOWS_11, _OLDEST_BUILD = 22000, 19044
_CUDA_DRIVER, _DEBUGGER_DRIVER, _WINDOWS_10_PROFILER_DRIVER = 495, 535, 545
DEFAULT_TIMEOUT_S = 2


def kernel(running: str, versions: WslVersions | None) -> Finding:
    if running.endswith("-Microsoft"):
        return finding("wsl_kernel", "failed", f"{running} is WSL1, which has no GPU.", fixes.CONVERT_TO_WSL2)
    if numbers(running) >= numbers(_OLDEST_GOOD_KERNEL):
        return finding("wsl_kernel", "ok", f"{running} is new enough for cuda-gdb and compute-sanitizer.")
    fix = fixes.UPDATE_WSL
    if versions and numbers(versions.kernel) >= numbers(_OLDEST_GOOD_KERNEL):
        fix = fixes.use_packaged_kernel(versions.kernel)
    known = f"cuda-gdb failed on {_NEWEST_BAD_KERNEL} and worked on {_OLDEST_GOOD_KERNEL}"
    if numbers(running) <= numbers(_NEWEST_BAD_KERNEL):
        return finding("wsl_kernel", "failed", f"{running} is too old: {known}.", fix)
    return finding("wsl_kernel", "unknown", f"{running} may be too old: {known}.", fix)


def release(versions: WslVersions) -> Finding:
    build = versions.windows_build
    message = f"WSL {versions.wsl} on Windows {11 if build >= _WINDOWS_11 else 10}, build {build}."
    if build >= _WINDOWS_11:
        return finding("windows", "ok", message)
    message += " Its trace may lack the events that tell WSL's processes apart."
    if build < _OLDEST_BUILD:
        message += f" Profilers need build {_OLDEST_BUILD}."
    return finding("windows", "limited", message, fixes.UPGRADE_WINDOWS)


def driver(table: Smi, versions: WslVersions | None) -> Iterator[Finding]:
    major = numbers(table.driver)[0]
    needs = {"CUDA needs": _CUDA_DRIVER, "debuggers need": _DEBUGGER_DRIVER}
    if versions and versions.windows_build < _WINDOWS_11:
        needs["profilers on Windows 10 need"] = _WINDOWS_10_PROFILER_DRIVER
    errors = list(linux.smi_errors(table))
    yield from errors
    if table.is_tcc:
        yield finding(
            "windows_driver", "failed", "A GPU is in TCC mode, which WSL2 cannot use.", fixes.USE_WDDM
        )
    elif unmet := [f"{who} {oldest}" for who, oldest in needs.items() if major < oldest]:
        message = f"{table.driver} is too old: {', '.join(unmet)}."
        status: Status = "failed" if major < _CUDA_DRIVER else "limited"
        yield finding("windows_driver", status, message, fixes.UPDATE_WINDOWS_DRIVER)
    elif not errors:
        yield finding("windows_driver", "ok", f"{table.driver} is new enough for CUDA and its debuggers.")
    if table.is_from_wsl and table.pids is not None:
        message = (
            f"It lists {plural(len(table.pids), 'process')}. Under WSL2 that proves nothing: the list omits "
            "Windows' processes, and can be empty while a job runs."
        )
        yield finding("nvidia_smi", "note", message)


def interop(is_enabled: bool) -> Finding:
    if is_enabled:
        return finding("interop", "ok", "The distro can start Windows programs.")
    message = "The distro cannot start Windows programs (Exec format error), so Windows cannot be observed."
    return finding("interop", "failed", message, fixes.RESTORE_INTEROP)


def registry(values: Mapping[str, int]) -> Iterator[Finding]:
    """A finding for each known registry value that is present."""
    if (interface := values.get("enableinterface")) == 1:
        yield finding("debugger", "ok", "The debugger interface is on.")
    elif interface is not None:
        message = (
            "The debugger interface is off: cuda-gdb never stops in a kernel, and sanitizers check nothing."
        )
        yield finding("debugger", "limited", message, fixes.ENABLE_DEBUGGER)
    if (admin_only := values.get("rmprofilingadminonly")) == 0:
        yield finding("profiler", "ok", "Everyone may read the performance counters.")
    elif admin_only is not None:
        message = "Performance counters are for administrators, so profilers fail with ERR_NVGPUCTRPERM."
        yield finding("profiler", "limited", message, fixes.ALLOW_COUNTERS_ON_WINDOWS)
    if values.get("tdrlevel") == 0:
        yield finding("kernel_timeout", "note", "Windows lets a kernel run for any time.")
    elif (delay_s := values.get("tdrdelay")) is not None:
        message = f"Windows may end a kernel after {delay_s} s, which a sanitizer can make it exceed."
        fix = fixes.RAISE_TIMEOUT if delay_s <= DEFAULT_TIMEOUT_S else None
        yield finding("kernel_timeout", "note", message, fix)
    if (mode := values.get("hwschmode")) is not None:
        state = {1: "off", 2: "on"}.get(mode, "as the driver chooses")
        yield finding("scheduling", "note", f"Hardware-accelerated GPU scheduling is {state}.")


def running_distros(distros: list[Distro]) -> Iterator[Finding]:
    running = [distro for distro in distros if distro.is_running and distro.version == 2]
    if len(running) > 1:
        docker = ", among them Docker Desktop" if any(d.name == "docker-desktop" for d in running) else ""
        message = f"{len(running)} are running in one VM{docker}. Only the trace can tell their work apart."
        yield finding("distros", "note", message)
    elif distros:
        yield finding("distros", "note", "No two are running side by side in WSL2.")
