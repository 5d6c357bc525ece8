"""`compare` on kernels of a known length, alone and beside a full load."""

import json
import shutil
import subprocess
import sys

import pytest

from gpuwitness.doctor.selftest.load import Plan, command
from gpuwitness.units import MS, US
from tests.support.gpu import rival, rows, run

pytestmark = pytest.mark.gpu

SHAPED = """
from gpuwitness.doctor.selftest.cuda import Spinner
spinner = Spinner()
for _ in range(10):
    spinner._call("cuLaunchKernel", spinner._kernel, 7, 3, 2, 32, 4, 5, 0, None, spinner._arguments, None)
spinner.spin(0)
"""


def record(folder, name, job):
    _, report = run(folder, job, "--kernels")
    (folder / "run.gpuw").rename(folder / name)
    (kernel,) = rows(report, "job")[0]["activity"]["kernels"]
    print(name, report["verdict"], kernel)
    return kernel


def compare(folder, *arguments):
    line = [shutil.which("gpuwitness"), "compare", "--json", *arguments]
    done = subprocess.run(line, cwd=folder, stdout=subprocess.PIPE, check=False)
    print(arguments, done.stdout.decode())
    return done.returncode, json.loads(done.stdout)["rows"][0]


def test_a_planted_slowdown_is_found_beside_a_full_load(folder):
    def job(length_us):
        return command(Plan(busy_ns=length_us * US, kernels=100, duration_ns=600 * MS))

    assert record(folder, "alone.gpuw", job(300))["sm_clock_mhz"]
    with rival():
        beside = record(folder, "beside.gpuw", job(300))
        record(folder, "slower.gpuw", job(330))
    assert 6 < beside["clean_count"] < beside["count"]
    status, row = compare(folder, "alone.gpuw", "beside.gpuw")
    assert (status, row["ratio"]) == (0, pytest.approx(1, abs=0.01))
    status, row = compare(folder, "alone.gpuw", "slower.gpuw")
    assert (status, row["ratio"]) == (1, pytest.approx(1.1, abs=0.01))


def test_the_grid_and_block_are_recorded(folder):
    kernel = record(folder, "shaped.gpuw", [sys.executable, "-c", SHAPED])
    found = sorted((each["grid"], each["block"], each["count"]) for each in kernel["configurations"])
    assert found == [([1, 1, 1], [1, 1, 1], 2), ([7, 3, 2], [32, 4, 5], 10)]
