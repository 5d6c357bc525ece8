import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest

from fakes import paths
from gpuwitness import probe
from gpuwitness.units import US
from tests.support.timelines import end_ns, select

pytestmark = pytest.mark.gpu

EXAMPLE = paths.ROOT / "examples" / "waves.cu"
GPUWITNESS = [sys.executable, "-m", "gpuwitness"]


@pytest.fixture(scope="module")
def probed(tmp_path_factory):
    """What the example printed, and the timeline. It is built as a library, to run beside the profiler."""
    if not (shutil.which("nvcc") and all(map(importlib.util.find_spec, ("torch", "cupy", "cuda")))):
        pytest.skip("needs nvcc, PyTorch, CuPy and cuda-bindings")
    folder = tmp_path_factory.mktemp("blocks")

    def run(*line):
        return subprocess.run(line, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout

    run(
        "nvcc",
        "-arch=native",
        "-shared",
        "-Xcompiler=-fPIC",
        f"-I{probe.include_dir()}",
        EXAMPLE,
        "-o",
        "waves.so",
    )
    program = paths.ROOT / "tests" / "gpu" / "programs" / "probed.py"
    printed = run(*GPUWITNESS, "run", "--no-fail", "-o", "waves.gpuw", "--", sys.executable, program)
    if keep := os.environ.get("GPUWITNESS_TEST_KEEP"):
        shutil.copytree(folder, Path(keep, "blocks"), dirs_exist_ok=True)
    logs = [f"--blocks={path.name}" for path in folder.glob("*.blocks")]
    lines = run(*GPUWITNESS, "timeline", "waves.gpuw", "waves.trace.json", *logs, "--format=jsonl", "-o-")
    return printed, [json.loads(line) for line in lines.splitlines()]


def test_the_example_accounts_for_every_block(probed):
    printed, events = probed
    sms, _, *grids = map(int, re.findall(r"\d+", printed))
    launches = select(events, kind="launch", name="spin")
    for launch, grid in zip(launches, grids, strict=True):
        blocks = select(events, kind="block", name="spin", launch=launch["launch"])
        assert sorted(block["detail"] for block in blocks) == sorted(f"{x} 0 0" for x in range(grid))
        assert len({block["sm"] for block in blocks}) == sms
    assert launches[1]["duration_ns"] / launches[0]["duration_ns"] == pytest.approx(4 / 3, rel=0.05)


@pytest.mark.parametrize("name", ["nvrtc", "cupy"])
def test_a_block_lasts_until_its_last_thread_ends(probed, name):
    blocks = select(probed[1], kind="block", file=f"{name}.blocks")
    expected = [f"{x} {y} {z}" for x, y, z in product(range(5), range(4), range(3))]
    assert sorted(block["detail"] for block in blocks) == expected
    assert all(300 * US <= block["duration_ns"] < 330 * US for block in blocks)


@pytest.mark.parametrize("file", ["waves.blocks", "nvrtc.blocks", "cupy.blocks"])
def test_blocks_lie_inside_the_kernel_that_the_profiler_timed(probed, file):
    events = probed[1]
    launches, (clock,) = select(events, kind="launch", file=file), select(events, kind="clock", file=file)
    kernels = [each for each in select(events, kind="kernel") if each["name"].startswith(launches[0]["name"])]
    for launch, kernel in zip(launches, kernels, strict=True):
        assert abs(launch["start_ns"] - kernel["start_ns"]) < 50 * US
        assert 0 <= kernel["duration_ns"] - launch["duration_ns"] < 20 * US
        assert kernel["start_ns"] - clock["uncertainty_ns"] <= launch["start_ns"]
        assert end_ns(launch) <= end_ns(kernel) + clock["uncertainty_ns"]


def test_a_full_log_says_what_it_missed(probed):
    assert len(select(probed[1], kind="block", file="small.blocks")) == 50
    (gap,) = select(probed[1], kind="gap", file="small.blocks")
    assert gap["detail"] == "the log had no room for 10 blocks"
