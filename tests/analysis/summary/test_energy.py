"""Energy, from a synthetic counter: 100 W when idle, and 500 W at work."""

import csv
import io

import pytest
from msgspec.structs import replace

import gpuwitness
from fakes import paths, synthetic
from fakes.synthetic import JOB, OTHER, START_NS
from gpuwitness.analysis.summary.usage import usage_by
from gpuwitness.evidence.job import Job
from gpuwitness.evidence.machine import Gauges
from gpuwitness.pipelines.monitor.snapshots import Snapshotter
from gpuwitness.units import MS, SECOND
from gpuwitness.views import text, usage
from gpuwitness.views.prometheus import metrics
from gpuwitness.views.prometheus.counters import AllCounters, Detail
from tests.support.recordings import changed, report_of

SHARED = [(JOB, 3005, 7005), (OTHER, 7005, 9005)]
HOLDERS = [(JOB, "compute", 2950, 11_000), (OTHER, "compute", 2950, 11_000)]


def joules(stays, t_ns):
    t_ms = (t_ns - START_NS) / MS
    return 1e6 + (100 * t_ms + 400 * sum(max(0, min(t_ms, end) - start) for _, start, end in stays)) / 1000


def metered(stays, holders, counter=joules):
    """The engine is empty between the stays, as on a Jetson."""
    stream = synthetic.frames(synthetic.recording(stays, holders, 12_000))
    return changed(
        stream, Gauges, lambda g: replace(g, energy_millijoules=round(1000 * counter(stays, g.t_ns)))
    )


def parts(gpu):
    return (
        sum(row.energy_joules or 0 for row in gpu.processes)
        + gpu.idle_energy_joules
        + gpu.unallocated_energy_joules
    )


def test_a_shared_gpus_energy_is_allocated_and_adds_up():
    report = report_of(metered(SHARED, HOLDERS))
    (gpu,) = report.gpus
    assert gpu.energy_joules == pytest.approx(
        100 * (report.end_ns - report.start_ns) / SECOND + 2400, rel=0.002
    )
    assert {row.pid: row.energy_joules for row in gpu.processes if row.pid} == pytest.approx(
        {JOB: 2000, OTHER: 1000}, rel=0.03
    )
    assert parts(gpu) == pytest.approx(gpu.energy_joules)
    assert "allocated by busy time" in " ".join(text.render(report).split())
    table = list(csv.DictReader(io.StringIO(usage.as_csv(usage_by(report, "user"), "user"))))
    assert sum(float(row["energy_joules"] or 0) for row in table) == pytest.approx(
        gpu.energy_joules, abs=0.01
    )
    assert "(idle)" in [row["user"] for row in table]


def test_a_lone_job_has_the_whole_counter():
    report = report_of(metered(SHARED[:1], [(JOB, "compute", 2950, 7050)]))
    (gpu,), job = report.gpus, report.job
    assert gpu.job.energy_joules == pytest.approx(
        100 * (job.end_ns - job.start_ns) / SECOND + 1600, rel=0.002
    )
    assert (gpu.energy_is_allocated, parts(gpu)) == (False, pytest.approx(gpu.energy_joules))


def test_a_block_has_its_energy_only_if_it_is_long_enough_for_the_readings():
    """The real one is 108 ms of matrix products, between two readings with a mean of 200 W."""
    stream = metered(SHARED[:1], [(JOB, "compute", 2950, 7050)])
    (long,) = report_of(changed(stream, Job, lambda job: replace(job, is_block=True))).gpus
    assert long.job.energy_joules == pytest.approx(report_of(stream).gpus[0].job.energy_joules)
    (short,) = gpuwitness.load(paths.DATA / "edges" / "block-beside-sleeper.gpuw").gpus
    rows = (row.energy_joules for row in short.processes)
    assert {short.energy_joules, short.job.energy_joules, *rows} == {None}


def test_without_a_counter_energy_is_unknown():
    (gpu,) = report_of(synthetic.frames(synthetic.recording(SHARED, HOLDERS, 12_000))).gpus
    assert {gpu.energy_joules, gpu.job.energy_joules, *(row.energy_joules for row in gpu.processes)} == {None}


def test_a_counter_that_starts_again_gives_no_wrong_sum():
    def counter(stays, t_ns):
        return joules(stays, t_ns) - 1e6 * (t_ns > START_NS + 5 * SECOND)

    (gpu,) = report_of(metered(SHARED, HOLDERS, counter)).gpus
    assert gpu.energy_joules is None


def test_a_monitors_counters_add_up_to_the_drivers():
    snapshotter, counters = Snapshotter(SECOND), AllCounters(Detail())
    for frame in metered(SHARED, HOLDERS):
        snapshotter.feed(frame)
        for snapshot in snapshotter.take():
            counters.add(snapshot, snapshotter.analysis.coverage_log)
    sums = {each.name: sum(s.value for s in each.samples) for each in metrics.of_use(counters, new_after=99)}
    whole, *shares = (
        sums[f"gpuwitness_{name}_energy_joules"]
        for name in ("gpu", "workload", "gpu_idle", "gpu_unallocated")
    )
    assert whole == pytest.approx(sum(shares)) == pytest.approx(100 * counters.intervals + 2400, rel=0.02)
    assert shares[0] == pytest.approx(3000, rel=0.05)
