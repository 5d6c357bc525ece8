"""The errors that `doctor --explain` knows: a table for each tool or library, with its sources at the top."""

from collections.abc import Iterator

from gpuwitness.doctor import symptoms
from gpuwitness.doctor.findings import Finding
from gpuwitness.doctor.known_errors import (
    compute_sanitizer,
    containers,
    cuda,
    cuda_gdb,
    cupti,
    jax,
    kernel_module,
    ncu,
    nsys,
    nvml,
    pytorch,
    tensorflow,
    wsl,
)

_LOWEST_LAYER_FIRST = (
    wsl,
    kernel_module,
    nvml,
    containers,
    cuda,
    pytorch,
    tensorflow,
    jax,
    cupti,
    ncu,
    nsys,
    cuda_gdb,
    compute_sanitizer,
)
ERRORS = [error for table in _LOWEST_LAYER_FIRST for error in table.ERRORS]
"""A cause comes before its consequences, which `Symptom.explained_by` relies on."""


def recognise(text: str) -> Iterator[Finding]:
    return symptoms.find(ERRORS, text, ignoring=cupti.HINTS)
