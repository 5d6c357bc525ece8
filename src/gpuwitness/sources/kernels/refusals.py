"""Why kernels cannot be had, and what would help."""

from collections.abc import Iterator
from enum import IntEnum

from gpuwitness.evidence.activity import ActivitiesUnavailable

_INSTALL_CUPTI = (
    "Install it beside the job or beside gpuwitness: `pip install nvidia-cuda-cupti` for CUDA 13, or "
    "nvidia-cuda-cupti-cu12 for CUDA 12. Or name its folder in GPUWITNESS_CUPTI_PATH."
)
_USE_THEIRS = (
    "Leave out --kernels or the other tool. gpuwitness report reads the files of PyTorch and Nsight Systems."
)

NO_LIBRARY = (
    "this installation of gpuwitness lacks its C library",
    "Install a C compiler and run `python -m gpuwitness.sources.kernels.build`, or install our wheel.",
)
ALREADY_INJECTED = ("CUDA_INJECTION64_PATH is taken by another tool", _USE_THEIRS)
JETSON_NEEDS_ROOT = (
    "on a Jetson CUPTI needs root, and can crash a job that lacks it",
    "Run the job as root, or leave out --kernels.",
)
NOBODY_CAME = (
    "no process of the job loaded our library",
    "The job must use CUDA, keep CUDA_INJECTION64_PATH and GPUWITNESS_KERNELS in its environment, and share "
    "our files and network namespace. For a container, run gpuwitness inside it.",
)
CANNOT_ATTACH = (
    "--kernels cannot attach to a process that is already running, or that the command did not start",
    "The driver loads our library only as a process starts CUDA. Start it with `gpuwitness run --kernels -- "
    "COMMAND`, inside its container if it has one, or leave out --kernels.",
)


class Ending(IntEnum):
    """The library's last word."""

    EXITED = 0
    NO_CUPTI = 1
    REFUSED = 2
    TAKEN = 3
    GAVE_WAY = 4
    CANNOT_GIVE_WAY = 5
    EXITED_UNFLUSHED = 6


_WORDING = {
    Ending.NO_CUPTI: ("it found no CUPTI that suits its driver", _INSTALL_CUPTI),
    Ending.REFUSED: (
        "CUPTI answered {detail}",
        "It may be older than the GPU, or newer than the driver. " + _INSTALL_CUPTI,
    ),
    Ending.TAKEN: ("another tool has CUPTI, which serves one at a time", _USE_THEIRS),
    Ending.GAVE_WAY: (
        "it began to use CUPTI itself, as torch.profiler does, and from then on we left CUPTI to it",
        "Give its PyTorch trace beside the capture: gpuwitness report CAPTURE TRACE",
    ),
    Ending.CANNOT_GIVE_WAY: (
        "it may not write to /proc/self/mem, which we need to keep out of the way of its own profiler",
        "Profile it with torch.profiler, and give the trace beside the capture.",
    ),
}


def of_process(pid: int, ending: Ending, detail: str) -> Iterator[ActivitiesUnavailable]:
    """Nothing, if it merely exited."""
    if ending in _WORDING:
        cause, remedy = _WORDING[ending]
        yield ActivitiesUnavailable(pid, cause.format(detail=detail), remedy)
