"""Why faults cannot be had, and what would do instead."""

import errno

from gpuwitness.evidence.memory import MEMORY_KINDS, MemoryUnavailable
from gpuwitness.sources.faults import uvm

USE_NSYS = (
    "Nsight Systems can record them: `nsys profile --cuda-um-cpu-page-faults=true "
    "--cuda-um-gpu-page-faults=true -o faults JOB`, then `gpuwitness report faults.nsys-rep`."
)
_ALLOW_TRACING = (
    "In Docker add --cap-add SYS_PTRACE. For a job of another user, or with kernel.yama.ptrace_scope at 2, "
    "use `sudo gpuwitness run --user NAME --faults`."
)


def everyone(cause: str, remedy: str = USE_NSYS) -> MemoryUnavailable:
    return MemoryUnavailable(MEMORY_KINDS, cause, remedy)


def driver(version: str | None) -> MemoryUnavailable:
    if version is None:
        remedy = "This needs NVIDIA's Linux driver; in a container, pass the GPU in (docker run --gpus all)."
        return everyone("no NVIDIA kernel module shows its version in /proc or /sys", remedy)
    return everyone(f"they take driver {uvm.OLDEST_DRIVER} or later, and this is {version}")


def process(pid: int, error: Exception) -> MemoryUnavailable:
    cause, remedy = str(error), USE_NSYS
    if isinstance(error, OSError) and error.filename == uvm.TOOLS_DEVICE:
        cause = f"we cannot open {error.filename} ({error.strerror})"
        remedy = f"In a container, pass that device in. {USE_NSYS}"
    elif isinstance(error, PermissionError):
        cause = "we may not trace it, which copying its Unified Memory descriptor needs"
        remedy = _ALLOW_TRACING
    elif isinstance(error, OSError) and error.errno == errno.ENOSYS:
        cause = "the kernel lacks pidfd_getfd, which came with Linux 5.6"
    return MemoryUnavailable(MEMORY_KINDS, cause, remedy, pid)
