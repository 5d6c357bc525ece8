"""A context that is older than the trace, in a PID namespace. The variants are of one real recording."""

import pytest
from msgspec.structs import replace

from fakes import paths
from gpuwitness.evidence.job import Job
from gpuwitness.evidence.processes import Census
from gpuwitness.storage.capture.reader import CaptureReader
from gpuwitness.units import MS
from tests.support.recordings import changed, codes, report_of, rows

HOST_PID, BLOCK_NS = 1068, 636 * MS


@pytest.fixture(scope="module")
def stream():
    with CaptureReader(paths.DATA / "edges" / "block-in-namespace.gpuw") as capture:
        return list(capture.frames())


def with_outsider(stream):
    return changed(stream, Census, lambda c: replace(c, used_bytes=[n + (500 << 20) for n in c.used_bytes]))


def as_a_block(stream, **fields):
    return changed(stream, Job, lambda job: replace(job, attached=True, is_block=True, **fields))


def test_the_pid_that_comes_back_is_the_jobs_although_the_trace_begins_with_its_end(stream):
    report = report_of(stream)
    assert (report.verdict, {region.verdict for region in report.regions}) == ("exclusive", {"exclusive"})
    assert (rows(report, "job")[0].pid, rows(report, "job")[0].driver_pid) == (1, HOST_PID)


def test_beside_a_holder_outside_it_is_the_jobs_only_if_that_was_known(stream):
    assert "identity_unproven" in codes(report_of(with_outsider(stream)))
    assert codes(report_of(with_outsider(as_a_block(stream, host_pid=HOST_PID)))) == set()


def test_another_pid_than_the_known_one_is_not_the_jobs(stream):
    assert report_of(as_a_block(stream, host_pid=HOST_PID + 1)).verdict != "exclusive"


def test_a_blocks_figures_leave_out_what_came_before_and_after(stream):
    (gpu,) = report_of(as_a_block(stream)).gpus
    assert (len(gpu.processes), gpu.job.time.total_ns) == (1, pytest.approx(BLOCK_NS, abs=MS))
    assert (gpu.job.busy_ns, gpu.job.busy_high_ns) == pytest.approx((BLOCK_NS, BLOCK_NS), rel=0.02)
    assert gpu.job.energy_joules is None  # its readings are a second apart


def test_the_account_of_an_earlier_releases_block_covers_only_the_block(stream):
    assert report_of(stream).gpus[0].job.time.total_ns == pytest.approx(BLOCK_NS, abs=MS)
