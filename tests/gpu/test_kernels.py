import importlib.util
import json
import subprocess
import sys

import pytest

from gpuwitness.doctor.selftest.load import Plan, command
from gpuwitness.units import MS
from tests.support.gpu import PROGRAMS, SETTINGS, finish, needs_root, rival, rows, run, start

pytestmark = pytest.mark.gpu

WAYS = {  # the kernels that we see before and after any profiler starts, and the notes
    "plain": (7, 500, set()),
    "graph": (7, 500, set()),
    "_exit": (7, 500, {"activities_lost"}),
    "profile": (7, 0, {"activities_lost", "kernels_unavailable"}),
    "profile-first": (0, 0, {"activities_lost", "kernels_unavailable"}),
}


def notes(report):
    return {note["code"] for note in report["notes"]}


def launches(report, word):
    kernels = [
        kernel for row in rows(report, "job") if row["activity"] for kernel in row["activity"]["kernels"]
    ]
    return sum(kernel["count"] for kernel in kernels if word in kernel["name"])


def check_true_time(report, folder):
    truth, (job,) = json.loads((folder / "truth").read_text()), rows(report, "job")
    (kernel,) = job["activity"]["kernels"]
    print(truth, kernel)
    assert kernel["duration_ns"] > 1.8 * truth["busy_ns"]
    assert kernel["on_gpu_ns"] == pytest.approx(truth["busy_ns"], rel=0.03)
    assert kernel["preemptions"] == pytest.approx(truth["switched_out"], rel=0.02)
    assert report["gpus"][0]["job"]["busy_ns"] == pytest.approx(truth["busy_ns"], rel=0.03)
    return kernel


@pytest.mark.parametrize("setting", ["plain", pytest.param("pid-namespace", marks=needs_root)])
def test_true_time_beside_a_rival(folder, setting):
    job = command(Plan(busy_ns=100 * MS, kernels=4, truth=str(folder / "truth")))
    with rival() as pid:
        status, report = run(folder, job, "--kernels", under=SETTINGS[setting])
    assert status == 121
    assert check_true_time(report, folder)["preempted_by"][0]["driver_pid"] == pid
    assert report["gpus"][0]["lost_records"] == 0


def test_a_job_alone_stays_exclusive(folder):
    status, report = run(folder, command(Plan(busy_ns=MS, kernels=50)), "--kernels")
    use = report["gpus"][0]["job"]
    assert (status, launches(report, "spin"), notes(report)) == (0, 51, set())
    assert use["busy_low_ns"] == use["busy_high_ns"] == pytest.approx(50 * MS, rel=0.03)


@pytest.fixture(scope="module")
def pytorch(tmp_path_factory):
    """For each job its folder, status and report. They run side by side, as each is slow to start."""
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs PyTorch")
    launch = [sys.executable, PROGRAMS / "launches.py"]
    lines = {how: ([*launch, how, "trace.json"], "--kernels") for how in WAYS}
    folders = {how: tmp_path_factory.mktemp(how) for how in lines}
    with rival():
        started = {how: start(folders[how], *line, "--no-fail") for how, line in lines.items()}
        return {how: (folders[how], *finish(folders[how], started[how])) for how in lines}


@pytest.mark.parametrize("how", WAYS)
def test_a_pytorch_job_runs_to_its_end(pytorch, how):
    _, status, report = pytorch[how]
    assert (status, launches(report, "cos_kernel"), launches(report, "sin_kernel"), notes(report)) == (
        0,
        *WAYS[how],
    )


def test_graph_launches_are_counted(pytorch):
    graphs = {how: rows(pytorch[how][2], "job")[0]["activity"]["graphs"] for how in ("plain", "graph")}
    assert (graphs["plain"], [graph["count"] for graph in graphs["graph"]]) == (None, [100])


@pytest.mark.parametrize("how", ["profile", "profile-first"])
def test_the_jobs_own_profile_is_whole(pytorch, how):
    events = json.loads((pytorch[how][0] / "trace.json").read_text())["traceEvents"]
    kernels = [event for event in events if event.get("cat") == "kernel" and "sin_kernel" in event["name"]]
    calls = {event["args"].get("correlation") for event in events if event.get("cat") == "cuda_runtime"}
    assert len(kernels) == 500 and {kernel["args"]["correlation"] for kernel in kernels} <= calls


def test_a_pytorch_trace_beside_its_capture(folder):
    """With the rival alone: a third process creating its context adds stays that a kernel cannot count."""
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs PyTorch")
    with rival():
        run(folder, [sys.executable, PROGRAMS / "profiled_spin.py", "trace.json", "truth"])
    line = ["gpuwitness", "report", "--json", "trace.json", "run.gpuw"]
    check_true_time(
        json.loads(subprocess.run(line, cwd=folder, capture_output=True, check=True).stdout), folder
    )
