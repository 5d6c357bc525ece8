"""JAX's own errors about CUDA. Sources: its installation guide, and its issue tracker."""

from gpuwitness.doctor.findings import Fix
from gpuwitness.doctor.symptoms import Symptom

_ANY_CAUSE = ("kernel_module", "nvidia_smi", "container", "cuda", "cuda_library")
_INSTALL = Fix(
    "Unset LD_LIBRARY_PATH, which overrides the libraries from pip, and install JAX with them. With driver "
    "580 or later, cuda13 works too.",
    ('pip install --upgrade "jax[cuda12]"',),
)

ERRORS = (
    Symptom(
        "cuda_library",
        ["but JAX was built against version", "Unable to use CUDA because of the following issues"],
        "JAX found CUDA libraries that are older than it needs, or not all of them.",
        _INSTALL,
    ),
    Symptom(
        "cuda",
        [
            "a CUDA-enabled jaxlib is not installed",
            "CUDA backend failed to initialize",
            "Unable to initialize backend 'cuda'",
            "No GPU/TPU found, falling back to CPU",
        ],
        "JAX runs without the GPU. Usually its CUDA plugin is missing, or cannot load its libraries.",
        _INSTALL,
        explained_by=_ANY_CAUSE,
    ),
)
