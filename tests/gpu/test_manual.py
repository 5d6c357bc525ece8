"""The manual's Python examples that need a GPU. `tests/api/` runs the others."""

import json
import subprocess
import sys

import pytest

from tests.gpu.test_other_engines import needs
from tests.support import gpu
from tests.support.manual import examples

pytestmark = pytest.mark.gpu

TRITON = """
import gpuwitness, torch, triton, triton.language as tl

configs = [triton.Config(dict(BLOCK=block)) for block in (128, 1024)]

{decorator}@triton.jit
def fill(data, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(data + at, 1.0, mask=at < size)

data = torch.zeros(1 << 24, device="cuda")
fill[lambda meta: (triton.cdiv(len(data), meta["BLOCK"]),)](data, len(data))
print(int(data.sum()))
"""
PROBED = """
import cupy

source = '''#include "gpuwitness_probe.cuh"
extern "C" __global__ void work(float* data, gpuwitness::BlockLog* log) {
  gpuwitness::BlockProbe probe(log, "work");
  data[blockIdx.x] = 1;
}'''
grid, block, data = (64,), (32,), cupy.zeros(64, cupy.float32)
"""


def output_of(folder, program, *command):
    (folder / "test_example.py").write_text(program)
    line = [sys.executable, *command, "test_example.py"]
    return subprocess.check_output(line, cwd=folder, text=True, timeout=120)


@pytest.mark.parametrize("page", ["getting-started.md", "bench.md"])
def test_bench(folder, page):
    needs("torch")
    assert "were clean" in output_of(folder, examples(page)[0])


def test_triton(folder):
    needs("triton")
    assert int(output_of(folder, TRITON.format(decorator=examples("bench.md")[2]))) == 1 << 24


@pytest.mark.parametrize("page", ["pytest.md", "guides/benchmark-in-ci.md"])
def test_the_fixture(folder, page):
    needs("torch")
    options = "-m", "pytest", "--gpuwitness", "--gpuwitness-save", "main.json"
    assert "Saved 1 timing" in output_of(folder, "import torch\n" + examples(page)[0], *options)


def test_ranges(folder):
    needs("torch")
    _, report = gpu.run(folder, [sys.executable, "-c", *examples("time.md")], "--kernels")
    (job,) = gpu.rows(report, "job")
    assert {each["name"]: each["count"] for each in job["activity"]["ranges"]} == {"load": 3, "forward": 3}


def test_the_probe(folder):
    needs("cupy")
    gpu.run(folder, [sys.executable, "-c", PROBED + examples("timeline.md")[0]])
    timeline = ["timeline", "run.gpuw", "--blocks", "work.blocks", "-o", "work.jsonl"]
    subprocess.run([sys.executable, "-m", "gpuwitness", *timeline], cwd=folder, check=True)
    events = map(json.loads, (folder / "work.jsonl").read_text().splitlines())
    assert sum(event["kind"] == "block" for event in events) == 64
