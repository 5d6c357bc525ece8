import ctypes.util
import importlib.util
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import psutil
import pytest

from gpuwitness.doctor.selftest.load import Plan, command
from gpuwitness.units import MS, SECOND, US
from tests.support.gpu import (
    PROGRAMS,
    REPEATS,
    SETTINGS,
    SHORT_JOB,
    TRAIN,
    codes,
    finish,
    mps_daemon,
    needs_root,
    neighbour,
    rows,
    run,
    start,
)

pytestmark = pytest.mark.gpu


@pytest.fixture(params=SETTINGS)
def setting(request):
    if SETTINGS[request.param] and os.geteuid() != 0:
        pytest.skip("needs root")
    return SETTINGS[request.param]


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
    with mps_daemon(folder, monkeypatch):
        results = [run(folder, SHORT_JOB), run(folder, SHORT_JOB)]
        with neighbour(folder, busy_ns=MS) as cue:
            results.append(
                run(folder, command(Plan(busy_ns=5 * MS, duration_ns=50 * MS, triggers=(str(cue),))))
            )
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
