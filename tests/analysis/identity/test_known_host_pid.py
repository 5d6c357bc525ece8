"""Synthetic: in a PID namespace, a process whose host pid is known creates its context while we watch."""

from msgspec.structs import replace

from fakes.scenario_evidence import frames
from fakes.scenarios import Staged
from gpuwitness.evidence.job import Job
from gpuwitness.evidence.processes import Process
from tests.support.recordings import changed, report_of, rows


def judged(processes, host_pid):
    """They come together. The first has pid 10, and 5000 in the trace."""
    scene = Staged(2000, uid=0, in_namespace=True)
    for _ in range(processes):
        scene.hold("job", 300, 1900, [(400, 500)])
    scene.schedule()
    stream = list(frames(scene))
    key = next(r.key for frame in stream for r in frame.records if isinstance(r, Process) and r.pid == 10)
    return report_of(
        changed(stream, Job, lambda job: replace(job, roots=(key, *job.roots), host_pid=host_pid))
    )


def test_it_is_given_no_other_pid():
    assert (judged(1, 5000).verdict, judged(1, 4999).verdict == "exclusive") == ("exclusive", False)


def test_its_pid_is_given_to_no_other_process():
    report = judged(2, 5000)
    assert report.verdict == "exclusive"
    assert sorted((row.pid, row.driver_pid) for row in rows(report, "job")) == [(10, 5000), (11, 5001)]
