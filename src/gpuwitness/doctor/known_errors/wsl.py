"""Errors of WSL itself. Source: users' reports in Microsoft's WSL repository."""

from gpuwitness.doctor import fixes
from gpuwitness.doctor.findings import Fix
from gpuwitness.doctor.symptoms import Symptom

ERRORS = (
    Symptom(
        "interop",
        [".exe ... Exec format error", "Exec format error ... .exe"],
        "The distro cannot start Windows programs.",
        fixes.RESTORE_INTEROP,
    ),
    Symptom(
        "adapters",
        ["dxgkio_query_adapter_info: Ioctl failed", "dxgkio_is_feature_enabled: Ioctl failed"],
        "Windows declined a query about the GPU. WSL2 logs this at every boot, also where CUDA works, so it "
        "is no sign of a fault.",
        Fix("None is needed. If CUDA does fail, this looks for the cause:", ("gpuwitness doctor",)),
        status="note",
    ),
    Symptom(
        "cuda_library",
        ["libcuda.so.1 is not a symbolic link"],
        "This warning of ldconfig's is harmless under WSL2.",
        status="note",
    ),
)
