"""Regions, the check of a silent trace and the waits of `watch()`, on the synthetic GPU."""

import csv
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import gpuwitness
from fakes import live
from gpuwitness.api import settling, trace_check
from gpuwitness.units import MS


@pytest.fixture(autouse=True)
def checks(tmp_path, monkeypatch):
    """The GPUs on which a switch was caused."""
    for name, value in live.environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    live.install(monkeypatch.setattr)
    caused = []

    def cause(uuid):
        caused.append(uuid)
        subprocess.run(live.job(0.15), check=True)

    monkeypatch.setattr(settling, "_tried", set())
    monkeypatch.setattr(settling, "_passed", [])
    monkeypatch.setattr(trace_check, "cause_a_switch", cause)
    return caused


def test_a_silent_trace_is_checked_once_and_before_the_block(checks):
    live.take_or_leave()
    with gpuwitness.watch() as first:
        pass
    settling._tried.clear()
    settling._passed.clear()  # as in a new process
    with gpuwitness.watch(output="second.gpuw") as second:
        pass
    assert (first.verdict, second.verdict, len(checks)) == ("exclusive", "exclusive", 1)
    assert gpuwitness.load("second.gpuw").verdict == "exclusive"
    (gpu,) = first.report.gpus
    assert [row.pid for row in gpu.processes] == [os.getpid()]
    assert gpu.job.peak_memory_bytes == 512 << 20  # of one context, not two


@pytest.mark.parametrize("block_s", [0.05, 0.17, 0.53])
def test_the_figures_cover_the_samples_that_the_block_touches_and_no_more(block_s):
    """The synthetic job's load lasts as long as its context, so here it is the block's alone."""
    with gpuwitness.watch() as watch:
        live.take_or_leave()
        began_ns = time.monotonic_ns()
        time.sleep(block_s)
        busy_ns = time.monotonic_ns() - began_ns
        live.take_or_leave()
    job = watch.report.gpus[0].job
    assert watch.verdict == "exclusive"
    assert job.busy_ns == pytest.approx(busy_ns, abs=0.1 * busy_ns + 10 * MS)
    assert job.time.total_ns <= watch.report.job.end_ns - watch.report.job.start_ns


def test_a_block_begins_after_the_sample_of_earlier_work_and_its_own_is_read():
    live.take_or_leave()
    for _ in range(3):
        entered_ns = time.time_ns()
        with gpuwitness.watch() as watch:
            pass
        assert watch.report.job.start_ns // (200 * MS) > entered_ns // (200 * MS)
        assert watch.verdict == "exclusive"


def test_regions_nest_come_from_threads_and_are_kept(tmp_path):
    def request(name):
        with watch.region(name):
            time.sleep(0.02)

    with gpuwitness.watch(output="steps.gpuw") as watch:
        live.take_or_leave()
        time.sleep(0.2)
        with watch.region("outer"), ThreadPoolExecutor(2) as pool:
            list(pool.map(request, ["\x1b[2J\udcff"] * 4))
        time.sleep(0.6)
        with watch.region("visited"):
            subprocess.run(
                ["sh", "-c", '(sleep 0.1; exec "$@") &', "sh", *live.job()], stdout=subprocess.PIPE
            )
        with pytest.raises(TypeError, match="string"):
            watch.region(3)
    assert [each.verdict for each in watch.regions] == ["exclusive"] * 5 + ["contended"]
    assert watch.regions[-1].others_ns == watch.regions[-1].others[0].held_ns > 0.25e9
    assert gpuwitness.load("steps.gpuw") == watch.report
    summary = str(watch.report)
    assert summary.startswith("CONTENDED") and "visited" in summary and "\x1b" not in summary
    assert live.gpuwitness(tmp_path, "timeline", "steps.gpuw", "-o", "steps.csv").returncode == 0
    rows = [
        row
        for row in csv.DictReader((tmp_path / "steps.csv").read_text().splitlines())
        if row["kind"] == "region"
    ]
    assert [row["detail"] for row in rows] == [each.verdict for each in watch.regions]
    assert int(rows[-1]["start_ns"]) == pytest.approx(watch.regions[-1].start_ns, abs=1e6)
    with pytest.raises(gpuwitness.GpuwitnessError, match="inside"):
        watch.region("late")
