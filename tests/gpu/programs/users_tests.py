"""A user's own tests, for `pytest --gpuwitness`. The context exists before the first begins.

MILLIONS is the number of elements that `test_add` times.
"""

import os

import torch
import triton
import triton.language as tl

import gpuwitness

data = torch.zeros(int(os.environ["MILLIONS"]) << 20, device="cuda")


@triton.jit
def double(address, BLOCK: tl.constexpr):
    at = address + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(at, 2 * tl.load(at))


def test_sum():
    assert data.sum().item() == 0


def test_add(gpu_bench):
    assert gpu_bench(lambda: data.add_(1)).median_ns


def test_compare():
    half = data[: len(data) // 2]
    found = gpuwitness.compare(lambda: half.add_(1), lambda: data.add_(1))
    assert found.verdict == "slower" and 1.9 < found.ratio < 2.1


def test_autotuner():
    """With `-W error`, `do_bench` raises if it vouches for no call."""
    configs = [triton.Config({"BLOCK": block}) for block in (32, 1024)]
    tuned = triton.autotune(configs, key=[], do_bench=gpuwitness.do_bench)(double)
    tuned[lambda meta: (len(data) // meta["BLOCK"],)](data)
    assert tuned.best_config.kwargs == {"BLOCK": 1024}
