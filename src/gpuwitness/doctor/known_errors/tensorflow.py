"""TensorFlow's own errors about CUDA. Sources: its installation guide, and its issue tracker."""

from gpuwitness.doctor.findings import Fix
from gpuwitness.doctor.symptoms import Symptom

ERRORS = (
    Symptom(
        "cuda_library",
        ["Cannot dlopen some GPU libraries"],
        "TensorFlow runs without the GPU, because it lacks a CUDA library in the version that it needs.",
        Fix("Install it together with those libraries:", ('pip install "tensorflow[and-cuda]"',)),
        explained_by=("cuda_library",),
    ),
)
