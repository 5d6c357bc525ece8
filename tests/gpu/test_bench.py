"""`bench()` on real PyTorch work, with no self-test stored. `benchmarks/timing_calls.py` has the accuracy."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from benchmarks._processes import busy_gpu
from gpuwitness.units import US
from tests.gpu.test_other_engines import needs, neighbour
from tests.support.gpu import PROGRAMS, SETTINGS, mps_daemon, needs_root

pytestmark = [pytest.mark.gpu, needs_root]


def output_of(folder, line, status=0, **settings):
    needs("torch")
    environment = os.environ | {"HOME": str(folder), "XDG_STATE_HOME": str(folder), **settings}
    result = subprocess.run(line, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True, timeout=120)
    print(result.stdout)
    assert result.returncode == status
    return result.stdout


def timed(folder, *ways, under=()):
    line = [*under, sys.executable, PROGRAMS / "timed.py", *ways]
    return list(map(json.loads, output_of(folder, line, XLA_PYTHON_CLIENT_PREALLOCATE="false").splitlines()))


def test_streams_and_graphs(folder):
    """A call that is timed from the host includes its launch and the wait for it, however fast the GPU."""
    plain, *others = timed(folder, "plain", "on_the_current_stream", "as_a_graph", "on_a_stream_of_its_own")
    assert [each["timer"] for each in others] == ["events", "events", "host"]
    *by_events, by_host = (each["median_ns"] for each in others)
    assert by_events == pytest.approx([plain["median_ns"]] * 2, rel=0.03)
    assert plain["median_ns"] < by_host < 1.05 * float((folder / "host.txt").read_text())


def test_other_frameworks(folder):
    """JAX reads and writes as much as PyTorch does. The rest is the host's time, which varies by a tenth."""
    needs("cupy")
    needs("jax")
    plain, cupy, jax = timed(folder, "plain", "with_cupy", "with_jax")
    assert (cupy["timer"], jax["timer"]) == ("events", "host")
    assert cupy["median_ns"] == pytest.approx(float((folder / "cupy.txt").read_text()), rel=0.05)
    assert 0.9 * plain["median_ns"] < jax["median_ns"] < 1.3 * float((folder / "jax.txt").read_text())


@pytest.mark.parametrize("setting", ["ordinary-user", "pid-namespace"])
def test_first_try_beside_a_holder_that_wakes(folder, setting):
    with neighbour("wakes"):
        results = timed(folder, "plain", "plain", under=SETTINGS[setting])
    assert all(each["median_ns"] and each["clean_count"] > each["count"] / 2 for each in results)


@pytest.mark.parametrize("setting", ["ordinary-user", "pid-namespace"])
def test_first_try_of_the_plugin_the_autotuner_and_both_compares(folder, setting):
    needs("triton")
    shutil.copy(PROGRAMS / "users_tests.py", folder / "test_it.py")
    python = [*SETTINGS[setting], sys.executable, "-m"]
    tests = [*python, "pytest", "-W", "error::UserWarning", "--gpuwitness", "--gpuwitness-save"]
    output = output_of(folder, [*tests, "base.json"], MILLIONS="100")
    assert "4 passed" in output and "\n4 exclusive\n" in output
    output_of(folder, [*tests, "new.json", "-k", "test_add"], MILLIONS="110")
    compared = output_of(folder, [*python, "gpuwitness", "compare", "--json", "base.json", "new.json"], 1)
    assert json.loads(compared)["rows"][0]["ratio"] == pytest.approx(1.1, abs=0.01)


def test_no_call_is_clean_while_the_trace_is_dead_or_has_lost_records(folder):
    with busy_gpu(4, 5 * US):
        found = json.loads(output_of(folder, [sys.executable, PROGRAMS / "broken_trace.py"]))
    assert found["restarted"]["median_ns"] == pytest.approx(found["sound"]["median_ns"], rel=0.02)
    # A silent trace is known to have stalled once the load contradicts it, and only suspected until then.
    causes = {"overflowing": "lost_records", "killed": "broke off", "silent": "trace_stalled|may be dead"}
    for way, cause in causes.items():
        timing = found[way]
        assert (timing["clean_count"], timing["median_ns"], timing["count"] > 0) == (0, None, True)
        assert any(re.search(cause, reason["message"]) for reason in timing["reasons"])


@pytest.mark.parametrize(("mode", "setting"), [("copies-to-gpu", "pid-namespace"), ("allocates", "plain")])
def test_no_call_is_clean_beside(folder, mode, setting):
    with neighbour(mode):
        (result,) = timed(folder, "plain", under=SETTINGS[setting])
    assert (result["clean_count"], result["median_ns"], result["count"] > 0) == (0, None, True)


def test_no_call_is_clean_under_mps(folder, monkeypatch):
    with mps_daemon(folder, monkeypatch):
        (result,) = timed(folder, "plain")
    assert (result["clean_count"], [reason["code"] for reason in result["reasons"]]) == (0, ["mps"])
