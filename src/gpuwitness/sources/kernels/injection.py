"""The supervisor's part: the source to start, and the environment that leads the job to it."""

import glob
import os
import sys
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gpuwitness.sources.jetson import UUID
from gpuwitness.sources.jetson.board import is_nvgpu
from gpuwitness.sources.kernels import build, refusals
from gpuwitness.sources.ranks import RANK_VARIABLES
from gpuwitness.sources.source import SourceSpec

_IN_PACKAGES = ("nvidia/cu[0-9]*/lib", "nvidia/cuda_cupti/lib")
_IN_TOOLKIT = ("extras/CUPTI/lib64", "lib64", "lib", "targets/*/lib")


class Injection(NamedTuple):
    """What `run --kernels` needs."""

    source: SourceSpec
    environment: Mapping[bytes, bytes]


def plan(environment: Mapping[bytes, bytes], job_uid: int, attaches: bool = False) -> Injection:
    """Where it cannot work, the job's environment stays as it is, and the source says why."""
    address, is_jetson = f"gpuwitness-{os.urandom(12).hex()}", is_nvgpu()
    refusal = None
    if not build.LIBRARY.exists():
        refusal = refusals.NO_LIBRARY
    elif environment.get(b"CUDA_INJECTION64_PATH"):
        refusal = refusals.ALREADY_INJECTED
    elif is_jetson and job_uid:
        refusal = refusals.JETSON_NEEDS_ROOT
    else:
        more = {
            "CUDA_INJECTION64_PATH": str(build.LIBRARY),
            "GPUWITNESS_KERNELS": address,
            "GPUWITNESS_KERNELS_FOLDERS": ":".join(dict.fromkeys(_cupti_folders(environment))),
            "GPUWITNESS_KERNELS_RANK": ":".join(RANK_VARIABLES),
        }
        if b"NVTX_INJECTION64_PATH" not in environment:
            more["NVTX_INJECTION64_PATH"] = str(build.LIBRARY)
        environment = {**environment, **{name.encode(): os.fsencode(value) for name, value in more.items()}}
    only_gpu = UUID if is_jetson else None
    arguments = {
        "address": address,
        "uid": job_uid,
        "refusal": refusal,
        "only_gpu": only_gpu,
        "attaches": attaches,
    }
    source = SourceSpec("kernels", "gpuwitness.sources.kernels.source:KernelSource", arguments)
    return Injection(source, environment)


def _cupti_folders(environment: Mapping[bytes, bytes]) -> Iterator[str]:
    """For a process that has no CUPTI of its own."""
    named = (environment.get(name) for name in (b"CUDA_HOME", b"CUDA_PATH", b"CONDA_PREFIX"))
    toolkits = [*(os.fsdecode(root) for root in named if root), "/usr/local/cuda", "/opt/cuda"]
    toolkits += sorted(glob.glob("/usr/local/cuda-*"), reverse=True)
    for roots, places in ((filter(os.path.isabs, sys.path), _IN_PACKAGES), (toolkits, _IN_TOOLKIT)):
        for root in roots:
            for place in places:
                yield from map(os.path.dirname, glob.glob(f"{glob.escape(root)}/{place}/libcupti.so.*"))
