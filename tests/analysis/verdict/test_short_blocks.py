"""A `watch()` block that is shorter than one load sample, beside another holder. The recordings are real."""

import pytest

import gpuwitness
from fakes import paths
from gpuwitness.units import MS
from gpuwitness.views import text


def beside(holder):
    return gpuwitness.load(paths.DATA / "edges" / f"block-beside-{holder}.gpuw")


@pytest.mark.parametrize("holder", ["sleeper", "waking-holder"])
def test_beside_an_idle_holder_it_is_exclusive_and_at_work_throughout(holder):
    report = beside(holder)
    assert (report.verdict, [region.verdict for region in report.regions]) == (
        "exclusive",
        ["exclusive"] * 10,
    )
    job, block_ns = report.gpus[0].job, report.job.end_ns - report.job.start_ns
    assert job.busy_ns == pytest.approx(block_ns, rel=0.05)
    assert job.busy_low_ns < block_ns < job.busy_high_ns


def test_beside_a_copier_nothing_is_exclusive_and_busy_time_is_unknown():
    report = beside("copier")
    assert {report.verdict, *(region.verdict for region in report.regions)} == {"unqualified"}
    assert [reason.code for reason in report.reasons] == ["copies_possible"]
    assert report.gpus[0].job.busy_ns is None


def test_the_summary_says_that_its_figures_cover_two_whole_load_samples():
    report = beside("sleeper")
    assert report.end_ns - report.start_ns == report.gpus[0].job.held_ns == pytest.approx(400 * MS, abs=MS)
    assert text.period_line(report).startswith("The figures cover -0.105 to 0.295 s")
