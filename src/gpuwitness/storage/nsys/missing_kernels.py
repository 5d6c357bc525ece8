"""Why an export has no kernels, as far as it shows."""

from gpuwitness.storage.nsys import diagnostics
from gpuwitness.storage.nsys.export import CALLS, Export

_WSL2_REMEDY = (
    "Under WSL2, let CUPTI convert the timestamps, which makes them less exact, and record again: "
    'mkdir -p "$(dirname "$(nsys -z)")" && echo CuptiUseRawGpuTimestamps=false >> "$(nsys -z)"'
)


def has_launches(export: Export) -> bool:
    names = "SELECT id FROM StringIds WHERE value GLOB 'cu*Launch*' AND value NOT GLOB '*HostFunc*'"
    return bool(export.select(CALLS, "1", f"WHERE {export.column(CALLS, 'nameId')} IN ({names}) LIMIT 1"))


def cause_and_remedy(export: Export) -> tuple[str, str]:
    has_calls = bool(export.select(CALLS, "1", "LIMIT 1"))
    settings = export.settings("META_DATA_CAPTURE", "COLLECT_CUDA_TRACE")
    if not has_calls and "true" not in settings:
        cause = "nsys was not asked to trace CUDA" if settings else "the export has no CUDA calls or kernels"
        return cause, "Record with nsys profile --trace=cuda --gpuctxsw=true."
    if has_launches(export):
        cause = "nsys recorded the launches of kernels, but no kernel"
        remedy = "Let the job call cudaDeviceSynchronize() and end normally, so that nsys gets its records."
    elif has_calls:
        cause = "the export has CUDA calls, but none that launches a kernel"
        remedy = "Check that nsys records the process and the period that use the GPU."
    else:
        cause = "nsys traced CUDA, and recorded no call or kernel"
        remedy = "Check that the job uses CUDA and ends normally, and that nsys is as new as the driver."
    if warnings := diagnostics.cuda_warnings(export):
        cause += "; nsys says " + " and ".join(f'"{warning}"' for warning in warnings)
    if any(diagnostics.NEWER_DRIVER in warning for warning in warnings):
        remedy = "Record with a release of Nsight Systems that supports this driver."
    elif has_launches(export) and _is_wsl2(export):
        cause, remedy = f"{cause}, as happens under WSL2", _WSL2_REMEDY
    return cause, remedy


def _is_wsl2(export: Export) -> bool:
    kernels = export.settings("TARGET_INFO_SYSTEM_ENV", "KernelVersion")
    return any("microsoft" in each.lower() for each in kernels)
