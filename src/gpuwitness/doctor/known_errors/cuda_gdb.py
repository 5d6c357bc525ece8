"""Errors of cuda-gdb. Source: users' reports from WSL2."""

from gpuwitness.doctor import fixes
from gpuwitness.doctor.symptoms import Symptom

ERRORS = (
    Symptom(
        "wsl_kernel",
        ["get_elf_image ... Failed to read the ELF image handle"],
        "cuda-gdb could not read the GPU's code. Under WSL2 an old kernel does this: it failed on 5.10.16.3 "
        "and worked on 5.15.153.1. Reinstalling the driver does not help.",
        fixes.UPDATE_WSL,
    ),
    Symptom(
        "windows_driver",
        ["Failed to suspend device for CUDA device ... error=CUDBG_ERROR_INTERNAL"],
        "cuda-gdb could not stop the GPU. Under WSL2 this was seen with driver 528.02; debuggers need 535.",
        fixes.UPDATE_WINDOWS_DRIVER,
    ),
)
