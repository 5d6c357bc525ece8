"""Waits, idle gaps, ranges, the account of the job's time and the findings."""

import json
from functools import cache

import numpy as np
import pytest
from msgspec.structs import astuple, replace

import gpuwitness
from fakes import paths, synthetic
from fakes.synthetic import JOB, OTHER
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.summary.build import build_report
from gpuwitness.evidence.activity import Activities, ActivityLoss, ActivityPause, Operation, ProcessRank
from gpuwitness.intervals import Intervals
from gpuwitness.storage.capture.reader import CaptureReader
from gpuwitness.units import MS, US
from gpuwitness.views import text
from tests.support.recordings import changed, report_of, rows
from tests.support.work import kernel, marks, ns, with_work

DATA = paths.DATA / "kernels"
STAYS = [
    (JOB, 200, 1000),
    (OTHER, 1000.08, 1500),
    (JOB, 1500.08, 2000),
    (OTHER, 2000.08, 2002),
    (JOB, 2002.08, 2800),
]
HOLDERS = [synthetic.JOB_LISTED, synthetic.THERE_ALL_ALONG]
BESIDE, ALONE = synthetic.recording(STAYS, HOLDERS), synthetic.recording(synthetic.ALONE, HOLDERS[:1])


def job_of(recording, activities, *records, **options):
    report = report_of(with_work(recording, {JOB: activities}, *records, **options))
    (row,) = rows(report, "job")
    return report, row


def in_ms(stretches, row):
    """From the start of the work, which is at 300 ms in these tests."""
    zero_ns = row.activity.start_ns - 300 * MS
    return [(round((s.start_ns - zero_ns) / MS, 2), round((s.end_ns - zero_ns) / MS, 2)) for s in stretches]


@cache
def real(name):
    with CaptureReader(DATA / f"{name}.gpuw") as capture:
        (log,) = DATA.glob(f"{name}.*.json")
        return list(capture.frames()), np.array(json.loads(log.read_text()))


@pytest.mark.parametrize("every_ms", [None, 200, 7])
def test_a_wait_and_a_preemption(every_ms):
    work = [kernel(300, 400, 299), kernel(1500.14, 1600, 1498, "late"), kernel(1900, 2100, 1899.99, "long")]
    report, row = job_of(BESIDE, work, every_ms=every_ms)
    assert row.waited_ns == row.waited_high_ns == pytest.approx(2 * MS + 1920 * US, abs=US)
    assert {k.name: round(k.waited_ns / US) for k in row.activity.kernels} == {
        "spin": 0,
        "late": 2000,
        "long": 0,
    }
    assert [(d.kind, d.kernel, d.by.pid) for d in row.activity.delays] == [
        ("wait", "late", OTHER),
        ("preemption", "long", OTHER),
    ]
    assert in_ms(row.activity.delays, row) == [(1498, 1500.14), (2000.08, 2002)]
    assert in_ms(row.activity.idle_gaps, row) == [(400, 1498), (1600, 1900)]
    total_ns, *parts = astuple(time := report.gpus[0].job.time)
    assert total_ns == sum(parts) == 1800 * MS
    assert (time.idle_ns, time.unknown_ns) == (pytest.approx(1398 * MS, abs=US), 0)


def test_work_does_not_wait_for_others_while_its_own_earlier_work_runs():
    _, row = job_of(BESIDE, [kernel(300, 999, 299), kernel(1500.14, 1600, 299.1)])
    assert row.waited_ns == pytest.approx(499_920 * US, abs=US)


def test_a_wait_is_the_graphs_as_well_as_its_first_kernels():
    span = kernel(1500.14, 1600, 1499, "graph 1", Operation.GRAPH_SPAN)
    _, row = job_of(BESIDE, [kernel(300, 400, 299), span, kernel(1500.14, 1600, 1499)])
    assert row.waited_ns == row.activity.graphs[0].waited_ns == pytest.approx(MS, abs=US)
    assert row.activity.delays[0].kernel == "graph 1"


def test_in_a_pid_namespace_the_job_does_not_wait_for_itself():
    stays = [(7000 if pid == JOB else 8000, start, end) for pid, start, end in STAYS]
    recording = synthetic.recording(stays, [(JOB, "compute", 200, 2800)], host=False)
    _, row = job_of(recording, [kernel(300, 400, 299), kernel(1500.14, 1600, 1498)])
    assert [(each.driver_pid, round(each.held_ns / US)) for each in row.activity.delayed_by] == [(8000, 2000)]


def test_without_launch_times_there_are_bounds_and_the_doubt_is_not_idle():
    report, row = job_of(BESIDE, [kernel(300, 400), kernel(1500.14, 1600)])
    assert (row.waited_ns, row.waited_low_ns) == (None, 0)
    assert 2 * MS < row.waited_high_ns <= report.gpus[0].job.time.unknown_ns < 3 * MS
    assert row.activity.idle_ns < 1098 * MS


def test_without_kernels_the_trace_bounds_the_waits():
    (beside,), (alone,) = (rows(report_of(synthetic.frames(each)), "job") for each in (BESIDE, ALONE))
    assert (beside.waited_ns, beside.waited_low_ns) == (None, 0)
    assert 4 * MS < beside.waited_high_ns < 5 * MS
    assert alone.waited_ns == 0


def test_what_the_bounds_allow_to_be_work_is_not_idle():
    time = gpuwitness.load(paths.DATA / "edges" / "short-block-beside-copier.gpuw").gpus[0].job.time
    assert time.idle_ns < 2 * MS < 52 * MS < time.working_ns + time.unknown_ns


@pytest.mark.parametrize("record", [ActivityLoss(JOB, 3), ActivityPause(JOB, ns(500), ns(900))])
def test_what_was_not_recorded_is_not_idle(record):
    report, row = job_of(ALONE, [kernel(300, 400, 299), kernel(1000, 1100, 999)], record)
    assert (row.activity.idle_ns, row.activity.idle_gaps, row.waited_high_ns) == (None, [], None)
    assert (report.gpus[0].job.time.idle_ns, report.gpus[0].job.time.unknown_ns) == (0, 600 * MS)


def test_a_job_that_is_killed_keeps_tight_bounds_and_its_gaps():
    loss = ActivityLoss(JOB, None, from_ns=ns(2700))
    _, row = job_of(ALONE, [kernel(300, 400, 299), kernel(1000, 2700, 999)], loss)
    assert 1800 * MS <= row.busy_low_ns <= row.busy_ns <= row.busy_high_ns <= 1901 * MS
    assert row.busy_ns == pytest.approx(1900 * MS, rel=0.01)
    assert in_ms(row.activity.idle_gaps, row) == [(400, 1000)]


def test_processes_of_the_job_that_take_turns_do_not_delay_it():
    recording = synthetic.recording(STAYS, [HOLDERS[0], (OTHER, "compute", 150, 2850)], job=(JOB, OTHER))
    work = {JOB: [kernel(300, 2500, 299)], OTHER: [kernel(1000.14, 2002, 999)]}
    report = report_of(with_work(recording, work, ProcessRank(JOB, 0), ProcessRank(OTHER, 1)))
    time = report.gpus[0].job.time
    assert (time.waiting_ns, time.idle_ns, report.findings) == (0, 0, [])
    assert all(row.waited_ns > 490 * MS for row in rows(report, "job"))
    assert f"pid {OTHER}, rank 1" in text.render(report)


@pytest.mark.parametrize("every_ms", [None, 200])
def test_gaps_and_work_go_to_the_innermost_range(every_ms):
    ranges, work = [("epoch", 250, None)], []
    for start in range(300, 1300, 100):
        ranges += [
            ("step", start - 41, start + 58),
            ("load", start - 40, start - 1),
            ("forward", start - 1, start + 1),
        ]
        work += [kernel(start, start + 30, start - 0.01), kernel(start + 30, start + 55, start + 2)]
    report, row = job_of(ALONE, work, marks(*ranges), every_ms=every_ms)
    assert [gap.range for gap in row.activity.idle_gaps] == ["load"] * 9
    found = {each.name: (each.count, each.gpu_ns // MS, each.idle_ns // MS) for each in row.activity.ranges}
    assert found == {"load": (10, 0, 351), "forward": (10, 300, 9), "step": (10, 250, 36), "epoch": (1, 0, 9)}
    ((code, message),) = [(each.code, each.message) for each in report.findings]
    assert (code, 'range "load"' in message) == ("starved_of_input", True)


def test_a_ranges_name_stays_text():
    report, _ = job_of(
        ALONE, [kernel(t, t + 1, t) for t in range(300, 900, 50)], marks(("\x1b[2J", 250, 950))
    )
    assert text.render(report).count("\\x1b[2J") == 3


def test_a_gpu_that_is_kept_busy_has_no_finding():
    report, _ = job_of(ALONE, [kernel(t, t + 0.99, t - 5) for t in range(300, 2700)])
    assert report.findings == []


def test_real_training_lists_its_stalls_and_the_garbage_collection():
    frames, steps = real("training-with-stalls")
    (row,) = rows(report := report_of(frames), "job")
    in_loop = [gap.length_ns / MS for gap in row.activity.idle_gaps if gap.start_ns > steps[0, 0]]
    assert [round(length) for length in in_loop if length > 5] == [242] + [31] * 10
    assert [each.code for each in report.findings] == ["starved_of_input", "launch_bound"]
    assert row.waited_ns == 0


def test_real_requests_wait_for_as_long_as_they_overlap_the_trainer():
    """The capture has no launch times, so the test takes them from the job's own log."""
    (frames, requests), stays = real("requests-beside-trainer"), []
    analysis = Analysis.of(
        frames, follow=lambda each: each.listeners.append(lambda step: stays.append(step.stays))
    )
    requests = requests - analysis.wall_clock.unix_ns(frames[-1].t_ns) + frames[-1].t_ns
    trainer = [np.array(own) for step in stays for owner, own in step.items() if owner.driver_pid == 1125]
    overlap_ns = (
        Intervals.union(*np.hstack([own[:, own[1] < 1 << 61] for own in trainer]))
        .overlap(*requests.T)[0]
        .sum()
    )

    def with_launches(batch):
        start = np.frombuffer(batch.starts_ns, np.int64)
        latest = requests[:, 0].searchsorted(start) - 1
        return replace(batch, launches_ns=np.where(latest < 0, start, requests[latest, 0]).tobytes())

    (bounded,) = rows(build_report(analysis), "job")
    (row,) = rows(report := report_of(changed(frames, Activities, with_launches)), "job")
    assert bounded.waited_low_ns <= overlap_ns <= bounded.waited_high_ns
    assert row.waited_ns == pytest.approx(overlap_ns, rel=0.15)
    assert "delayed_by_neighbour" in [each.code for each in report.findings]
