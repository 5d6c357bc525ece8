"""Neighbours at the edges of the window, jobs that change shape, and an observer that falls behind."""

import cProfile
import errno
import itertools
import pstats

import pytest
from msgspec.structs import replace

from fakes import scenario_evidence
from fakes.driver import UUID, Task
from fakes.replay import SUBREAPER_PID
from fakes.scenarios import Pause, Staged, Transfer
from fakes.synthetic import (
    ALONE,
    GPU_EPOCH_NS,
    JOB,
    JOB_LISTED,
    OTHER,
    START_NS,
    THERE_ALL_ALONG,
    frames,
    job_task,
    recording,
    visited_by,
)
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.summary.build import build_report
from gpuwitness.evidence.engine import HIDDEN_PID, Switches, Tag
from gpuwitness.evidence.job import Job, JobEnd
from gpuwitness.evidence.processes import Census, Holder, Process
from gpuwitness.evidence.stream import OBSERVER, Frame
from gpuwitness.pipelines.run.request import find_scope
from gpuwitness.units import MS
from tests.support.recordings import changed, codes, report_of, rows

DESKTOP = (OTHER, "graphics", 0, None)


@pytest.mark.parametrize(
    ("stays", "listed", "verdict"),
    [
        ([(OTHER, 20, 90), *ALONE], (0, 100), "exclusive"),
        ([(OTHER, 20, 199), (JOB, 200, 201), (OTHER, 202, 203), (JOB, 204, 2800)], (0, 210), "contended"),
        (
            [(JOB, 200, 2790), (OTHER, 2791, 2792), (JOB, 2793, 2800), (OTHER, 2900, None)],
            (2860, None),
            "contended",
        ),
        ([*ALONE, (OTHER, 2900, None)], (2700, None), "exclusive"),
        (ALONE, (0, 1500), "exclusive"),
    ],
    ids=["leaves before", "is killed just inside", "is listed only after", "runs only after", "dies idle"],
)
def test_neighbour_at_an_edge(stays, listed, verdict):
    assert report_of(frames(recording(stays, [JOB_LISTED, (OTHER, "compute", *listed)]))).verdict == verdict


@pytest.mark.parametrize(("visit", "verdict"), [([], "exclusive"), ([(OTHER, 1500, 1501)], "contended")])
def test_window_spans_the_pause_between_two_processes_of_the_job(visit, verdict):
    holders = [(JOB, "compute", 150, 1050), (101, "compute", 1950, 2850), THERE_ALL_ALONG]
    raw = recording([(JOB, 200, 1000), *visit, (101, 2000, 2800)], holders, job=(JOB, 101))
    assert report_of(frames(raw)).verdict == verdict


@pytest.mark.parametrize("host", [True, False])
def test_job_that_execs_and_makes_a_second_context(host):
    holders = [(JOB, "compute", 150, 1050), (JOB, "compute", 1950, 2850)]
    raw = recording([(JOB, 200, 1000), (JOB, 2000, 2800)], holders, host=host)
    report = report_of(frames(raw, {JOB: lambda ms: job_task(name=b"first" if ms < 1500 else b"second")}))
    assert (report.verdict, [row.name for row in rows(report, "job")]) == ("exclusive", ["second"])


def test_samples_of_a_process_that_proc_does_not_show():
    """As with hidepid, which clusters use."""
    raw = recording(visited_by(OTHER, length_ms=1000), [JOB_LISTED, THERE_ALL_ALONG])
    report = report_of(frames(raw, {OTHER: lambda _: None}, bind_refusal=4), accept_sampled=True)
    assert codes(report) == {"identity_unproven", "copies_possible"}


def test_samples_cannot_vouch_for_what_is_outside_a_namespace():
    raw = recording(visited_by(OTHER, length_ms=1000), [JOB_LISTED], host=False)
    seen = recording(visited_by(OTHER, length_ms=1000), [JOB_LISTED])
    for poll, on_the_host in zip(raw["polls"], seen["polls"], strict=True):
        poll["process_samples"] = [sample for sample in on_the_host["process_samples"] if sample[1] == JOB]
    assert codes(report_of(frames(raw, bind_refusal=4), accept_sampled=True)) == {"census_incomplete"}


def test_observer_that_was_stopped_for_long_waits_for_the_backlog():
    """On waking it stamps a frame of its own before it has read what the sources sent meanwhile."""
    stays = [(JOB, 200, 5000), (OTHER, 5000.1, 5600), (JOB, 5600.1, 44_800)]
    raw = recording(stays, [(JOB, "compute", 150, 44_850), DESKTOP], length_ms=45_000)
    for poll in raw["polls"]:
        poll["process_samples"] = []
    stream = frames(raw)
    end = next(frame for frame in stream if any(isinstance(record, JobEnd) for record in frame.records))
    late = [*stream[:20], end, *(frame for frame in stream[20:] if frame is not end)]
    assert codes(report_of(late)) == {"display_over_budget"}
    assert report_of(late).gpus == report_of(stream).gpus


def test_hidden_newcomer_that_is_listed_just_after_the_window_is_not_display():
    stays = [(JOB, 200, 2795), (HIDDEN_PID, 2795.1, 2799), (JOB, 2799.1, 2800), (HIDDEN_PID, 2900, 2901)]
    holders = [(JOB, "compute", 150, 2801), DESKTOP, (300, "compute", 2850, None)]
    assert codes(report_of(frames(recording(stays, holders, root=False)))) == {"hidden_process"}


def test_tolerating_a_visit_does_not_excuse_holding_the_engine_at_first():
    stays = [(OTHER, 1, 1500), (JOB, 1500.1, 2000), (OTHER, 2000.1, 2000.2), (JOB, 2000.3, None)]
    raw = recording(stays, [(JOB, "compute", 0, None), THERE_ALL_ALONG])
    assert codes(report_of(frames(raw), tolerate_ns=MS)) == {"resident_unproven"}


@pytest.mark.parametrize(("allow", "expected"), [(("200",), {"mps_neighbour"}), (("200", "300"), set())])
def test_allowing_one_mps_client_does_not_excuse_the_others(allow, expected):
    holders = [JOB_LISTED, (OTHER, "mps", 0, None), (300, "mps", 0, None)]
    assert codes(report_of(frames(recording(visited_by(OTHER), holders)), allow=allow)) == expected


def test_second_observer_leaves_an_end_as_our_first_record():
    raw = recording([(OTHER, 0, 190), *ALONE], [JOB_LISTED, THERE_ALL_ALONG])
    raw["drains"][0]["records"] = ""
    report = report_of(frames(raw))
    assert (report.verdict, [row.pid for row in rows(report, "bystander")]) == ("exclusive", [OTHER])


def test_hidden_display_is_display_before_the_job_has_come():
    """`--wait` asks this of a live analysis, whichever source spoke last, and waits for anyone else."""
    stays = [(HIDDEN_PID, t, t + 1) for t in range(100, 2900, 100)]
    stream = frames(recording(stays, [DESKTOP], root=False))
    assert codes(report_of(stream)) == {"no_gpu_work"}
    analysis = Analysis()
    for frame in stream:
        analysis.feed(frame)
        if 2000 * MS < frame.t_ns - START_NS < 2500 * MS:
            assert {row.role for row in build_report(analysis).gpus[0].processes} == {"display"}


def test_allowed_host_pid_is_no_rival_for_the_job_in_a_namespace():
    raw = recording(visited_by(OTHER, at_ms=300, length_ms=2), [JOB_LISTED], host=False)
    assert report_of(frames(raw)).verdict == "contended"
    assert report_of(frames(raw), allow=(str(OTHER),)).verdict == "exclusive"


def test_an_allowed_name_that_matches_nobody_is_noted_while_a_stranger_is_left():
    def notes(*allow):
        stream = frames(recording(visited_by(OTHER), [JOB_LISTED, THERE_ALL_ALONG]))
        return [n.message for n in report_of(stream, allow=allow).notes if n.code == "allow_unmatched"]

    assert notes("train.py", "outside", str(JOB)) == ["No process on a GPU matched --allow train.py."]
    assert notes("train.py", str(OTHER)) == notes() == []


def test_descendant_of_a_named_pid_stays_the_job_as_an_orphan():
    """Unlike the command, a process named by --pid has no subreaper above it."""
    tasks = {
        50: lambda ms: Task(1, 0) if ms < 1000 else None,
        JOB: lambda ms: (
            Task(50, START_NS, name=b"python") if ms < 1000 else Task(1, START_NS, name=b"worker")
        ),
    }
    stream = frames(recording(ALONE, [JOB_LISTED]), tasks)
    assert report_of(changed(stream, Job, lambda job: replace(job, roots=((50, 0),)))).verdict == "exclusive"


def test_time_of_a_job_that_is_partly_hidden_is_unknown():
    holders = [JOB_LISTED, (101, "compute", 900, 2100)]
    raw = recording(visited_by(HIDDEN_PID, length_ms=1000), holders, job=(JOB, 101), root=False)
    job = report_of(frames(raw, {101: lambda _: job_task(uid=0)})).gpus[0].job
    assert (job.held_ns, job.busy_ns, job.busy_high_ns) == (None, None, None)


def test_context_that_was_created_in_the_window_and_kept_is_contention_without_a_trace():
    raw = recording(visited_by(OTHER, at_ms=1010, length_ms=4), [JOB_LISTED, (OTHER, "compute", 1000, None)])
    assert codes(report_of(frames(raw, bind_refusal=4), accept_sampled=True)) == {"other_process"}


def procession(count, host):
    """A job of many processes, one after the other, as a test suite is."""
    stream = frames(recording([], [], host=host))
    opening = [frame for frame in stream if frame.t_ns <= START_NS + 5 * MS]
    yield from opening
    last = {frame.source: frame.sequence for frame in opening}
    numbers = {source: itertools.count(sequence + 1) for source, sequence in last.items()}
    for n in range(count + 1):
        pid, t_ns, is_last = 10 + n, START_NS + (100 + 300 * n) * MS, n == count
        process = Process(pid, t_ns // (10 * MS), t_ns - 50 * MS, ((SUBREAPER_PID, 0),), uid=0)
        census = Census(UUID, t_ns, () if is_last else (Holder(pid, ("compute",), None),))
        times = [GPU_EPOCH_NS + t_ns - START_NS + ms * MS for ms in (50, 250)]
        switches = Switches.pack(UUID, [Tag.START, Tag.END], [pid] * 2, [pid] * 2, times)
        yield Frame("nvml", next(numbers["nvml"]), t_ns, [process, census], is_last)
        yield Frame("trace", next(numbers["trace"]), t_ns + 290 * MS, [] if is_last else [switches], is_last)
    yield Frame(OBSERVER, next(numbers[OBSERVER]), t_ns, [JobEnd(t_ns, 0)], True)


@pytest.mark.parametrize("host", [True, False])
def test_the_work_on_processes_in_turn_grows_no_faster_than_their_number(host):
    def calls(count):
        analysis, profile = Analysis.of(procession(count, host)), cProfile.Profile()
        assert profile.runcall(build_report, analysis).verdict == "exclusive"
        return pstats.Stats(profile).total_calls

    assert calls(800) < 4.5 * calls(200)


def test_neighbour_that_is_listed_as_the_job_ends_is_no_stall():
    raw = recording(ALONE, [JOB_LISTED, (OTHER, "compute", 2900, None)])
    assert report_of(frames(raw)).verdict == "exclusive"


def test_cgroup_is_named_without_its_v1_mount(monkeypatch):
    monkeypatch.setattr("os.path.ismount", lambda path: str(path) in ("/", "/sys/fs/cgroup/devices"))
    assert find_scope([], ["/sys/fs/cgroup/devices/lab/", "/lab/a"]).cgroups == ("/lab", "/lab/a")


def test_outside_neighbour_that_starts_with_the_job_and_outlasts_it():
    stays = [(7002, 160, 200), (7001, 201, 300), (7002, 301, 400), (7001, 401, 2800), (7002, 2801, None)]
    report = report_of(frames(recording(stays, [(3, "compute", 150, 2850)], job=(3,), host=False)))
    assert codes(report) == {"other_process"}
    assert [(row.pid, row.driver_pid) for row in rows(report, "job")] == [(3, 7001)]


def without_polls(raw, start_ms, end_ms):
    return raw | {"polls": [p for p in raw["polls"] if not start_ms < (p["t_ns"] - START_NS) / MS < end_ms]}


@pytest.mark.parametrize("visit", [[], [(OTHER, 900, 901)]])
def test_process_that_we_missed_may_have_opened_the_window(visit):
    stays = [(101, 200, 300), *visit, (JOB, 2000, 2800)]
    raw = recording(stays, [(JOB, "compute", 1950, 2850), THERE_ALL_ALONG])
    assert codes(report_of(frames(raw, {101: lambda _: None}))) == {"window_unproven"}


def test_process_that_the_census_missed_in_a_namespace_is_no_stranger():
    stays = [(7001, 200, 1000), (7002, 1000.1, 1300), (7001, 1300.1, 2800)]
    raw = without_polls(recording(stays, [(3, "compute", 150, 2850)], job=(3,), host=False), 900, 1600)
    assert codes(report_of(frames(raw))) == {"identity_unproven"}


def test_late_poll_does_not_prove_that_the_window_was_still_open():
    raw = recording([(JOB, 200, 1000), (OTHER, 1500, None)], [(JOB, "compute", 150, 1050), THERE_ALL_ALONG])
    assert report_of(frames(raw)).verdict == "exclusive"
    assert codes(report_of(frames(without_polls(raw, 900, 1800)))) == {"window_unproven"}


def test_late_poll_does_not_hide_a_newcomer_behind_the_display():
    stays = [(JOB, 200, 995), (HIDDEN_PID, 995.1, 999), (JOB, 999.1, 1400), (HIDDEN_PID, 1400.1, None)]
    holders = [(JOB, "compute", 150, 1401), DESKTOP, (300, "compute", 1550, None)]
    raw = without_polls(recording(stays, holders, root=False), 1410, 1800)
    assert codes(report_of(frames(raw))) == {"hidden_process"}


def test_job_that_is_listed_late_is_still_matched_in_a_namespace():
    raw = recording([(7001, 200, 2800)], [(3, "compute", 150, 2850)], job=(3,), host=False)
    assert report_of(frames(without_polls(raw, 100, 900))).verdict == "exclusive"


def test_outsider_that_was_done_before_the_job_came_is_no_rival_for_it():
    raw = recording([(7002, 500, 700), (7001, 1000, 2800)], [(3, "compute", 950, 2850)], job=(3,), host=False)
    assert report_of(frames(raw)).verdict == "exclusive"


@pytest.mark.parametrize(
    ("at_ms", "length_ms"),
    [(1550, 0.07), (1800, 20), (1550, 900)],
    ids=["too briefly for a new context", "only after it is gone", "long after it is gone"],
)
def test_process_that_is_killed_early_is_not_given_the_pid_of_an_outsider_who_ran(at_ms, length_ms):
    holders = [(JOB, "compute", 150, 2850), (4, "compute", 1500, 1700)]
    raw = recording(visited_by(7002, at_ms, length_ms), holders, job=(JOB, 4), host=False)
    assert codes(report_of(frames(raw))) == {"identity_unproven"}


def test_neighbour_that_is_killed_before_it_reaches_the_engine_is_no_contention():
    raw = recording(ALONE, [JOB_LISTED, (OTHER, "compute", 1500, 1650)])
    assert codes(report_of(frames(raw))) == {"trace_stalled"}


def test_other_users_idle_holder_in_a_namespace_is_no_newcomer():
    """It has no name until the trace's next new pid makes us look for everyone with the GPU open."""
    holders = [(3, "compute", 650, 2850), (4, "compute", 0, None)]
    raw = recording([(7001, 700, 2800)], holders, job=(3,), root=False, host=False)
    assert report_of(frames(raw)).verdict == "exclusive"


def test_part_of_the_job_that_runs_as_another_user_in_a_namespace():
    stays = [(HIDDEN_PID, 200, 300), (7002, 300.1, 310), (HIDDEN_PID, 310.1, 600), (7001, 2000, 2800)]
    holders = [(4, "compute", 150, 650), (3, "compute", 1950, 2850)]
    raw = recording(stays, holders, job=(3, 4), root=False, host=False)
    under_sudo = {4: lambda ms: job_task(uid=0) if ms < 700 else None}
    assert "hidden_job" in codes(report_of(frames(raw, under_sudo)))


def test_pid_and_context_that_are_reused_within_one_step():
    stays = [(JOB, 200, 400), (JOB, 700, 2800)]
    lives = {JOB: lambda ms: job_task() if ms < 470 else Task(1, START_NS + 600 * MS) if ms > 600 else None}
    raw = recording(stays, [(JOB, "compute", 150, 450), (JOB, "compute", 650, 2850)])
    report = report_of(frames(raw, lives))
    assert report.verdict == "exclusive"
    assert [(row.role, row.stays) for row in report.gpus[0].processes] == [("job", 1), ("other", 1)]


def test_driver_that_lists_host_pids_in_a_container_is_named_as_the_cause():
    raw = recording([(7001, 200, 2800)], [(7001, "compute", 150, 2850)], job=(3,), host=False)
    (reason,) = report_of(frames(raw, {7001: lambda _: None})).reasons
    assert (reason.code, "--pid=host" in reason.remedy) == ("host_pids_listed", True)


@pytest.mark.parametrize(("tolerate_ns", "expected"), [(0, "other_process"), (MS, "window_unproven")])
def test_tolerated_visit_does_not_excuse_a_stay_in_the_margin(tolerate_ns, expected):
    stays = [(JOB, 200, 500), (OTHER, 500.1, 500.2), (JOB, 500.3, 1000), (OTHER, 1500, None)]
    raw = without_polls(recording(stays, [(JOB, "compute", 150, 1050), THERE_ALL_ALONG]), 900, 1800)
    assert codes(report_of(frames(raw), tolerate_ns=tolerate_ns)) == {expected}


def test_a_late_trace_that_then_fails_has_not_covered_the_time_since_its_last_frame(monkeypatch):
    flush = scenario_evidence._View.flush

    def failing(view):
        if view.t_ms > 3300:
            raise OSError(errno.EIO, "I/O error")
        return flush(view)

    monkeypatch.setattr(scenario_evidence._View, "flush", failing)
    scene = Staged(4000, uid=0, attaches=True)
    scene.hold("job", bursts=[(t, 5) for t in range(-500, 4500, 10)])
    scene.hold("neighbour", bursts=[(3610, 20)])
    scene.stopped["trace"] = [Pause(3300, 4400)]
    scene.schedule()
    assert codes(report_of(scenario_evidence.frames(scene))) == {"trace_unavailable"}


@pytest.mark.parametrize("answer_ms", [125, 330])
def test_a_copier_that_leaves_while_the_driver_keeps_a_poll_waiting(answer_ms):
    """The poll is stamped at 20 ms, and already lacks the copier, which works beside the job until 105."""
    scene = Staged(700, uid=0, slow_lists=[Pause(4, answer_ms)])
    scene.hold("job", 6, 600, [(100, 120)])
    copier = scene.hold("neighbour", until=105)
    scene.transfers.append(Transfer(copier, "copy", -1000, 105))
    scene.schedule()
    assert report_of(scenario_evidence.frames(scene)).verdict != "exclusive"
