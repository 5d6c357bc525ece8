"""Attempts to make the verdict wrong on a real GPU."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from gpuwitness.doctor.selftest.load import Plan, command
from gpuwitness.doctor.selftest.stage import waiting
from gpuwitness.units import MS, SECOND, US
from tests.support.gpu import (
    PROGRAMS,
    SETTINGS,
    SHORT_JOB,
    codes,
    finish,
    needs_root,
    neighbour,
    rows,
    run,
    start,
)

pytestmark = pytest.mark.gpu

WITH_PID = [sys.executable, str(PROGRAMS / "with_pid.py")]
needs_few_pids = pytest.mark.skipif(
    int(Path("/proc/sys/kernel/pid_max").read_text()) > 1 << 17, reason="pids would take long to come round"
)

SHAPE_SHIFTER = """
import os, sys
from gpuwitness.doctor.selftest.cuda import Spinner
Spinner().spin(5_000_000)
Spinner().spin(5_000_000)  # a second context
if (child := os.fork()) == 0:
    os._exit(0)
os.waitpid(child, 0)
os.execv(sys.argv[1], sys.argv[1:])
"""


def started(folder, duration_ns=SECOND, **how):
    """Returns the observer once its job is computing."""
    os.mkfifo(begun := folder / "begun")
    process = start(
        folder, command(Plan(busy_ns=5 * MS, duration_ns=duration_ns, triggers=(str(begun),))), **how
    )
    begun.read_bytes()
    return process


def test_job_that_daemonises_makes_two_contexts_forks_and_execs(folder):
    line = shlex.join(["setsid", "-f", sys.executable, "-c", SHAPE_SHIFTER, *SHORT_JOB])
    status, report = run(folder, ["sh", "-c", f"{line} | cat; sleep 0.3"])
    assert (status, codes(report), len(rows(report, "job"))) == (0, set(), 1)


def test_busy_neighbour_that_is_killed_just_before_the_job(folder):
    os.mkfifo(cue := folder / "cue")
    with waiting(Plan(busy_ns=MS, duration_ns=60 * SECOND, wait_for=str(cue))) as pid:
        cue.write_bytes(b"!")
        status, report = run(
            folder, ["sh", "-c", f"sleep 0.1; kill -9 {pid}; sleep 0.3; exec {shlex.join(SHORT_JOB)}"]
        )
    assert (status, codes(report)) == (0, set())


def test_neighbour_that_only_starts_and_is_killed(folder):
    process = started(folder, 2 * SECOND)
    with neighbour(folder, busy_ns=US):
        pass
    status, report = finish(folder, process)
    assert (status, len(rows(report, "other"))) == (121, 1)


@pytest.mark.parametrize(("visits", "verdict"), [(False, "exclusive"), (True, "contended")])
def test_two_observers_agree(folder, visits, verdict):
    with neighbour(folder, busy_ns=10 * US) as cue:
        job = command(Plan(busy_ns=5 * MS, duration_ns=60 * MS, triggers=(str(cue),) * visits))
        _, outer = run(folder, ["gpuwitness", "run", "--json", "inner.json", "--", *job])
    assert (outer["verdict"], json.loads((folder / "inner.json").read_text())["verdict"]) == (
        verdict,
        verdict,
    )


def test_visit_while_the_observer_is_stopped(folder):
    with neighbour(folder, busy_ns=10 * US) as cue:
        process = started(folder)
        process.send_signal(signal.SIGSTOP)
        cue.write_bytes(b"!")
        time.sleep(0.5)
        process.send_signal(signal.SIGCONT)
        assert finish(folder, process)[0] == 121


def test_killed_trace_source(folder):
    process = started(folder)
    next(child for child in psutil.Process(process.pid).children() if child.name() == "gpuw-trace").kill()
    status, report = finish(folder, process)
    assert (status, "source_failed" in codes(report), report["job"]["status"]) == (122, True, 0)


@needs_few_pids
@pytest.mark.parametrize(
    ("setting", "expected", "role", "code"),
    [
        ("plain", 121, "other", "other_process"),
        pytest.param("pid-namespace", 122, "unknown", "identity_unproven", marks=needs_root),
    ],
)
def test_neighbour_that_takes_the_pid_of_an_earlier_process_of_the_job(folder, setting, expected, role, code):
    """In a namespace the host's pid is all that we know of either."""
    os.mkfifo(begun := folder / "begun")
    first = command(Plan(busy_ns=5 * MS, duration_ns=300 * MS, triggers=(str(begun),)))
    job = ["sh", "-c", f"{shlex.join(first)}; read go; {shlex.join(SHORT_JOB)}"]
    process = start(folder, job, under=SETTINGS[setting], stdin=subprocess.PIPE)
    begun.read_bytes()
    (pid,) = (p.pid for p in psutil.Process(process.pid).children(recursive=True) if p.cmdline() == first)
    subprocess.run([*WITH_PID, str(pid), *command(Plan(busy_ns=10 * US))], check=True, timeout=60)
    process.stdin.close()
    status, report = finish(folder, process)
    assert (status, codes(report)) == (expected, {code})
    assert [row["driver_pid"] for row in rows(report, role)] == [pid]


@needs_few_pids
def test_job_that_takes_the_pid_of_an_earlier_neighbour(folder):
    job = ["sh", "-c", f"echo; read pid; {shlex.join(WITH_PID)} $pid {shlex.join(SHORT_JOB)}"]
    process = start(folder, job, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    process.stdout.readline()
    (earlier := subprocess.Popen(SHORT_JOB)).wait()
    process.communicate(f"{earlier.pid}\n", timeout=60)
    status, report = finish(folder, process)
    assert (status, codes(report)) == (0, set())
    assert [row["pid"] for role in ("job", "other") for row in rows(report, role)] == [earlier.pid] * 2


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize(("seconds", "visits", "expected"), [(3600, False, 122), (-3600, True, 121)])
def test_step_of_the_date(folder, seconds, visits, expected):
    shim, step = folder / "step_date.so", folder / "step"
    subprocess.run(["cc", "-shared", "-fPIC", PROGRAMS / "step_date.c", "-o", shim, "-ldl"], check=True)
    stepping = {"LD_PRELOAD": str(shim), "STEP_FILE": str(step), "STEP_SECONDS": str(seconds)}
    with neighbour(folder, busy_ns=10 * US) as cue:
        process = started(folder, env=os.environ | stepping)
        step.touch()
        if visits:
            cue.write_bytes(b"!")
        status, report = finish(folder, process)
    assert (status, "clock_jump" in {gap["code"] for gap in report["gpus"][0]["gaps"]}) == (expected, True)
    assert rows(report, "job")[0]["held_ns"] == pytest.approx(SECOND, rel=0.3)
