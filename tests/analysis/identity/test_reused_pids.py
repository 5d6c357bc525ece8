"""Real recordings in which two processes had the same pid."""

import pytest

import gpuwitness
from fakes import paths
from gpuwitness.units import MS
from tests.support.recordings import codes

DATA = paths.DATA / "edges"


@pytest.mark.parametrize(
    ("name", "verdict", "reasons"),
    [
        ("neighbour-reuses-pid", "contended", {"other_process"}),
        ("neighbour-reuses-pid-in-namespace", "unqualified", {"identity_unproven"}),
        ("job-reuses-pid", "exclusive", set()),
    ],
)
def test_verdict(name, verdict, reasons):
    report = gpuwitness.load(DATA / f"{name}.gpuw")
    assert (report.verdict, codes(report)) == (verdict, reasons)


def test_time_that_may_be_the_jobs_is_within_its_bounds():
    known, unproven = (
        gpuwitness.load(DATA / f"neighbour-reuses-pid{where}.gpuw").gpus[0].job
        for where in ("", "-in-namespace")
    )
    assert unproven.busy_low_ns < known.busy_ns < unproven.busy_high_ns


@pytest.mark.parametrize("period", [{}, {"start": "1s"}, {"end": "1s"}])
def test_a_period_does_not_change_what_is_tolerated(period):
    rules = gpuwitness.Rules(tolerate_ns=7 * MS)
    report = gpuwitness.load(DATA / "neighbour-reuses-pid.gpuw", rules=rules, **period)
    assert codes(report) == {
        "other_allocations"
    }  # its stays are tolerated, and its new context's memory is not
