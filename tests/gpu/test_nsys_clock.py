import json
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

from gpuwitness.doctor.selftest.load import Plan, command
from gpuwitness.units import MS
from tests.support.gpu import rival
from tests.support.timelines import select

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not shutil.which("nsys"), reason="needs nsys")]

NSYS = shlex.split("nsys profile -t cuda -s none --cpuctxsw=none --gpuctxsw=true --export=sqlite -o run")


def test_an_export_is_placed_by_the_switches_that_it_shares_with_a_capture(tmp_path):
    def gpuwitness(*words):
        line = [sys.executable, "-m", "gpuwitness", *words]
        return subprocess.run(line, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    with rival() as pid:
        gpuwitness(
            "run", "--no-fail", "-o", "run.gpuw", "--", *NSYS, *command(Plan(busy_ns=7 * MS, kernels=100))
        )
    if not (tmp_path / "run.sqlite").exists() and (tmp_path / "run.qdstrm").exists():
        pytest.skip("this nsys can record but not export")
    lines = gpuwitness("timeline", "run.gpuw", "run.sqlite", "--format=jsonl", "-o-")
    events = [json.loads(line) for line in lines.splitlines()]
    (clock,) = select(events, kind="clock", file="run.sqlite")
    assert "by switches" in clock["detail"]
    ours, theirs = (
        np.array([stay["start_ns"] for stay in select(events, kind="stay", file=file, driver_pid=pid)])
        for file in ("run.gpuw", "run.sqlite")
    )
    error_ns = max(abs(ours - t_ns).min() for t_ns in theirs[1:])
    print(clock["detail"], f"The worst stay is {error_ns} ns off.")
    assert error_ns <= clock["uncertainty_ns"] < 10 * MS
