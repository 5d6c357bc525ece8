"""Nsight Compute's failures to start. Those that it shares with other profilers are in cupti.py.

Sources: the messages of ncu 2026.1, the FAQ of its profiling guide, and its release notes.
"""

from gpuwitness.doctor import fixes
from gpuwitness.doctor.findings import Fix
from gpuwitness.doctor.symptoms import Symptom
from gpuwitness.sources.nvidia.refusals import INSTALL_DRIVER

_ANY_CAUSE = ("ncu", "profiler", "cuda", "cuda_library")

ERRORS = (
    Symptom(
        "ncu",
        ["a driver resource was unavailable"],
        "ncu could not reserve the GPU's performance counters. Usually DCGM or another profiler has them.",
        fixes.PAUSE_DCGM,
    ),
    Symptom(
        "ncu",
        ["Nsight Compute failed to connect to the CUDA driver"],
        "ncu found no working libcuda.so.1: there is no driver, or the toolkit's stub is loaded.",
        Fix(f"{fixes.REMOVE_STUB.remedy} If there is no driver: {INSTALL_DRIVER}"),
    ),
    Symptom(
        "ncu",
        [
            "Cuda driver is not compatible with Nsight Compute",
            "Check that a compatible driver library is loaded",
            "==ERROR== LibraryNotLoaded",
            "Failed to load Nsight Compute CUDA modules",
        ],
        "This ncu does not fit the driver.",
        Fix("Update the driver, or use the ncu of the CUDA version that `nvidia-smi` shows."),
    ),
    Symptom(
        "ncu",
        ["Profiling is not supported with Multi-Process Server"],
        "The job is an MPS client, which ncu cannot profile in this mode.",
        Fix("Stop MPS while you profile:", ("echo quit | nvidia-cuda-mps-control",)),
    ),
    Symptom(
        "ncu",
        [
            "Profiling is not supported on device",
            "Profiling is not supported on this device",
            "Profiling is not supported on the specific SKU",
            "Skipping unsupported chip",
        ],
        "This ncu does not support the GPU.",
        Fix(
            "Use a newer ncu for a new GPU, or an older one for an old GPU. This lists what it supports:",
            ("ncu --list-chips",),
        ),
        explained_by=("profiler",),
    ),
    Symptom(
        "ncu",
        ["Cannot lock GPU clock frequencies on MIG"],
        "ncu locks the GPU's clocks, which a MIG instance may not do.",
        Fix("Add --clock-control none."),
    ),
    Symptom(
        "ncu",
        [
            "Failed to open/create lock file",
            "==ERROR== ... Failed to open lock file",
            "InterprocessLockFailed",
        ],
        "ncu cannot write its lock file in the temporary folder. Often another user owns it.",
        Fix(
            "Have its owner remove it. If nobody else profiles on this machine, set TMPDIR to a folder of "
            "yours."
        ),
    ),
    Symptom(
        "ncu",
        [
            "Could not deploy stock section files",
            "Could not determine user home directory for section deployment",
        ],
        "ncu cannot write to your home folder, and uses the sections in its installation.",
        Fix("To end the warning, set HOME to a folder that you can write to."),
        status="note",
    ),
    Symptom(
        "ncu",
        ["does not exist or is not an executable. Please make sure"],
        "ncu cannot find or execute the program.",
        fixes.NAME_PROGRAM,
    ),
    Symptom(
        "ncu",
        ["==ERROR== Unknown Error on device", "Failed to prepare kernel for profiling"],
        "The driver refused to profile, without a cause. Usually ncu and the driver do not fit each other, "
        "or the system is not supported.",
        Fix(f"Use the ncu of the CUDA version that `nvidia-smi` shows. {fixes.PROFILE_UNDER_WSL.remedy}"),
        explained_by=_ANY_CAUSE,
    ),
    Symptom(
        "ncu",
        ["==ERROR== The application returned an error code"],
        "The program itself failed, or ncu ended it after an earlier error.",
        Fix("Check that it runs without ncu."),
        explained_by=_ANY_CAUSE,
    ),
    Symptom(
        "ncu",
        ["No kernels were profiled", "Failed to connect. The target process may have exited"],
        "ncu saw no kernel. None ran, a filter matched none, or they ran in a child process.",
        Fix("Add --target-processes all, and check --kernel-name and --launch-skip."),
        explained_by=_ANY_CAUSE,
    ),
)
