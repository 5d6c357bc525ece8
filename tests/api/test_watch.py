"""Regions, the check of a silent trace and the waits of `watch()`, on the synthetic GPU."""

import csv
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import gpuwitness
from fakes import live
from gpuwitness.api import settling, trace_check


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
    (child,) = (row for row in first.report.gpus[0].processes if row.holds_context is False)
    assert child.ran.end_ns < first.report.job.start_ns and child.in_window is None
    assert first.report.gpus[0].job.peak_memory_bytes == child.peak_memory_bytes  # of one context, not two


@pytest.mark.parametrize("remains", [False, True])
def test_a_sample_is_awaited_only_for_a_context_that_remains(checks, monkeypatch, remains):
    """Without that sample, its load would be taken to have gone on after the block."""
    answers, needs_samples = [], settling.Settling.needs_samples
    monkeypatch.setattr(
        settling.Settling, "needs_samples", lambda s: answers.append(needs_samples(s)) or answers[-1]
    )
    with gpuwitness.watch() as watch:
        live.take_or_leave()
        time.sleep(0.2)
        if not remains:
            live.take_or_leave()
    assert (watch.verdict, any(answers), checks) == ("exclusive", remains, [])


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
