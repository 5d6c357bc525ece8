"""Gaps, waits and energy of PyTorch jobs, against what the jobs log themselves."""

import importlib.util
import json
import subprocess
import sys

import numpy as np
import pytest

from gpuwitness.intervals import Intervals
from gpuwitness.units import MS
from tests.support.gpu import PROGRAMS, TRAIN, rows, run

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch"),
]


def play(folder, how, *options):
    _, report = run(folder, [sys.executable, PROGRAMS / "slow_jobs.py", how, "log.json"], *options)
    (job,) = rows(report, "job")
    return report, job, json.loads((folder / "log.json").read_text())


def test_each_gap_is_in_its_range(folder):
    report, job, log = play(folder, "stalls", "--kernels")
    gaps = [gap for gap in job["activity"]["idle_gaps"] if gap["start_ns"] > log["start_ns"]]
    assert sorted(gap["range"] for gap in gaps if gap["end_ns"] - gap["start_ns"] > 20 * MS) == [
        "collect",
        *["load"] * 10,
    ]
    assert "starved_of_input" in [finding["code"] for finding in report["findings"]]
    by_range = {each["name"]: each["gpu_ns"] for each in job["activity"]["ranges"]}
    assert by_range["backward"] > by_range["forward"] > by_range["load"] == 0


def test_requests_alone_do_not_wait(folder):
    assert play(folder, "requests", "--kernels")[1]["waited_ns"] < MS


def test_requests_wait_for_as_long_as_they_overlap_the_trainer(folder):
    with subprocess.Popen([*TRAIN, "0"], stdout=subprocess.PIPE) as trainer:
        try:
            trainer.stdout.readline()
            report, job, log = play(folder, "requests", "--kernels")
        finally:
            trainer.kill()
    requests, capture = np.array(log["requests"]), folder / "run.gpuw"
    lines = subprocess.check_output(["gpuwitness", "timeline", capture, "--format", "jsonl", "-o", "-"])
    events = map(json.loads, lines.splitlines())
    stays = [
        (e["start_ns"], e["start_ns"] + e["duration_ns"])
        for e in events
        if e["kind"] == "stay" and e["pid"] == trainer.pid
    ]
    overlap_ns = Intervals.union(*np.array(stays).T).overlap(*requests.T)[0].sum()
    (graph,) = job["activity"]["graphs"]
    print(job["waited_ns"], graph["waited_ns"], overlap_ns)
    assert job["waited_ns"] > graph["waited_ns"] == pytest.approx(overlap_ns, rel=0.05)
    assert "delayed_by_neighbour" in [finding["code"] for finding in report["findings"]]


def test_a_lone_jobs_energy_is_the_counters(folder):
    report, _, log = play(folder, "energy")
    print(report["gpus"][0]["job"]["energy_joules"], log["joules"])
    assert report["gpus"][0]["job"]["energy_joules"] == pytest.approx(log["joules"], rel=0.03)
