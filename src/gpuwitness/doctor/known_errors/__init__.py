"""The errors that `doctor --explain` knows: a table for each tool or library, with its sources at the top."""

from collections.abc import Iterator
from importlib import import_module

from gpuwitness.doctor import symptoms
from gpuwitness.doctor.findings import Finding
from gpuwitness.doctor.known_errors import cupti

_RUNTIME = "wsl", "jetson", "kernel_module", "nvml", "containers", "cuda", "frameworks"
_TOOLS = "cupti", "ncu", "nsys", "cuda_gdb", "compute_sanitizer"
ERRORS = [error for name in (*_RUNTIME, *_TOOLS) for error in import_module(f"{__name__}.{name}").ERRORS]
"""The lowest layer first: a cause comes before its consequences, which `Symptom.explained_by` relies on."""


def recognise(text: str) -> Iterator[Finding]:
    return symptoms.find(ERRORS, text, ignoring=cupti.HINTS)
