"""Drives the installed command on a real GPU."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from fakes import paths
from gpuwitness.doctor.selftest.load import Plan, command
from gpuwitness.doctor.selftest.stage import waiting
from gpuwitness.units import MS, SECOND

REPEATS = int(os.environ.get("GPUWITNESS_TEST_REPEATS", "20"))
PROGRAMS = paths.ROOT / "tests" / "gpu" / "programs"
TRAIN = [sys.executable, str(PROGRAMS / "train.py")]
SHORT_JOB = command(Plan(busy_ns=5 * MS, duration_ns=50 * MS))
SETTINGS = {
    "plain": [],
    "ordinary-user": ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"],
    "pid-namespace": ["unshare", "-pf", "--mount-proc"],
}
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def start(folder, job, *options, under=(), **popen):
    outputs = ["-o", folder / "run.gpuw", "--json", folder / "run.json"]
    line = [*under, shutil.which("gpuwitness"), "run", *outputs, *options, "--", *job]
    return subprocess.Popen(line, cwd=folder, **popen)


def keep(capture, label):
    if folder := os.environ.get("GPUWITNESS_TEST_KEEP"):
        name = os.environ["PYTEST_CURRENT_TEST"].split("::")[-1].split()[0]
        shutil.copy(capture, Path(folder, f"{name}-{label}-{capture.parent.name[-8:]}{capture.suffix}"))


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


@contextmanager
def rival():
    """It keeps the GPU full."""
    with subprocess.Popen(command(Plan(busy_ns=50 * MS, duration_ns=120 * SECOND))) as process:
        try:
            yield process.pid
        finally:
            process.kill()


@contextmanager
def mps_daemon(folder, monkeypatch):
    """The processes that start meanwhile are its clients."""
    if not (control := shutil.which("nvidia-cuda-mps-control")):
        pytest.skip("nvidia-cuda-mps-control is not installed")
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(folder))
    monkeypatch.setenv("CUDA_MPS_LOG_DIRECTORY", str(folder))
    subprocess.run([control, "-d"], check=True)
    try:
        yield
    finally:
        subprocess.run([control], input=b"quit\n", check=True, timeout=30)
