"""What the doctor reads on each platform."""

from collections.abc import Callable
from typing import get_args

from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.doctor import fixes
from gpuwitness.doctor.reader import Probe, Reader, only
from gpuwitness.doctor.readings import Readings, Survey
from gpuwitness.doctor.selftest import stage
from gpuwitness.doctor.system import System
from gpuwitness.evidence.coverage import Kind
from gpuwitness.units import SECOND

LIMIT_NS = 20 * SECOND
"""Without persistence mode nvidia-smi takes seconds for each GPU, and PowerShell starts slowly."""

_PLATFORM_MARKERS = ("/dev/dxg", "/dev/nvgpu", "/dev/nvhost-ctrl-gpu", "/.dockerenv", "/run/.containerenv")
_SETTINGS = r"^\W*(\[|(enabled|ldconfig|gpuSupport|safeMode)\s*=)"
_PRINT_WSLCONFIG = (
    "$p = Join-Path $env:USERPROFILE .wslconfig; "
    "if (Test-Path -LiteralPath $p) { Get-Content -LiteralPath $p }"
)


def gather(system: System, survey: Callable[[], Survey], limit_ns: int = LIMIT_NS) -> Readings:
    reader = Reader(system, limit_ns)
    probes = reader.take(_identity(reader))
    by_platform = {"linux": _linux, "jetson": _linux, "wsl1": _windows, "wsl2": _wsl}
    for_platform = by_platform[Readings(probes).platform]
    probes |= reader.take(_driver(reader) | for_platform(reader))
    return Readings(probes, survey())


def ask_sources() -> Survey:
    """Runs the sources for a moment, each in its child process and under the observer's time limits."""
    return survey_of(stage.survey()[0])


def survey_of(analysis: Analysis) -> Survey:
    coverage_log, host = analysis.coverage_log, analysis.process_table.host
    gpus = sorted((device.gpu for device in analysis.devices.values()), key=lambda gpu: gpu.place_in_order)
    watches = (w for gpu in gpus for kind in get_args(Kind) for w in coverage_log.intervals(gpu.uuid, kind))
    return Survey(
        in_host_pid_namespace=bool(host and host.shares_driver_pids),
        gpus=tuple(gpus),
        coverage=tuple(watch.coverage for watch in watches if not watch.broke_off),
        refusals=tuple(sorted(coverage_log.refusals.values(), key=lambda refusal: refusal.cause)),
        failures=tuple(gap.detail for gap in coverage_log.failures()),
        selftests=tuple(analysis.selftests.values()),
    )


def _identity(read: Reader) -> dict[str, Probe]:
    return {
        "kernel": read.kernel(),
        "/proc/version": read.file("/proc/version"),
        "os_release": only("^PRETTY_NAME=", read.file("/etc/os-release")),
        "tegra_release": read.file("/etc/nv_tegra_release"),
        "board_model": read.file("/proc/device-tree/model"),
        "board_compatible": read.file("/proc/device-tree/compatible"),
        **{path: read.access(path) for path in _PLATFORM_MARKERS},
        **{f"${name}": read.is_set(name) for name in ("KUBERNETES_SERVICE_HOST", "APPTAINER_NAME")},
    }


def _driver(read: Reader) -> dict[str, Probe]:
    return {
        "nvidia_smi": read.program("nvidia-smi"),
        "libcuda": read.child("libcuda"),
        **{f"${name}": read.variable(name) for name in ("LD_LIBRARY_PATH", "NVIDIA_DRIVER_CAPABILITIES")},
    }


def _linux(read: Reader) -> dict[str, Probe]:
    return {
        "driver_parameters": only("^RmProfilingAdminOnly", read.file("/proc/driver/nvidia/params")),
        "proc_mount": only(r"^\S+ /proc proc ", read.file("/proc/mounts")),
        "capabilities": only("^CapEff", read.file("/proc/self/status")),
        "ptrace_scope": read.file("/proc/sys/kernel/yama/ptrace_scope"),
        "/dev/nvidia-uvm-tools": read.access("/dev/nvidia-uvm-tools"),
        "borrowing": read.child("borrowing"),
    }


def _windows(read: Reader) -> dict[str, Probe]:
    return {
        "wsl_version": read.program("wsl.exe", "--version"),
        "wsl_distros": read.program("wsl.exe", "--list", "--verbose"),
    }


def _wsl(read: Reader) -> dict[str, Probe]:
    keys = {"graphics": fixes.GRAPHICS_KEY, "debugger": fixes.DEBUGGER_KEY, "profiler": fixes.PROFILER_KEY}
    keys["other_profiler"] = fixes.OTHER_PROFILER_KEY
    powershell = read.program("powershell.exe", "-NoProfile", "-NonInteractive", "-Command", _PRINT_WSLCONFIG)
    return {
        **_windows(read),
        **{
            f"registry_{name}": only("REG_DWORD", read.program("reg.exe", "query", key))
            for name, key in keys.items()
        },
        "binfmt": read.file("/proc/sys/fs/binfmt_misc/WSLInterop*"),
        "wsl.conf": only(_SETTINGS, read.file("/etc/wsl.conf")),
        ".wslconfig": only(_SETTINGS, powershell),
        "wsl_libraries": read.access("/usr/lib/wsl/lib/libcuda.so.1"),
        "ld.wsl.conf": read.file("/etc/ld.so.conf.d/ld.wsl.conf"),
        "adapters": read.child("adapters"),
        "nsys_settings": only("CuptiUseRawGpuTimestamps", read.file_named_by(read.program("nsys", "-z"))),
        "$SSH_CONNECTION": read.is_set("SSH_CONNECTION"),
    }
