"""Neighbours that never take the graphics engine, under default settings.

Each job runs under four observers at once, one inside the other, to save the GPU's time: root, root without
GPM, an ordinary user, and one in a PID namespace that has the neighbour outside.
"""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path

import pytest
from msgspec.structs import replace

from gpuwitness.doctor.selftest.load import Plan, command
from gpuwitness.units import MS, SECOND
from tests.support.gpu import PROGRAMS, SETTINGS, codes, keep, needs_root, rows
from tests.support.serving import GPUWITNESS, later, serving

pytestmark = [pytest.mark.gpu, needs_root]

REPEATS = int(os.environ.get("GPUWITNESS_TEST_REPEATS", "10"))
FULL_LOAD = command(Plan(busy_ns=5 * MS, duration_ns=400 * MS))
TENTH = Plan(busy_ns=MS, period_ns=10 * MS, duration_ns=3 * SECOND)
NO_GPM = ["env", "GPUWITNESS_NO_GPM=1"]
OBSERVERS = {
    "root": [],
    "no-gpm": NO_GPM,
    "user": ["env", "-u", "GPUWITNESS_NO_GPM", *SETTINGS["ordinary-user"]],
    "namespace": ["unshare", "--map-root-user", "-pf", "--mount-proc"],
}


def needs(package):
    if not importlib.util.find_spec(package):
        pytest.skip(f"{package} is not installed")


@contextmanager
def neighbour(mode):
    if "jpeg" in mode or "pytorch" in mode:
        needs("torchvision")
    with subprocess.Popen(
        [sys.executable, PROGRAMS / "neighbour.py", mode], stdout=subprocess.PIPE
    ) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            yield process
        finally:
            process.kill()


def observed(folder, job):
    """The report of each observer."""
    (folder := Path(tempfile.mkdtemp(dir=folder))).chmod(0o777)
    for name, under in reversed(OBSERVERS.items()):
        outputs = "-o", folder / f"{name}.gpuw", "--json", folder / f"{name}.json"
        job = [*under, shutil.which("gpuwitness"), "run", "--no-fail", *outputs, "--", *job]
    result = subprocess.run(job, cwd=folder, timeout=120, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    reports = {name: json.loads((folder / f"{name}.json").read_text()) for name in OBSERVERS}
    for name, report in reports.items():
        keep(folder / f"{name}.gpuw", f"{name}-{report['verdict']}")
    return reports


def verdicts(folder, job, at_once=1):
    """How often each observer gave each verdict, with which reasons."""
    with ThreadPoolExecutor(at_once) as pool:
        runs = pool.map(observed, [folder] * REPEATS, [job] * REPEATS)
        found = Counter((name, r["verdict"], *sorted(codes(r))) for each in runs for name, r in each.items())
    print(dict(found))
    return found


def training(folder):
    """The runs import PyTorch side by side, and then take the GPU in turn."""
    needs("torch")
    (lock := folder / "lock").touch(0o644)
    return [sys.executable, str(PROGRAMS / "convnet.py"), "0.5", str(lock)]


def exclusive_in(found):
    return {name: count for (name, verdict, *_), count in found.items() if verdict == "exclusive"}


@pytest.mark.parametrize(
    "mode", ["copies-to-gpu", "copies-from-gpu", "queues-copies", "allocates", "decodes-jpeg"]
)
def test_never_exclusive_beside(folder, mode):
    with neighbour(mode):
        assert exclusive_in(verdicts(folder, FULL_LOAD)) == {}


@pytest.mark.parametrize("mode", ["sleeps", "wakes"])
def test_job_that_hardly_copies_is_exclusive_beside_an_idle_holder(folder, mode):
    with neighbour(mode):
        assert exclusive_in(verdicts(folder, FULL_LOAD)) == dict.fromkeys(OBSERVERS, REPEATS)


def test_training_alone_is_exclusive(folder):
    assert exclusive_in(verdicts(folder, training(folder), 3)) == dict.fromkeys(OBSERVERS, REPEATS)


def test_training_is_exclusive_beside_a_sleeping_holder_whose_threads_we_see(folder):
    with neighbour("sleeps-in-pytorch"):
        found = verdicts(folder, training(folder), 3)
    assert exclusive_in(found) == dict.fromkeys(["root", "no-gpm", "user"], REPEATS)


def test_training_beside_a_holder_that_wakes_is_unqualified(folder):
    with neighbour("wakes") as holder:
        reports = observed(folder, training(folder))
    for name, report in reports.items():
        assert codes(report) == {"copies_possible"}
        assert f"--allow {'outside' if name == 'namespace' else holder.pid}" in report["reasons"][0]["remedy"]


def test_tenth_beside_a_copier_in_run(folder):
    with neighbour("copies-to-gpu"):
        reports = observed(folder, command(TENTH))
    for name, report in reports.items():
        (job,) = rows(report, "job")
        print(name, job["busy_ns"], job["busy_low_ns"], job["busy_high_ns"])
        assert job["busy_low_ns"] <= 300 * MS <= job["busy_high_ns"]
        assert job["busy_ns"] == (None if name == "no-gpm" else pytest.approx(300 * MS, abs=30 * MS))


@pytest.mark.parametrize("mode", ["copies-to-gpu", "allocates"])
def test_tenth_beside_a_copier_in_top_and_serve(mode):
    with ExitStack() as stack:
        stack.enter_context(neighbour(mode))
        load = stack.enter_context(subprocess.Popen(command(replace(TENTH, duration_ns=60 * SECOND))))
        stack.callback(load.kill)
        node = stack.enter_context(serving("--per-process"))
        lines = ([*under, *GPUWITNESS, "top", "--json"] for under in ([], NO_GPM))
        tops = [stack.enter_context(subprocess.Popen(line, stdout=subprocess.PIPE)) for line in lines]
        for top in tops:
            stack.callback(top.terminate)
        before, after = later(node, 2), later(node, 2)
        with_gpm, without = (
            [
                row
                for line in islice(top.stdout, 1, 4)
                for row in json.loads(line)["gpus"][0]["processes"]
                if row["pid"] == load.pid
            ]
            for top in tops
        )
    busy_s, seen_s = (
        after.sum(name, **labels) - before.sum(name, **labels)
        for name, labels in (
            ("process_busy_seconds_total", {"pid": str(load.pid)}),
            ("gpu_evidence_seconds_total", {}),
        )
    )
    print(
        100 * busy_s / seen_s,
        [(r["load_percent"], r["load_low_percent"], r["load_high_percent"]) for r in with_gpm + without],
    )
    assert [100 * busy_s / seen_s, *(row["load_percent"] for row in with_gpm)] == pytest.approx(
        [10] * 4, abs=1
    )
    assert [row["load_low_percent"] <= 10 <= row["load_high_percent"] for row in with_gpm + without] == [
        True
    ] * 6
