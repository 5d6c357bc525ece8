"""Two torchrun ranks on one GPU, each under `gpuwitness run`."""

import json
import shutil
import subprocess
import sys
from contextlib import nullcontext

import pytest

from tests.support.gpu import PROGRAMS, codes, keep, rival, rows

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(("beside", "verdict"), [(nullcontext, "exclusive"), (rival, "contended")])
def test_two_ranks_are_one_job(folder, beside, verdict):
    pytest.importorskip("torch")
    gpuwitness = shutil.which("gpuwitness")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    run = [gpuwitness, "run", "--no-fail", "-o", "{rank}.gpuw", "--json", "{rank}.json"]
    with beside() as stranger:
        line = [*torchrun, "--no-python", *run, "--", sys.executable, PROGRAMS / "rank.py"]
        subprocess.run(line, cwd=folder, check=True, timeout=180)
    for rank in (0, 1):
        keep(folder / f"{rank}.gpuw", rank)
        report = json.loads((folder / f"{rank}.json").read_text())
        assert report["verdict"] == verdict, codes(report)
        assert sorted(row["rank"] for row in rows(report, "job")) == [0, 1]
        assert [row["pid"] for row in rows(report, "other")] == ([stranger] if stranger else [])
    joint = subprocess.check_output([gpuwitness, "report", "--json", "0.gpuw", "1.gpuw"], cwd=folder)
    assert json.loads(joint)["verdict"] == verdict
