"""Lanes of bars, from real recordings and synthetic ones."""

import numpy as np
import pytest

from fakes import paths, synthetic
from fakes.synthetic import JOB
from fakes.wsl.machine import Machine, Program
from fakes.wsl.machine import job as wsl_job
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.summary.bars import Lanes
from gpuwitness.evidence.activity import ActivityLoss, RangeMark, RangeMarks
from gpuwitness.evidence.engine import Switches
from gpuwitness.pipelines.read.period import parse_moment
from gpuwitness.pipelines.read.report import report_of
from gpuwitness.report import Period
from gpuwitness.units import MS
from tests.support import pages, recordings, work


def timeline_of(frames, **limits):
    lanes = Lanes(**limits)
    Analysis.of(frames, follow=lanes.follow)
    return lanes.conclude(), lanes.timelines[0]


def lanes_of(name, **limits):
    report, timeline = timeline_of(recordings.frames(name), **limits)
    return report.gpus[0], of_kind(timeline, "held")


def of_kind(timeline, kind):
    return [lane for lane in timeline.lanes if lane.kind == kind]


@pytest.mark.parametrize("most_bars", [50, 100_000])
@pytest.mark.parametrize(
    "name", ["random-three", "container-visited", "other-user", "attach-late", "ring-overflow", "hit-and-run"]
)
def test_bars_add_up_to_the_report_however_few_they_are(name, most_bars):
    gpu, lanes = lanes_of(name, most_bars=most_bars)
    assert 0 < sum(len(lane.bars.start) for lane in lanes) <= most_bars
    for row in (row for row in gpu.processes if row.held_ns):
        own = [lane.bars for lane in lanes if lane.process is row]
        assert sum(bars.held_ns.sum() for bars in own) == row.held_ns
        assert sum(bars.stays.sum() for bars in own) == row.stays


def test_a_windows_program_has_its_lane():
    programs = [
        Program(name, "windows", work=[span]) for name, span in (("a", (0.9, 1.3)), ("b", (1.5, 2.3)))
    ]
    report, timeline = timeline_of(Machine([wsl_job(), *programs]).frames())
    rows = report.gpus[0].processes
    assert len(rows) == 3
    for row in rows:
        own = (lane for lane in of_kind(timeline, "held") if lane.process is row)
        assert sum(lane.bars.held_ns.sum() for lane in own) == row.held_ns > 0


def test_a_process_that_seldom_runs_keeps_every_stay():
    def brief(lanes):
        return next(lane.bars for lane in lanes if lane.process.role == "other")

    whole = lanes_of("one-10us-kernel")[1]
    most_bars = len(timeline_of(recordings.frames("one-10us-kernel"))[1].lanes) * len(brief(whole).start)
    assert np.array_equal(brief(lanes_of("one-10us-kernel", most_bars=most_bars)[1]), brief(whole))


def test_a_stay_that_outlasts_several_steps_is_one_bar():
    (job,) = (lane for lane in lanes_of("solo-saturated")[1] if lane.process.role == "job")
    assert job.bars.held_ns.max() > 2 * 10**9
    assert (job.bars.stays == 1).all()


def test_without_a_trace_the_bars_are_samples_and_all_the_time_is_untraced():
    frames = recordings.frames("solo-30")
    tracer = next(f.source for f in frames if any(isinstance(record, Switches) for record in f.records))
    report, timeline = timeline_of([frame for frame in frames if frame.source != tracer])
    (job,) = (lane for lane in of_kind(timeline, "sampled") if lane.process.role == "job")
    assert job.bars.busy_ns.sum() == pytest.approx(job.process.busy_ns, rel=1e-3)
    assert timeline.untraced == [Period(report.start_ns, report.end_ns)]


def total(timeline, kind, column):
    return sum(getattr(lane.bars, column).sum() for lane in of_kind(timeline, kind))


@pytest.mark.parametrize("name", ["random-three", "solo-30", "container-visited"])
def test_estimated_work_adds_up_to_the_report(name):
    report, timeline = timeline_of(recordings.frames(name), most_bars=60)
    (gpu,) = report.gpus
    for row in (row for row in gpu.processes if row.busy_ns):
        own = [lane.bars for lane in of_kind(timeline, "estimated") if lane.process is row]
        assert sum(bars.busy_ns.sum() for bars in own) == pytest.approx(row.busy_ns, rel=1e-3, abs=100)
    assert total(timeline, "load", "integral") / 100 == pytest.approx(gpu.busy_ns)


@pytest.mark.parametrize("most_bars, start", [(100, None), (160_000, "19s")])
def test_a_job_that_mostly_idles_has_its_kernels_for_work(most_bars, start):
    path, lanes = paths.ROOT / "tests/data/kernels/training-with-stalls.gpuw", Lanes(most_bars)
    (job,) = report_of([path], start=start and parse_moment(start), lanes=lanes).gpus[0].processes
    (timeline,) = lanes.timelines
    assert total(timeline, "measured", "busy_ns") == job.busy_ns < 0.1 * job.held_ns
    assert total(timeline, "kernels", "counts") == job.kernel_count
    assert total(timeline, "kernels", "covered_ns") == job.activity.kernels_in_flight_ns
    assert not of_kind(timeline, "estimated")
    assert sum(len(lane.bars.start) for lane in timeline.lanes) <= most_bars
    assert bool(of_kind(timeline, "kernels")[0].cell_ns) == (most_bars == 100)


def test_the_time_for_which_a_kernel_is_preempted_is_no_work():
    _, timeline = timeline_of(pages.with_everything())
    assert total(timeline, "kernels", "covered_ns") == pytest.approx(849.9 * MS)
    assert total(timeline, "measured", "busy_ns") == pytest.approx((849.9 - 100 + 40) * MS)


def test_with_lost_kernels_the_estimate_stands_and_the_rest_is_marked_as_missing():
    report, timeline = timeline_of(pages.with_everything(ActivityLoss(JOB, 3)))
    assert not of_kind(timeline, "measured") and len(of_kind(timeline, "estimated")) == 2
    assert of_kind(timeline, "kernels")[0].missing == [Period(report.start_ns, report.end_ns)]


def test_a_stay_whose_end_is_lost_is_unseen_from_where_it_stops_counting_as_held():
    recording = synthetic.recording([(JOB, 200, None), (JOB, 2000, 2800)], [synthetic.JOB_LISTED])
    recording["drains"][20]["dropped"] = 1
    report, timeline = timeline_of(synthetic.frames(recording))
    job, unseen = report.gpus[0].processes
    assert timeline.unseen[0].start_ns == job.ran.start_ns + job.held_ns
    assert sum(each.end_ns - each.start_ns for each in timeline.unseen) == unseen.busy_high_ns


def test_clock_and_power_agree_with_the_report():
    report, timeline = timeline_of(pages.with_everything())
    assert total(timeline, "clock", "throttled_ns") == report.gpus[0].throttled_ns > 0
    assert total(timeline, "power", "integral") / total(timeline, "power", "known_ns") == pytest.approx(300)


def test_ranges_nest_by_thread_and_one_without_an_end_lasts():
    elsewhere = RangeMarks.pack(JOB, [RangeMark(work.ns(350), 9, "worker", thread=2)])
    nested = work.marks(("step", 300, 900), ("a", 300, 400), ("b", 400, 500), ("empty", 600, 600))
    recording = synthetic.recording(synthetic.ALONE, [synthetic.JOB_LISTED])
    report, timeline = timeline_of(
        work.with_work(recording, {JOB: [work.kernel(310, 320)]}, nested, elsewhere)
    )
    lanes = {lane.depth: lane for lane in of_kind(timeline, "ranges")}
    names = {depth: [lane.names[n] for n in lane.bars.name] for depth, lane in lanes.items()}
    assert names == {0: ["step"], 1: ["a", "b"], 2: ["worker"]}
    assert lanes[2].bars.end[0] == report.end_ns and lanes[2].process.pid == JOB
