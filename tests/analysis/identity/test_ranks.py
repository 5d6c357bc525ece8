"""Which GPUs a rank judges, on a synthetic machine with two."""

from msgspec.structs import replace

from fakes.synthetic import OTHER
from gpuwitness.evidence.job import JobScope
from gpuwitness.evidence.processes import Process
from tests.analysis.verdict.test_rules import with_a_busy_second_gpu
from tests.support.recordings import report_of


def with_another_rank(stream):
    key = next(r.key for frame in stream for r in frame.records if isinstance(r, Process) and r.pid == OTHER)
    return [replace(stream[0], records=[*stream[0].records, JobScope(ranks=((key, 1),))]), *stream[1:]]


def test_a_gpu_that_only_another_rank_used_is_left_to_that_rank():
    report = report_of(with_another_rank(with_a_busy_second_gpu()))
    assert (report.verdict, [gpu.verdict for gpu in report.gpus]) == ("exclusive", ["exclusive", None])
    assert [(row.role, row.rank) for row in report.gpus[1].processes if row.pid] == [("job", 1)]


def test_it_is_judged_if_this_rank_may_have_been_there_unseen():
    stream = with_another_rank(with_a_busy_second_gpu())
    lost = [frame for frame in stream if frame.source == "trace2"][10]
    report = report_of([frame for frame in stream if frame is not lost])
    assert report.gpus[1].verdict == "unqualified"
