"""Errors of Nsight Systems. Sources: its user guide and release notes, and users' reports."""

from gpuwitness.doctor import fixes
from gpuwitness.doctor.findings import Fix
from gpuwitness.doctor.symptoms import Symptom

ERRORS = (
    Symptom(
        "nsys",
        ["Nsight Systems ... hasn't been installed with CUDA Toolkit"],
        "The toolkit's nsys is only a script, and did not find the version of Nsight Systems that it starts.",
        Fix(
            "Install Nsight Systems if it is missing, and put its own folder first on the PATH. It is "
            "usually /opt/nvidia/nsight-systems/VERSION/bin."
        ),
    ),
    Symptom(
        "nsys",
        ["does not contain CUDA kernel data"],
        "nsys recorded no kernel. Either none ran, nsys is older than the driver, or, as is common under "
        "WSL2, it could not convert the GPU's timestamps.",
        fixes.NSYS_TIMESTAMPS,
    ),
    Symptom(
        "page_faults",
        ["does not contain CUDA Unified Memory CPU page faults data"],
        "nsys skips its Unified Memory summaries when a file has no CPU faults, even one full of GPU faults. "
        "It records faults only with --cuda-um-cpu-page-faults=true and --cuda-um-gpu-page-faults=true.",
        Fix("This shows what the file does hold:", ("gpuwitness report FILE.sqlite",)),
        status="note",
    ),
)
