"""Clocks and throttling on a GPU that reaches its power cap, as an H100 does."""

import json
import subprocess
import sys

import pytest

from gpuwitness.units import SECOND
from tests.support.gpu import PROGRAMS, SETTINGS, SHORT_JOB, finish, needs_root, run, start

pytestmark = pytest.mark.gpu


def test_a_matrix_loop_is_throttled_by_the_power_cap(folder):
    process = start(folder, [sys.executable, str(PROGRAMS / "power_cap.py")], stdout=subprocess.PIPE)
    with process.stdout:
        counted_ns = int(process.stdout.read())
    status, report = finish(folder, process)
    (gpu,) = (gpu for gpu in report["gpus"] if gpu["verdict"])
    print(f"the driver counted {counted_ns / SECOND:.3f} s at the power cap")
    print({key: value for key, value in gpu.items() if "clock" in key or "throttled" in key or "xid" in key})
    assert (status, gpu["xid_errors"]) == (0, [])
    assert counted_ns > SECOND, "the loop did not reach the power cap"
    assert gpu["throttled_by"]["power_cap"] == pytest.approx(counted_ns, abs=0.6 * SECOND)
    assert gpu["throttled_sm_clock_mhz"]["low"] < gpu["sm_clock_mhz"]["high"]


@needs_root
@pytest.mark.parametrize("setting", ["ordinary-user", "pid-namespace"])
def test_a_light_job_is_known_not_to_be_throttled(folder, setting):
    status, report = run(folder, SHORT_JOB, under=SETTINGS[setting])
    (gpu,) = (gpu for gpu in report["gpus"] if gpu["verdict"])
    print(setting, gpu["sm_clock_mhz"], gpu["memory_clock_mhz"])
    assert (status, gpu["throttled_ns"], gpu["xid_errors"]) == (0, 0, [])
    assert gpu["sm_clock_mhz"] and gpu["memory_clock_mhz"]


def test_a_reading_fits_well_between_two_polls():
    costs_us = json.loads(subprocess.check_output([sys.executable, PROGRAMS / "nvml_costs.py"]))
    print(f"median and longest, in µs: {costs_us}")
    assert sum(median_us for median_us, _ in costs_us.values()) < 10_000
