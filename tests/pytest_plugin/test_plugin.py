"""The plugin in real pytest runs, on the synthetic GPU."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import msgspec
import pytest

from fakes import live
from gpuwitness.report.timing import SavedTimings

CONFTEST = """
import subprocess, time, pytest, gpuwitness
from fakes import live
from gpuwitness.api import trace_check
from gpuwitness.report.timing import Timing

live.install()
trace_check.cause_a_switch = lambda uuid: None

def bench(fn, *, name=None, median_ns=1000):
    fn()
    return Timing(name=name, median_ns=median_ns, low_ns=median_ns, high_ns=median_ns, count=9, clean_count=9)

gpuwitness.bench = bench

def visit():
    subprocess.run(["sh", "-c", '(sleep 0.1; exec "$@") &', "sh", *live.job(0.15)], stdout=subprocess.PIPE)

@pytest.fixture
def work():
    def work(is_visited):
        live.take_or_leave()
        visit() if is_visited else time.sleep(0.15)
        live.take_or_leave()
        time.sleep(0.1)
    return work
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # or pytest-benchmark would save nothing

    def run(tests, *options):
        (tmp_path / "conftest.py").write_text(CONFTEST)
        (tmp_path / "test_it.py").write_text(f"import sys, pytest, conftest\nfrom fakes import live\n{tests}")
        line = [sys.executable, "-m", "pytest", "-rs", "--junitxml=junit.xml", *options]
        return subprocess.run(
            line, cwd=tmp_path, env=live.environment(tmp_path), capture_output=True, text=True
        )

    return run


def properties(folder):
    cases = ElementTree.parse(folder / "junit.xml").iter("testcase")
    return {c.get("name"): {p.get("name"): p.get("value") for p in c.iter("property")} for c in cases}


def test_without_the_option_it_watches_nothing_and_imports_nothing(run, tmp_path):
    tests = "def test_a(): assert 'gpuwitness.pytest_plugin.judge' not in sys.modules"
    done = run(tests, "--gpuwitness-disturbed=fail")
    assert (done.returncode, properties(tmp_path)) == (
        0,
        {"test_a": {}},
    ) and "= gpuwitness =" not in done.stdout
    code = (
        "import sys, pytest; m = sys.modules; old = {*m}; import gpuwitness.pytest_plugin; print(*{*m} - old)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert sorted(loaded) == ["gpuwitness", "gpuwitness.pytest_plugin"]


def test_only_a_disturbed_test_that_used_the_gpu_fails(run, tmp_path):
    tests = """
def test_quiet(work): work(False)
def test_visited(work): work(True)
def test_cpu(): conftest.visit()
@pytest.mark.no_gpuwitness
def test_unwatched(work): work(True)
@pytest.fixture
def no_processes(monkeypatch): monkeypatch.setattr("subprocess.Popen", None)
def test_mocked(no_processes): pass
"""
    done = run(tests, "--gpuwitness", "--gpuwitness-disturbed=fail")
    assert "1 failed, 4 passed" in done.stdout and "CONTENDED test_it.py::test_visited" in done.stdout
    assert "1 contended, 1 exclusive, 1 not seen on the GPU, 1 unqualified" in done.stdout
    found = properties(tmp_path)
    assert (found["test_visited"]["gpuwitness_reasons"], found["test_unwatched"]) == ("other_process", {})


def test_a_cpu_test_is_not_punished_for_the_context_of_an_earlier_one(run):
    tests = """
import subprocess, time
@pytest.fixture
def beside_a_neighbour():
    live.take_or_leave()
    subprocess.run(["sh", "-c", '(sleep 0.1; exec "$@" >/dev/null 2>&1) &', "sh", *live.job(4)])
    while len(open("gpu.log").readlines()) < 2: time.sleep(0.01)
def test_cpu(beside_a_neighbour): pass
"""
    done = run(tests, "--gpuwitness", "--gpuwitness-disturbed=fail", "--gpuwitness-unqualified")
    assert "1 passed" in done.stdout and "1 not seen on the GPU" in done.stdout


def test_reruns_and_skips_leave_only_undisturbed_results_to_pytest_benchmark(run, tmp_path):
    tests = """
visits = [True, False]
def test_once(benchmark, work): benchmark.pedantic(work, (visits.pop(0),))
def test_always(benchmark, work):
    benchmark.pedantic(work, (True,))
    assert False
"""
    options = "--gpuwitness-reruns=1", "--gpuwitness-disturbed=skip", "--benchmark-json=bench.json"
    done = run(tests, "--gpuwitness", *options)
    assert (
        "1 passed, 1 skipped" in done.stdout and "2 reruns" in done.stdout and "It had failed" in done.stdout
    )
    assert properties(tmp_path)["test_once"]["gpuwitness_runs"] == "2"
    (kept,) = json.loads((tmp_path / "bench.json").read_text())["benchmarks"]
    assert (kept["name"], kept["extra_info"]) == ("test_once", {"gpuwitness_verdict": "exclusive"})


def test_timings_come_from_xdists_workers_and_replace_only_timings(run, tmp_path):
    tests = """
def test_a(gpu_bench, work):
    gpu_bench(lambda: work(True), median_ns=7)
    gpu_bench(int)
    gpu_bench(int, name="small")
"""
    saved = tmp_path / "base.json"
    saved.write_text('{"gpuwitness_timings": 1, "timings": []}')
    done = run(tests, "--gpuwitness", "--gpuwitness-save=base.json", "--gpuwitness-disturbed=fail", "-n1")
    assert "1 passed" in done.stdout and "xdist's workers" in done.stdout and "1 contended" in done.stdout
    assert "9 of 9 were clean" in done.stdout
    timings = msgspec.json.decode(before := saved.read_bytes(), type=SavedTimings).timings
    named = [(each.name.removeprefix("test_it.py::"), each.median_ns) for each in timings]
    assert named == [("test_a", 7), ("test_a (2)", 1000), ("test_a::small", 1000)]
    assert "no timings" in run("", "--gpuwitness", "--gpuwitness-save=base.json").stdout
    assert saved.read_bytes() == before
    refused = run(tests, "--gpuwitness", "--gpuwitness-save=conftest.py")
    assert refused.returncode == 4 and "is not a file of timings" in refused.stderr


def test_the_rules_of_the_project_hold(run, tmp_path):
    tests, file = "def test_it(work): work(is_visited=True)", tmp_path / "pyproject.toml"
    file.write_text(f'[tool.gpuwitness]\nallow = ["{sys.executable.rpartition("/")[2]}"]')
    run(tests, "--gpuwitness")
    assert properties(tmp_path)["test_it"]["gpuwitness_verdict"] == "exclusive"
    file.write_text("[tool.gpuwitness]\nalow = []")
    assert "ERROR: gpuwitness: the rules in" in run(tests, "--gpuwitness").stderr
