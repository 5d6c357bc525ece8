"""We are rank 1 of a synthetic launch on two GPUs, and rank 0 is alone on GPU 0."""

import pytest
from msgspec.structs import replace

from fakes.scenario_evidence import frames
from fakes.scenarios import Staged
from gpuwitness.evidence.job import Job, JobScope
from gpuwitness.evidence.processes import Process
from tests.support.recordings import codes, report_of


def launch(we_compute=True):
    scene = Staged(3000, gpus=2, uid=0)
    other = scene.hold("neighbour", 300, 2800, [(400, 2000)], gpu=0)
    if we_compute:
        scene.hold("job", 300, 2800, [(400, 2000)], gpu=1)
    scene.schedule()
    stream = frames(scene)
    processes = (r for frame in stream for r in frame.records if isinstance(r, Process))
    scope = JobScope(ranks=((next(p.key for p in processes if p.pid == other.actor.host_pid), 0),))
    has_job = [any(isinstance(r, Job) for r in frame.records) for frame in stream]
    return [replace(f, records=[*f.records, *[scope] * has]) for f, has in zip(stream, has_job, strict=True)]


@pytest.mark.parametrize("gpus", [(), ("1",), ("0", "1")])
def test_a_rank_that_computed_on_a_judged_gpu_is_exclusive(gpus):
    assert report_of(launch(), gpus=gpus).verdict == "exclusive"


def test_another_ranks_gpu_does_not_stand_in_for_ours():
    assert codes(report_of(launch(), gpus=("0",))) == {"only_other_ranks"}


def test_another_ranks_work_does_not_stand_in_for_ours():
    assert codes(report_of(launch(we_compute=False))) == {"only_other_ranks"}
