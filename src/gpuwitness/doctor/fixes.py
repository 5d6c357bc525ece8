"""The fixes, worded once for the checks of a machine and for pasted errors."""

from gpuwitness.doctor.findings import Fix

DEBUGGER_KEY = r"HKLM\SOFTWARE\NVIDIA Corporation\GPUDebugger"
GRAPHICS_KEY = r"HKLM\SYSTEM\CurrentControlSet\Control\GraphicsDrivers"
PROFILER_KEY = r"HKLM\SYSTEM\CurrentControlSet\Services\nvlddmkm\Global\NVTweak"
OTHER_PROFILER_KEY = r"HKLM\SYSTEM\CurrentControlSet\Services\nvlddmkm\Parameters\Global\NVTweak"
WSL_CONF, WSLCONFIG = "/etc/wsl.conf", r"%USERPROFILE%\.wslconfig"

_RESTART = "wsl --shutdown"
_UPDATE = ("wsl --update", _RESTART)
_COUNTERS_ON_WINDOWS = (
    "allow all users under Developer, Manage GPU Performance Counters in the NVIDIA Control Panel. "
    "sudo does not help."
)

UPDATE_WSL = Fix("Update WSL from a Windows terminal. The second command closes every distro.", _UPDATE)
UPDATE_WSL_AND_DRIVER = Fix(
    "Update NVIDIA's driver on Windows, and then WSL from a Windows terminal.", _UPDATE
)
UPDATE_WINDOWS_DRIVER = Fix("Update NVIDIA's driver on Windows. Install none inside the distro.")
UPGRADE_WINDOWS = Fix("If there is no trace, upgrade to Windows 11, or settle for `--accept sampled`.")
CONVERT_TO_WSL2 = Fix(
    "Convert the distro from a Windows terminal. `wsl --list` shows its name.", ("wsl --set-version NAME 2",)
)
ENABLE_DEBUGGER = Fix(
    "In a Windows terminal that was started as administrator:",
    (f'reg add "{DEBUGGER_KEY}" /v EnableInterface /t REG_DWORD /d 1 /f',),
)
RAISE_TIMEOUT = Fix(
    "If that happens, raise the limit in a Windows terminal that was started as administrator, and restart "
    "Windows. A hung kernel then freezes the screen for as long.",
    (f'reg add "{GRAPHICS_KEY}" /v TdrDelay /t REG_DWORD /d 60 /f',),
)
ALLOW_COUNTERS_ON_WINDOWS = Fix(f"On Windows, {_COUNTERS_ON_WINDOWS}")
ALLOW_COUNTERS_ON_LINUX = Fix(
    "Run the profiler as root (in a container add --cap-add SYS_ADMIN). To allow everyone, put "
    "`options nvidia NVreg_RestrictProfilingToAdminUsers=0` into the host's /etc/modprobe.d/profiling.conf, "
    "and reboot."
)
ALLOW_COUNTERS = Fix(f"{ALLOW_COUNTERS_ON_LINUX.remedy} Under WSL2, {_COUNTERS_ON_WINDOWS}")
NSYS_TIMESTAMPS = Fix(
    "Under WSL2, let CUPTI convert the timestamps, which makes them less exact:",
    ('mkdir -p "$(dirname "$(nsys -z)")"', 'echo CuptiUseRawGpuTimestamps=false >> "$(nsys -z)"'),
)
REMOVE_LINUX_DRIVER = Fix(
    "Remove NVIDIA's Linux driver from the distro, and its folder from LD_LIBRARY_PATH. Install only "
    "cuda-toolkit-* packages: cuda, cuda-12-x and cuda-drivers bring the driver back."
)
REMOVE_STUB = Fix(
    "Take the stubs folder out of LD_LIBRARY_PATH and /etc/ld.so.conf.d. It is only for linking."
)
USE_WDDM = Fix(
    "WSL2 needs a GeForce or workstation GPU in WDDM mode. If the card has that mode, switch to it in a "
    "Windows terminal that was started as administrator, and restart Windows.",
    ("nvidia-smi -dm 0",),
)
RESTORE_INTEROP = Fix(
    "Check that /etc/wsl.conf does not turn [interop] off, and update WSL from a Windows terminal.", _UPDATE
)
RUN_IN_DISTRO = Fix(
    "Run gpuwitness in the distro, with the container as its job:",
    ("gpuwitness run -- docker run --gpus all IMAGE",),
)
OBSERVE_AS_ROOT = Fix(
    "Observe as root, and run the job as yourself:",
    ('sudo "$(command -v gpuwitness)" run --user "$USER" -- JOB',),
)
LOAD_NEW_MODULE = Fix("Reboot. If the error stays, two drivers are installed: remove all but one.")
RESET_GPU = Fix(
    "End its processes and reset it, or reboot. If the error returns, ask the card's vendor.",
    ("sudo nvidia-smi --gpu-reset -i INDEX",),
)
CONNECT_POWER = Fix("Turn the machine off, and plug in all of the card's power cables.")
PASS_GPU = Fix("Start the container with --gpus all.")
GRANT_CAPABILITIES = Fix("Start the container with -e NVIDIA_DRIVER_CAPABILITIES=compute,utility.")
PAUSE_DCGM = Fix(
    "End any other profiler. Pause DCGM, or stop dcgm-exporter, until you are done:",
    ("dcgmi profile --pause", "dcgmi profile --resume"),
)
PROFILE_UNDER_WSL = Fix(
    "Under WSL2, profilers need driver 525 on Windows 11, or 545 and build 19044 on Windows 10. Update those "
    "and the profiler, and allow access to the performance counters in the NVIDIA Control Panel."
)
NAME_PROGRAM = Fix("Give the program's full path. For a script, put its interpreter first.")
RUN_SELFTEST = Fix("While nobody else uses the GPU:", ("gpuwitness selftest",))
RUN_DOCTOR = Fix("On that machine, this tells the causes apart:", ("gpuwitness doctor",))


def restore_setting(setting: str, file: str) -> Fix:
    return Fix(f"Remove {setting} from {file}, and restart WSL from a Windows terminal.", (_RESTART,))


def use_packaged_kernel(version: str) -> Fix:
    remedy = f"WSL has {version} ready: remove any kernel= line from {WSLCONFIG}. {UPDATE_WSL.remedy}"
    return Fix(remedy, _UPDATE)
