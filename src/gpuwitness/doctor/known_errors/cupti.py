"""Errors of CUPTI, the library beneath torch.profiler, TensorFlow's and JAX's profilers, and nsys.

Sources: cupti_result.h, and the compatibility section of CUPTI's manual.
"""

from gpuwitness.doctor import fixes
from gpuwitness.doctor.findings import Fix
from gpuwitness.doctor.symptoms import Symptom

HINTS = ["If you see CUPTI_ERROR_INSUFFICIENT_PRIVILEGES"]
"""PyTorch prints this after any failure of CUPTI's, so it is no sign of the error that it names."""

ERRORS = (
    Symptom(
        "profiler",
        ["CUPTI_ERROR_INSUFFICIENT_PRIVILEGES", "NVPA_STATUS_INSUFFICIENT_PRIVILEGE", "ERR_NVGPUCTRPERM"],
        "The driver keeps the GPU's performance counters for administrators.",
        fixes.ALLOW_COUNTERS,
    ),
    Symptom(
        "profiler",
        ["CUPTI_ERROR_INVALID_DEVICE"],
        "CUPTI does not recognise this GPU, so no kernel is recorded. Usually it is older than the GPU or, "
        "under WSL2, does not fit the driver.",
        Fix(
            "Use a build of the framework for a newer CUDA, which brings a newer CUPTI, and update the "
            "driver."
        ),
    ),
    Symptom(
        "profiler",
        ["CUPTI_ERROR_NOT_INITIALIZED"],
        "CUPTI could not connect to the driver, so no kernel is recorded. Usually it is newer than the "
        "driver.",
        Fix(
            "Update the driver until `nvidia-smi` shows at least the framework's CUDA version, or use a "
            "build for an older CUDA. Check that LD_LIBRARY_PATH brings in no other libcupti."
        ),
    ),
    Symptom(
        "profiler",
        ["CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED", "CUPTI_ERROR_DISABLED"],
        "Two profilers or debuggers are in one process, such as torch.profiler under nsys.",
        Fix("Use one at a time. `gpuwitness run` loads nothing into a job, and works beside either."),
    ),
    Symptom(
        "profiler",
        ["CUPTI_ERROR_HARDWARE_BUSY"],
        "Another program has reserved the GPU's performance counters, often DCGM.",
        fixes.PAUSE_DCGM,
    ),
    Symptom(
        "profiler",
        [
            "CUPTI_ERROR_VIRTUALIZED_DEVICE_NOT_SUPPORTED",
            "CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES",
        ],
        "This virtual GPU cannot be profiled, or its hypervisor does not allow it.",
        Fix(
            "Have profiling enabled for this VM on the hypervisor, or use a GPU that is passed through whole."
        ),
    ),
    Symptom(
        "profiler",
        [
            "CUPTI_ERROR_LEGACY_PROFILER_NOT_SUPPORTED",
            "CUPTI_ERROR_OLD_PROFILER_API_INITIALIZED",
            "nvprof is not supported on devices with compute capability",
        ],
        "The tool uses CUPTI's old event and metric API. That does not work on Turing or later, nor beside "
        "the new API.",
        Fix("Use a newer release of the tool. In place of nvprof, use nsys for traces and ncu for counters."),
    ),
    Symptom(
        "profiler",
        ["CUPTI_ERROR_CONFIDENTIAL_COMPUTING_NOT_SUPPORTED"],
        "Confidential computing forbids profiling and tracing.",
        Fix("Profile on a GPU that has confidential computing off."),
    ),
    Symptom(
        "profiler",
        ["CUPTI_ERROR_CMP_DEVICE_NOT_SUPPORTED", "ERR_NVCMPGPU"],
        "NVIDIA's mining cards (CMP) cannot be profiled.",
        Fix("Use another GPU."),
    ),
    Symptom(
        "profiler",
        ["CUPTI_ERROR_MIG_DEVICE_NOT_SUPPORTED"],
        "This kind of profiling does not work on a MIG instance.",
        Fix("Use a GPU that has MIG off."),
    ),
    Symptom(
        "profiler",
        ["CUPTI_ERROR_SLI_DEVICE_NOT_SUPPORTED", "is part of an active SLI group"],
        "A GPU in an SLI group cannot be profiled.",
        Fix("Turn SLI off."),
    ),
    Symptom(
        "profiler",
        ["CUPTI_ERROR_WSL_DEVICE_NOT_SUPPORTED", "as it uses the Windows Subsystem for Linux"],
        "This profiler, driver or Windows is too old for profiling under WSL2.",
        fixes.PROFILE_UNDER_WSL,
    ),
    Symptom(
        "profiler",
        ["CUPTI could not be loaded", "libcupti.so ... cannot open shared object file"],
        "libcupti cannot be loaded in the version that the program was built for.",
        Fix(
            "Install that version, and add its folder to LD_LIBRARY_PATH. A toolkit has it in "
            "extras/CUPTI/lib64."
        ),
    ),
    Symptom(
        "profiler",
        [
            "CUPTI initialization failed",
            "CUPTI_ERROR_NOT_SUPPORTED",
            "CUPTI_ERROR_UNKNOWN",
            "cuptiGetTimestamp: error",
            "cuptiSubscribe: error",
            "CuptiErrorManager is disabling profiling",
            "Failed to load libcupti",
        ],
        "CUPTI failed without an exact cause, so the profile may lack its kernels.",
        Fix(
            "Check that libcupti can be loaded, that it is of the CUDA version that the framework was built "
            "for, and that `nvidia-smi` shows at least that version."
        ),
        explained_by=("profiler",),
    ),
)
