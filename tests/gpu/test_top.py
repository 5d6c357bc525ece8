"""The monitor and the Python API on a real GPU."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from importlib.util import find_spec
from itertools import islice
from statistics import mean

import pytest

import gpuwitness
from gpuwitness.doctor.selftest import stage
from gpuwitness.doctor.selftest.load import Plan, command
from gpuwitness.evidence.machine import SelftestOutcome
from gpuwitness.sources.runner import selftest_store
from gpuwitness.units import MS, SECOND, US

pytestmark = pytest.mark.gpu
GPUWITNESS = [sys.executable, "-m", "gpuwitness"]

BLOCKS = """
import json, pathlib, sys, gpuwitness
from gpuwitness.doctor.selftest.cuda import Spinner

spinner = Spinner()

def judge(kernels, cue=None):
    spinner.spin(20_000_000)
    with gpuwitness.watch() as watch:
        for n in range(kernels):
            spinner.spin(20_000_000)
            if cue and n == 5:
                pathlib.Path(cue).write_bytes(b"!")
    return [watch.verdict, *(reason.code for reason in watch.report.reasons)]

print(json.dumps(eval(sys.argv[1])))
"""

PROFILED = """
import json, torch, gpuwitness

x = torch.rand(4096, 4096, device="cuda")
(x @ x).sum().item()
with gpuwitness.watch() as watch:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(100):
            x @ x
        torch.cuda.synchronize()
kernels = sum(event.device_type == torch.autograd.DeviceType.CUDA for event in profile.events())
print(json.dumps([kernels, watch.verdict, *(reason.code for reason in watch.report.reasons)]))
"""


def python(script, *arguments, env=None):
    """In a process of its own: a context in ours would be a bystander in every later test."""
    output = subprocess.check_output([sys.executable, "-c", script, *arguments], env=env, timeout=120)
    return json.loads(output.splitlines()[-1])


@pytest.fixture(scope="module")
def vouched(tmp_path_factory):
    """An environment with a synthetic outcome of the self-test, which has tests of its own."""
    analysis, report = stage.survey()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        host = analysis.process_table.host
        for gpu in report.gpus:
            selftest_store.store(host, SelftestOutcome(gpu.uuid, gpu.driver, host.kernel, True, 0))
        return dict(os.environ)


class TestBesideKnownLoads:
    @pytest.fixture(scope="class")
    @staticmethod
    def loads(tmp_path_factory):
        """The pids of a load of 20% and of one that takes the rest."""
        folder, pids = tmp_path_factory.mktemp("cues"), []
        with ExitStack() as stack:
            for n, (busy_ns, period_ns) in enumerate([(10 * MS, 50 * MS), (20 * MS, 0)]):
                os.mkfifo(cue := folder / str(n))
                plan = Plan(busy_ns, period_ns, duration_ns=120 * SECOND, wait_for=str(cue))
                pids.append(stack.enter_context(stage.waiting(plan)))
                cue.write_bytes(b"!")
            yield pids

    def test_json(self, loads):
        with subprocess.Popen([*GPUWITNESS, "top", "--json"], stdout=subprocess.PIPE) as top:
            gpus = [json.loads(line)["gpus"][0] for line in islice(top.stdout, 3)]
            top.terminate()
        assert all(gpu["evidence"] == "traced" and not gpu["gaps"] for gpu in gpus)
        assert all(gpus[-1][key] > 0 for key in ("memory_used_bytes", "power_watts", "temperature_celsius"))
        light, heavy = ([r for gpu in gpus for r in gpu["processes"] if r["pid"] == pid] for pid in loads)
        assert mean(row["load_percent"] for row in light) == pytest.approx(20, abs=1.5)
        assert 70 < mean(row["load_percent"] for row in heavy) < 80

    def test_once(self, loads):
        text = subprocess.check_output([*GPUWITNESS, "top", "--once"], text=True)
        assert all(f"{pid} " in text for pid in loads) and "traced" in text and "(switching overhead)" in text

    def test_record(self, loads, tmp_path):
        subprocess.run([*GPUWITNESS, "record", "-o", tmp_path / "r.gpuw", "--duration", "3"], check=True)
        report = gpuwitness.load(tmp_path / "r.gpuw", start="-2.5s", end="-0.5s")
        (row,) = (row for row in report.gpus[0].processes if row.pid == loads[0])
        assert not report.reasons and row.busy_ns == pytest.approx(400 * MS, abs=40 * MS)

    def test_monitor(self, loads):
        with gpuwitness.Monitor(interval=0.2) as monitor:
            events = monitor.events()
            snapshots = list(islice(monitor.snapshots(), 6))
        assert {event.pid for event in events if event.kind == "start"} == set(loads)
        assert 0 < time.time_ns() - snapshots[-1].end_ns < 2 * SECOND
        rows = [row for each in snapshots[1:] for row in each.gpus[0].processes if row.pid == loads[0]]
        assert mean(row.load_percent for row in rows) == pytest.approx(20, abs=2)


def test_run():
    report = gpuwitness.run(command(Plan(busy_ns=20 * MS, duration_ns=300 * MS)))
    assert (report.verdict, report.job.status) == ("exclusive", 0), report.reasons


def test_watch_with_an_existing_context(vouched):
    long, short, idle = python(BLOCKS, "judge(25), judge(1), judge(0)", env=vouched)
    assert long == short == ["exclusive"]
    assert idle == ["unqualified", "no_gpu_work"]


def test_watch_with_an_intruder(vouched, tmp_path):
    os.mkfifo(cue := str(tmp_path / "cue"))
    with stage.waiting(Plan(busy_ns=10 * US, wait_for=cue)):
        visited = python(BLOCKS, f"judge(25, {cue!r})", env=vouched)
    assert visited[:2] == ["contended", "other_process"]


@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
def test_watch_beside_the_profiler(vouched):
    kernels, *verdict = python(PROFILED, env=vouched)
    assert kernels >= 100 and verdict == ["exclusive"]
