"""`watch()`, its regions and the pytest plugin with PyTorch on a real GPU. `-s` shows what they cost."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from gpuwitness.units import MS
from tests.gpu.test_other_engines import neighbour
from tests.support import gpu

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")]
WATCHED = [sys.executable, str(gpu.PROGRAMS / "watched.py")]

TESTS = """
def test_no_context(): pass

def test_gpu():
    import torch
    x = torch.rand(4096, 4096, device="cuda")
    (x @ x).sum().item()

def test_cpu(): pass
"""


def output_of(line, folder):
    """As on a fresh machine, where no self-test has run."""
    env = {**os.environ, "XDG_STATE_HOME": str(folder), "HOME": str(folder)}
    output = subprocess.run(line, cwd=folder, env=env, stdout=subprocess.PIPE, text=True, timeout=90).stdout
    print(output)
    for capture in folder.glob("*.gpuw"):
        gpu.keep(capture, capture.stem)
    return output


@gpu.needs_root
@pytest.mark.parametrize("setting", ["ordinary-user", "pid-namespace"])
def test_the_first_try_with_an_existing_context(folder, setting):
    found = json.loads(output_of([*gpu.SETTINGS[setting], *WATCHED], folder))
    assert (found["first"]["regions"], found["long"]["regions"]) == ("e" * 5, "e" * 60)
    assert (found["idle"]["verdict"], found["idle"]["codes"]) == ("unqualified", ["no_gpu_work"])
    assert [found[name]["busy_share"] for name in ("first", "long")] == pytest.approx([1, 1], abs=0.1)


@pytest.mark.parametrize("setting", ["plain", pytest.param("pid-namespace", marks=gpu.needs_root)])
def test_every_block_is_exclusive_whenever_it_begins(folder, setting):
    found = json.loads(output_of([*gpu.SETTINGS[setting], *WATCHED, "costs", "1", "10", "100"], folder))
    assert [each["verdicts"] for each in found.values()] == [["exclusive"]] * 3


@pytest.mark.parametrize(
    ("mode", "is_exclusive"), [("sleeps", True), ("wakes", True), ("copies-to-gpu", False)]
)
def test_short_blocks_beside_a_holder(folder, mode, is_exclusive):
    with neighbour(mode):
        verdicts = json.loads(output_of([*WATCHED, "costs", "10"], folder))["10"]["verdicts"]
    assert verdicts == ["exclusive"] if is_exclusive else "exclusive" not in verdicts


def test_only_the_regions_of_a_visit_are_contended(folder):
    with gpu.neighbour(folder, busy_ns=MS) as cue:
        found = json.loads(output_of([*WATCHED, str(cue)], folder))
    regions = found["regions"]
    assert found["verdict"] == "contended" and "c" in regions[20:24]
    assert "c" not in regions[:20] + regions[24:] and regions[-30:] == "e" * 30


def test_the_plugin_beside_a_full_load(folder):
    (folder / "test_it.py").write_text(TESTS)
    options = "--gpuwitness", "--gpuwitness-disturbed=skip", "--durations=0"
    with gpu.rival():
        output = output_of([sys.executable, "-m", "pytest", *options], folder)
    assert "2 passed, 1 skipped" in output and "1 contended, 2 not seen on the GPU" in output
