"""PyTorch's, TensorFlow's and JAX's own errors about CUDA. Rewordings of CUDA's are in cuda.py.

Sources: torch/cuda/__init__.py, and the installation guides and issue trackers of the other two.
"""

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
    Symptom(
        "cuda_library",
        ["Cannot dlopen some GPU libraries"],
        "TensorFlow runs without the GPU, because it lacks a CUDA library in the version that it needs.",
        Fix("Install it together with those libraries:", ('pip install "tensorflow[and-cuda]"',)),
        explained_by=("cuda_library",),
    ),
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
