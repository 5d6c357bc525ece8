"""Why the driver would not give us something, and what to do about it."""

from gpuwitness.evidence.coverage import Kind, Unavailable
from gpuwitness.sources.nvidia import NEWEST_DRIVER, major_of
from gpuwitness.sources.nvidia.ring import BindRefused
from gpuwitness.sources.nvidia.rm import OLDEST_DRIVER
from gpuwitness.sources.nvidia.traced_gpu import HasMig

INSTALL_DRIVER = (
    "Install NVIDIA's driver (under WSL, on Windows only); in a container, pass the GPU in (--gpus all)."
)
ACCEPT_SAMPLED = "`--accept sampled` settles for NVML's samples, which miss short work."
CHECK_KERNEL_LOG = "Look for Xid errors in the kernel log (dmesg)."

_BIND_REASONS = {
    1: ("this GPU is too old to have one", ACCEPT_SAMPLED),
    2: (
        "the driver has the trace turned off, as with confidential computing or RMCtxswLog=0",
        ACCEPT_SAMPLED,
    ),
    3: ("the driver has none for this MIG instance or this kind of vGPU", "Use a whole GPU."),
    4: ("the driver shows it only to administrators", "Use `sudo gpuwitness run --user NAME`."),
    5: ("this vGPU's host has not enabled profiling", "Ask its administrator to, or use a whole GPU."),
}


def trace(gpu: str | None, error: Exception, driver: str | None) -> Unavailable:
    if isinstance(error, HasMig):
        return Unavailable(gpu, "trace", "the GPU is split into MIG instances", "Use a GPU that has MIG off.")
    if isinstance(error, BindRefused) and error.reason in _BIND_REASONS:
        return Unavailable(gpu, "trace", *_BIND_REASONS[error.reason])
    if isinstance(error, FileNotFoundError):
        return Unavailable(gpu, "trace", f"{error.filename} does not exist", INSTALL_DRIVER)
    if isinstance(error, PermissionError) and error.filename:
        remedy = "Join the group that owns it, often `video`, or give the container this GPU."
        return Unavailable(gpu, "trace", f"we may not open {error.filename}", remedy)
    if major_of(driver) > NEWEST_DRIVER:
        remedy = f"Drivers after {NEWEST_DRIVER} may have changed this call. Look for a newer gpuwitness."
    else:
        remedy = f"A sandbox such as gVisor does not pass this call on. {CHECK_KERNEL_LOG}"
    return Unavailable(gpu, "trace", f"{error} (driver {driver or 'unknown'})", f"{remedy} {ACCEPT_SAMPLED}")


def old_driver(driver: str | None) -> Unavailable:
    remedy = f"Upgrade the driver to {OLDEST_DRIVER} or later. {ACCEPT_SAMPLED}"
    return Unavailable(None, "trace", f"driver {driver} is too old", remedy)


def trace_broke(gpu: str, error: Exception) -> Unavailable:
    if isinstance(error, HasMig):
        return trace(gpu, error, None)
    return Unavailable(gpu, "trace", f"it broke off: {error}", CHECK_KERNEL_LOG)


def released(gpu: str, kind: Kind) -> Unavailable:
    cause = "the GPU was idle, so we have closed it to let it sleep"
    return Unavailable(gpu, kind, cause, "It is observed again when it wakes.")


_NVML_REASONS = {
    3: ("NVML does not support this here", "Only the trace can show who used this GPU."),
    4: ("NVML denies us access", "Join the group that owns /dev/nvidia*, or run as root."),
    9: ("the NVIDIA kernel module is not loaded", INSTALL_DRIVER),
    12: ("libnvidia-ml.so.1 was not found", INSTALL_DRIVER),
    15: ("the GPU has fallen off the bus", f"{CHECK_KERNEL_LOG} It needs a reset or a reboot."),
    18: ("NVML and the kernel module differ in version", "Reboot to finish the driver's upgrade."),
    999: (
        "NVML reports an unknown error",
        "A container loses its GPUs when its host runs `systemctl daemon-reload`: restart it. "
        + CHECK_KERNEL_LOG,
    ),
}


def nvml(gpu: str | None, kind: Kind, code: int | None, text: str) -> Unavailable:
    return Unavailable(gpu, kind, *_NVML_REASONS.get(code or 0, (text, CHECK_KERNEL_LOG)))
