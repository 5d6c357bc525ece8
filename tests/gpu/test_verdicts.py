import ctypes.util
import importlib.util
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest

from gpuwitness.selftest.load import Plan, command
from gpuwitness.selftest.stage import waiting
from gpuwitness.units import MS, SECOND, US

pytestmark = pytest.mark.gpu

REPEATS = int(os.environ.get("GPUWITNESS_TEST_REPEATS", "20"))
PROGRAMS = Path(__file__).parent / "programs"
TRAIN = [sys.executable, str(PROGRAMS / "train.py")]
SHORT_JOB = command(Plan(busy_ns=5 * MS, duration_ns=50 * MS))
SETTINGS = {
    "plain": [],
    "ordinary-user": ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"],
    "pid-namespace": ["unshare", "-pf", "--mount-proc"],
}
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


@pytest.fixture(params=SETTINGS)
def setting(request):
    if SETTINGS[request.param] and os.geteuid() != 0:
        pytest.skip("needs root")
    return SETTINGS[request.param]


def start(folder, job, *options, under=(), **popen):
    outputs = ["-o", folder / "run.gpuw", "--json", folder / "run.json"]
    line = [*under, shutil.which("gpuwitness"), "run", *outputs, *options, "--", *job]
    return subprocess.Popen(line, cwd=folder, **popen)


def keep(capture, label):
    if folder := os.environ.get("GPUWITNESS_TEST_KEEP"):
        name = os.environ["PYTEST_CURRENT_TEST"].split("::")[-1].split()[0]
        shutil.copy(capture, Path(folder, f"{name}-{label}-{capture.parent.name[-8:]}.gpuw"))


def finish(folder, process):
    status = process.wait(120)
    keep(folder / "run.gpuw", status)
    return status, json.loads((folder / "run.json").read_text())


def run(folder, job, *options, **how):
    return finish(folder, start(folder, job, *options, **how))


def codes(report):
    return {reason["code"] for reason in report["reasons"]}


def rows(report, role):
    return [row for gpu in report["gpus"] for row in gpu["processes"] if row["role"] == role]


@contextmanager
def neighbour(folder, name="cue", **plan):
    """It has made its context, and plays when a byte is put into the FIFO that this yields."""
    os.mkfifo(cue := folder / name)
    cue.chmod(0o666)
    with waiting(Plan(wait_for=str(cue), **plan)):
        yield cue


def test_short_job_alone_is_exclusive_every_time(folder, setting):
    with ExitStack() as stack:
        if setting:  # root's process, outside the namespace, holds a context and does nothing
            stack.enter_context(neighbour(folder, busy_ns=10 * US))
        results = [run(folder, SHORT_JOB, under=setting) for _ in range(REPEATS)]
    assert [(status, report["verdict"], codes(report)) for status, report in results] == [
        (0, "exclusive", set())
    ] * REPEATS
    assert all(report["evidence"] == "traced" and len(rows(report, "job")) == 1 for _, report in results)


def test_one_10us_kernel_is_caught_every_time(folder, setting):
    with neighbour(folder, busy_ns=10 * US) as cue:
        job = command(
            Plan(busy_ns=5 * MS, duration_ns=60 * MS, triggers=(str(cue),), trigger_after_ns=20 * MS)
        )
        results = [run(folder, job, under=setting) for _ in range(REPEATS)]
    assert [(status, report["verdict"]) for status, report in results] == [(121, "contended")] * REPEATS
    for _, report in results:
        (intruder,) = rows(report, "other")
        assert intruder["in_window"]["stays"] == 1
        assert intruder["in_window"]["held_ns"] < MS


@pytest.mark.parametrize(
    ("job", "processes", "under"),
    [
        ([*TRAIN, "30"], 1, []),
        ([*TRAIN, "30", "2"], 1, []),
        (["sh", "-c", f"{shlex.join(TRAIN)} 30 & {shlex.join(TRAIN)} 90; wait"], 2, []),
        pytest.param(
            ["sh", "-c", f"{shlex.join(TRAIN)} 30 2 & {shlex.join(TRAIN)} 90; wait"],
            2,
            SETTINGS["pid-namespace"],
            marks=needs_root,
        ),
    ],
    ids=["alone", "workers", "two-processes", "all-that-in-a-namespace"],
)
def test_pytorch_training_is_exclusive(folder, job, processes, under):
    if not importlib.util.find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    status, report = run(folder, job, under=under)
    assert (status, codes(report)) == (0, set())
    assert len([row for row in rows(report, "job") if row["stays"]]) == processes


def test_earlier_opengl_neighbour_is_display(folder, setting):
    if not ctypes.util.find_library("EGL"):
        pytest.skip("libEGL is not installed")
    with subprocess.Popen([sys.executable, PROGRAMS / "draw.py"], stdout=subprocess.PIPE) as display:
        try:
            assert display.stdout.readline() == b"ready\n"
            job = command(Plan(busy_ns=3 * MS, period_ns=10 * MS, duration_ns=SECOND))
            status, report = run(folder, job, under=setting)
        finally:
            display.kill()
    if "unshare" in setting:  # from in there, nothing shows that it only draws
        assert status == 121
    else:
        assert (status, codes(report)) == (0, set())
        assert any(row["in_window"] and row["in_window"]["stays"] > 30 for row in rows(report, "display"))


def test_mps_is_never_exclusive(folder, monkeypatch):
    if not (control := shutil.which("nvidia-cuda-mps-control")):
        pytest.skip("nvidia-cuda-mps-control is not installed")
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(folder))
    monkeypatch.setenv("CUDA_MPS_LOG_DIRECTORY", str(folder))
    subprocess.run([control, "-d"], check=True)
    try:
        results = [run(folder, SHORT_JOB), run(folder, SHORT_JOB)]
        with neighbour(folder, busy_ns=MS) as cue:
            results.append(
                run(folder, command(Plan(busy_ns=5 * MS, duration_ns=50 * MS, triggers=(str(cue),))))
            )
    finally:
        subprocess.run([control], input=b"quit\n", check=True, timeout=30)
    assert [(status, "mps" in codes(report)) for status, report in results] == [(122, True)] * 3


def test_observer_stopped_until_its_ring_overflows_is_not_exclusive(folder):
    """The job's own four processes trade the engine, so nothing but the loss can spoil the run."""
    load = shlex.join(command(Plan(busy_ns=5 * US, duration_ns=6 * SECOND)))
    process = start(folder, ["sh", "-c", f"for _ in 1 2 3 4; do {load} & done; wait"])
    time.sleep(2)
    (trace,) = [child for child in psutil.Process(process.pid).children() if child.name() == "gpuw-trace"]
    trace.send_signal(signal.SIGSTOP)
    time.sleep(4)
    trace.send_signal(signal.SIGCONT)
    status, report = finish(folder, process)
    assert (status, "lost_records" in codes(report)) == (122, True)
    assert report["gpus"][0]["lost_records"] > 1000


@needs_root
def test_user_option_runs_the_job_as_that_user(folder):
    status, report = run(folder, SHORT_JOB, "--user", "nobody")
    assert (status, [row["user"] for row in rows(report, "job")]) == (0, ["nobody"])


def test_wait_starts_the_job_when_the_neighbour_is_done(folder):
    with neighbour(folder, busy_ns=2 * MS, period_ns=10 * MS, duration_ns=2 * SECOND) as cue:
        cue.write_bytes(b"!")
        status, report = run(folder, SHORT_JOB, "--wait")
    assert (status, len(rows(report, "bystander"))) == (0, 1)


def test_selftest_passes_and_vouches_for_an_existing_context(folder, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(folder))
    with subprocess.Popen(command(Plan(busy_ns=5 * MS, duration_ns=60 * SECOND))) as job:
        time.sleep(1.5)
        _, before = run(folder, ["sleep", "0.6"], "--pid", str(job.pid))
        job.kill()
    subprocess.run(["gpuwitness", "selftest"], check=True, timeout=120)
    with subprocess.Popen(command(Plan(busy_ns=5 * MS, duration_ns=60 * SECOND))) as job:
        time.sleep(1.5)
        _, after = run(folder, ["sleep", "0.6"], "--pid", str(job.pid))
        job.kill()
    assert (codes(before), codes(after), after["verdict"]) == ({"selftest_needed"}, set(), "exclusive")


def test_demo_is_live():
    output = subprocess.run(["gpuwitness", "demo"], check=True, capture_output=True, text=True).stdout
    assert "LIVE" in output
    assert "REPLAYED" not in output
    assert "CONTENDED" in output
