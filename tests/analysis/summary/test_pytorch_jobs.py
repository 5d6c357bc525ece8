"""Real recordings of PyTorch jobs, against what the jobs logged themselves."""

import pytest

import gpuwitness
from fakes import paths
from gpuwitness.units import MS
from tests.support.recordings import rows

DATA = paths.DATA / "pytorch"


def findings(report):
    return {finding.code for finding in report.findings}


def test_each_stall_is_in_its_range():
    report = gpuwitness.load(DATA / "stalls-in-ranges.gpuw")
    (job,) = rows(report, "job")
    ranges = [gap.range for gap in job.activity.idle_gaps if gap.end_ns - gap.start_ns > 50 * MS]
    assert (ranges.count("load"), ranges.count("collect"), findings(report)) == (10, 1, {"starved_of_input"})


def test_requests_wait_for_as_long_as_they_overlap_the_trainer():
    report = gpuwitness.load(DATA / "requests-beside-trainer.gpuw")
    assert rows(report, "job")[0].waited_ns == pytest.approx(619 * MS, rel=0.15)
    assert "delayed_by_neighbour" in findings(report)


def test_a_lone_jobs_energy_is_the_counters():
    assert gpuwitness.load(DATA / "energy.gpuw").gpus[0].job.energy_joules == pytest.approx(8830, rel=0.03)


@pytest.mark.parametrize("rank", [0, 1])
def test_two_ranks_are_exclusive_together(rank):
    report = gpuwitness.load(DATA / f"rank-{rank}.gpuw")
    assert (report.verdict, sorted(row.rank for row in rows(report, "job"))) == ("exclusive", [0, 1])
