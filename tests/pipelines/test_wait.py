"""`run --wait`."""

import subprocess
from types import SimpleNamespace

import pytest

from fakes import live
from gpuwitness.evidence.job import Rules
from gpuwitness.evidence.machine import Gpu
from gpuwitness.pipelines.run import wait
from gpuwitness.pipelines.run.request import Request

DEVICES = [SimpleNamespace(gpu=Gpu(f"GPU-{letter * 8}", index=n)) for n, letter in enumerate("abc")]


@pytest.mark.parametrize(
    ("visible", "named", "indices"),
    [
        (b"", (), [0, 1, 2]),
        (b"2,0", (), [2, 0]),
        (b"GPU-bbbb", (), [1]),
        (b"2", ("1",), [1]),
        (b"0,MIG-1234", (), [0, 1, 2]),
    ],
)
def test_which_gpus_are_waited_for(visible, named, indices):
    request = Request(["true"], Rules(gpus=named), environment={b"CUDA_VISIBLE_DEVICES": visible})
    assert [device.gpu.index for device in wait.gpus_to_wait_for(DEVICES, request)] == indices


def test_a_fresh_start_still_sees_the_neighbour(tmp_path, monkeypatch):
    environment, seen = live.environment(tmp_path), []
    for name in ("PYTHONPATH", "SYNTHETIC_GPU"):
        monkeypatch.setenv(name, environment[name])
    monkeypatch.setattr(wait, "_LOOKS", 1)
    live.install(monkeypatch.setattr)

    def on_busy(rows):
        seen.append([row.pid for row in rows])
        if len(seen) == 2:
            raise InterruptedError

    with subprocess.Popen(live.job(60), env=environment) as neighbour:
        try:
            while not (tmp_path / "gpu.log").exists():
                assert neighbour.poll() is None
            with pytest.raises(InterruptedError):
                wait.wait_until_quiet(Request(["true"]), on_busy)
        finally:
            neighbour.kill()
    assert seen == [[neighbour.pid]] * 2
