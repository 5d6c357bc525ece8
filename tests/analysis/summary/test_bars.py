"""Lanes of bars, from real recordings."""

import numpy as np
import pytest

from fakes.wsl.machine import Machine, Program
from fakes.wsl.machine import job as wsl_job
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.summary.bars import Lanes
from gpuwitness.evidence.engine import Switches
from gpuwitness.report import Period
from tests.support import recordings


def timeline_of(frames, **limits):
    lanes = Lanes(**limits)
    Analysis.of(frames, follow=lanes.follow)
    return lanes.conclude(), lanes.timelines[0]


def lanes_of(name, **limits):
    report, timeline = timeline_of(recordings.frames(name), **limits)
    return report.gpus[0], timeline.lanes


@pytest.mark.parametrize("most_bars", [50, 100_000])
@pytest.mark.parametrize(
    "name", ["random-three", "container-visited", "other-user", "attach-late", "ring-overflow", "hit-and-run"]
)
def test_bars_add_up_to_the_report_however_few_they_are(name, most_bars):
    gpu, lanes = lanes_of(name, most_bars=most_bars)
    assert 0 < sum(len(lane.bars.start) for lane in lanes) <= most_bars
    for row in (row for row in gpu.processes if row.held_ns):
        own = [lane.bars for lane in lanes if lane.process is row and not lane.is_sampled]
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
        assert (
            sum(lane.bars.held_ns.sum() for lane in timeline.lanes if lane.process is row) == row.held_ns > 0
        )


def test_a_process_that_seldom_runs_keeps_every_stay():
    def brief(lanes):
        return next(lane.bars for lane in lanes if lane.process.role == "other")

    whole = lanes_of("one-10us-kernel")[1]
    most_bars = len(whole) * len(brief(whole).start)
    assert np.array_equal(brief(lanes_of("one-10us-kernel", most_bars=most_bars)[1]), brief(whole))


def test_a_stay_that_outlasts_several_steps_is_one_bar():
    (job,) = (lane for lane in lanes_of("solo-saturated")[1] if lane.process.role == "job")
    assert job.bars.held_ns.max() > 2 * 10**9
    assert (job.bars.stays == 1).all()


def test_without_a_trace_the_bars_are_samples_and_all_the_time_is_untraced():
    frames = recordings.frames("solo-30")
    tracer = next(f.source for f in frames if any(isinstance(record, Switches) for record in f.records))
    report, timeline = timeline_of([frame for frame in frames if frame.source != tracer])
    (job,) = (lane for lane in timeline.lanes if lane.process.role == "job")
    assert job.is_sampled and job.bars.held_ns.sum() == pytest.approx(job.process.busy_ns, rel=1e-3)
    assert timeline.untraced == [Period(report.start_ns, report.end_ns)]
