"""Activities laid over a live trace, as a profiler inside the job would deliver them."""

import random

import numpy as np
import pytest

from fakes import synthetic
from fakes.synthetic import JOB, OTHER, START_NS
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.totals import Totals
from gpuwitness.analysis.summary.build import build_report
from gpuwitness.evidence.activity import Activities, Activity, ActivityCoverage, Operation
from gpuwitness.evidence.machine import Gpu
from gpuwitness.evidence.stream import Framer
from gpuwitness.intervals import Intervals
from gpuwitness.units import MS
from tests.support.recordings import rows


def kernel(start_ms, end_ms):
    return Activity(Operation.KERNEL, START_NS + start_ms * MS, (end_ms - start_ms) * MS, "spin")


def job_row(activities, totals=None, host=True):
    """The profiler speaks only at the end, long after the stays have been settled."""
    traced = JOB if host else 7000
    stays = [
        (traced, 200, 900),
        (OTHER, 900, 1500),
        (traced, 1500, 7000),
        (OTHER, 7000, 7100),
        (traced, 7100, 7800),
    ]
    stream = synthetic.frames(synthetic.recording(stays, [(JOB, "compute", 200, 7800)], 8000, host=host))
    gpu = next(record.uuid for frame in stream for record in frame.records if isinstance(record, Gpu))
    profiler = Framer("profiler")
    stream.insert(1, profiler.frame(stream[0].t_ns, [ActivityCoverage()]))
    stream.insert(-1, profiler.frame(stream[-1].t_ns, [Activities.pack(gpu, JOB, activities)], last=True))
    (row,) = rows(build_report(Analysis.of(stream, totals)), "job")
    return row


@pytest.mark.parametrize("host", [True, False], ids=["on the host", "in a PID namespace"])
def test_late_kernels_get_their_true_time(host):
    row = job_row([kernel(7200, 7300), kernel(500, 7150)], host=host)
    (spin,) = row.activity.kernels
    assert (spin.count, spin.duration_ns, spin.on_gpu_ns, spin.preemptions) == (2, 6750 * MS, 6050 * MS, 2)
    assert [(each.driver_pid, each.held_ns) for each in spin.preempted_by] == [(OTHER, 700 * MS)]
    assert row.busy_ns == row.busy_high_ns == spin.on_gpu_high_ns == 6050 * MS
    assert 6049 * MS < row.busy_low_ns == spin.on_gpu_low_ns < 6050 * MS  # a switch of unknown cost


def test_a_copy_goes_on_while_its_process_is_switched_out():
    copy = Activity(Operation.COPY_HTOD, START_NS + 800 * MS, 300 * MS, size_bytes=1)
    assert job_row([kernel(500, 2000), copy]).busy_ns == (600 + 500) * MS


def test_periods_add_up_to_the_whole():
    work, cut_ns = [kernel(500, 3000), kernel(2500, 2600), kernel(4000, 7500)], START_NS + 2550 * MS
    whole, early, late = (
        job_row(work, each) for each in (None, Totals(to_ns=cut_ns), Totals(from_ns=cut_ns))
    )
    assert (early.kernel_count, late.kernel_count) == (2, 1)
    assert (early.kernel_ns + late.kernel_ns, early.busy_ns + late.busy_ns) == (
        whole.kernel_ns,
        whole.busy_ns,
    )


@pytest.mark.parametrize("count", [0, 1, 5, 40])
def test_intervals_agree_with_sets(count):
    chance = random.Random(count)

    def draw(n):
        start = np.array([chance.randrange(200) for _ in range(n)], np.int64)
        return start, start + np.array([chance.randrange(15) for _ in range(n)], np.int64)

    given, asked = draw(count), draw(200)
    points, union = {t for span in zip(*given, strict=True) for t in range(*span)}, Intervals.union(*given)
    assert union.length_ns == len(points)
    covered = [len(points.intersection(range(*span))) for span in zip(*asked, strict=True)]
    assert union.overlap(*asked)[0].tolist() == covered


def test_columns_must_be_as_long_as_each_other():
    with pytest.raises(ValueError, match="differ in length"):
        Activities("gpu", 1, operations=b"\0")
