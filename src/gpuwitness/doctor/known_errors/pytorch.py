"""PyTorch's own errors about CUDA. Those that only reword an error of CUDA's are in cuda.py.

Source: torch/cuda/__init__.py.
"""

from gpuwitness.doctor.findings import Fix
from gpuwitness.doctor.symptoms import Symptom

ERRORS = (
    Symptom(
        "cuda",
        ["Torch not compiled with CUDA enabled"],
        "This PyTorch was built without CUDA, so no driver can help.",
        Fix("Uninstall it, and install a CUDA build. In one, torch.version.cuda is not None."),
    ),
    Symptom(
        "cuda",
        ["Cannot re-initialize CUDA in forked subprocess"],
        "The process was forked from one that had already used CUDA.",
        Fix('Call multiprocessing.set_start_method("spawn"), or start the workers before any CUDA call.'),
    ),
)
