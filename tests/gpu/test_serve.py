"""`serve` beside three known loads that fill a real GPU, each in a cgroup of its own."""

import os
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import msgspec
import pytest

from gpuwitness.doctor.selftest.load import Plan, Truth, command
from gpuwitness.sources.procfs import Procfs
from gpuwitness.units import MS, SECOND
from tests.support.serving import BUSY, later, serving, until

pytestmark = pytest.mark.gpu

PLAY_S = 3
CONTAINER, POD = "c" * 64, "7c1e52aa-0b1d-4c55-9e0e-5d2f6a1b3c4d"
LOADS = [
    (5 * MS, 50 * MS, f"docker-{CONTAINER}.scope", {"container_id": CONTAINER}),
    (10 * MS, 40 * MS, f"kubepods/pod{POD}", {"pod_uid": POD}),
    (20 * MS, 0, "slurmstepd.scope/job_42", {"slurm_job_id": "42"}),
]


def make_cgroup(stack, path):
    """Below our own, so that every limit on the tests still holds. None if we may not."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    hierarchy = "pids" if "pids" in own else ""
    mount = Path("/sys/fs/cgroup", hierarchy)
    folder = mount / own[hierarchy].lstrip("/")
    folder = folder if folder.exists() else mount  # a container may have just its own mounted
    if not os.access(folder / "cgroup.procs", os.W_OK):
        return None
    for name in path.split("/"):
        (folder := folder / name).mkdir()
        stack.callback(folder.rmdir)
    return folder


def start(stack, plan, cgroup):
    enter = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', cgroup / "cgroup.procs"] if cgroup else []
    load = stack.enter_context(subprocess.Popen([*enter, *command(plan)], stdout=subprocess.PIPE))
    stack.callback(load.kill)
    assert load.stdout.readline() == b"ready\n"
    if not Procfs().in_host_pid_namespace:
        time.sleep(0.6)  # or they could not be told apart


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loads")
    with ExitStack() as stack:
        node = stack.enter_context(serving("--per-process"))
        cgroups = [
            make_cgroup(stack, f"gpuwitness-{os.getpid()}-{n}/{load[2]}") for n, load in enumerate(LOADS)
        ]
        cues, truths = ([folder / f"{name}{n}" for n in range(3)] for name in ("cue", "truth"))
        for (busy_ns, period_ns, *_), cue, truth, cgroup in zip(LOADS, cues, truths, cgroups, strict=True):
            os.mkfifo(cue)
            start(
                stack, Plan(busy_ns, period_ns, PLAY_S * SECOND, wait_for=str(cue), truth=str(truth)), cgroup
            )
        before = later(node, 2)
        for cue in cues:
            cue.write_bytes(b"!")
        until(lambda: all(truth.exists() for truth in truths))
        after = later(node, 3)

    def percent(name, **labels):
        return 100 * (after.sum(name, **labels) - before.sum(name, **labels)) / PLAY_S

    return percent, [msgspec.json.decode(truth.read_bytes(), type=Truth) for truth in truths], all(cgroups)


def compare(served, truths):
    true = [100 * truth.busy_ns / SECOND / PLAY_S for truth in truths]
    print(*(f"{one:.2f}% for {other:.2f}%" for one, other in zip(served, true, strict=True)), sep=", ")
    assert sum(true) > 90 and served == pytest.approx(true, abs=1)


def test_each_process_is_within_a_point(played):
    percent, truths, _ = played
    compare([percent("process_busy_seconds_total", pid=str(truth.pid)) for truth in truths], truths)


def test_each_cgroup_is_within_a_point(played):
    percent, truths, has_cgroups = played
    if not has_cgroups:
        pytest.skip("we may not make cgroups here")
    compare([percent(BUSY, **load[3]) for load in LOADS], truths)
