"""Attempts to get a wrong verdict out of the Jetson backend. Every scene is synthetic."""

import pytest

from fakes.jetson import scenarios
from fakes.jetson.scenarios import JOB, OTHER, at, load, scene
from fakes.jetson.schedules import SUBREAPER, play
from gpuwitness.units import FOREVER, MS, SECOND
from tests.support.recordings import codes, report_of

socket = scenarios.socket
pytestmark = pytest.mark.parametrize(
    "linger_ns", [800_000, FOREVER], ids=["idle contexts leave", "they stay"]
)
BRIEF_JOB = load(JOB, until_s=0.8)


@pytest.fixture
def run(socket):
    return lambda jetson: report_of(play(jetson, 1200 * MS, socket))


def visit(seconds, pid=OTHER):
    return load(pid, 0.01, 10_000, seconds, seconds + 0.001)


@pytest.mark.parametrize(
    ("neighbour", "verdict"),
    [
        (
            load(OTHER, 10, 0, -1, 0.05),
            "unqualified",
        ),  # no quiet moment shows that the daemon has nothing queued
        (load(OTHER, 10, 0, -1, 0.305), "contended"),
        (visit(0.301), "contended"),
        (visit(0.792), "contended"),
        (visit(1.05), "unqualified"),  # it was listed and awake before the job had gone
        (visit(1.25), "exclusive"),
    ],
)
def test_a_neighbour_that_comes_or_is_killed_at_the_windows_edge(run, linger_ns, neighbour, verdict):
    jetson, _ = scene(BRIEF_JOB, neighbour, linger_ns=linger_ns)
    jetson.clients[-1] = jetson.clients[-1]._replace(until_ns=neighbour.until_ns + 10 * MS)
    assert run(jetson).verdict == verdict


def test_a_stranger_with_the_pid_of_a_process_of_the_job(run, linger_ns):
    loads = load(JOB, until_s=0.4), load(JOB + 1, until_s=1.1), visit(0.75, JOB)
    jetson, _ = scene(*loads, linger_ns=linger_ns)
    jetson.clients[-2] = jetson.clients[-2]._replace(parent=SUBREAPER.pid)
    jetson.clients[-1] = jetson.clients[-1]._replace(parent=1)
    assert codes(run(jetson)) == {"other_process"}


@pytest.mark.parametrize(
    "loads",
    [[BRIEF_JOB, BRIEF_JOB._replace(context=3)], [load(JOB, until_s=2)]],
    ids=["two contexts", "a daemon"],
)
def test_a_job_is_no_stranger_to_itself(run, linger_ns, loads):
    assert run(scene(*loads, linger_ns=linger_ns)[0]).verdict == "exclusive"


def test_the_ring_keeps_what_happens_while_we_are_stopped(run, linger_ns):
    board = {"linger_ns": linger_ns, "stopped": range(at(0.45), at(1.0))}
    assert codes(run(scene(BRIEF_JOB, **board)[0])) <= {"pid_reused"}  # the job ended while we were stopped
    assert run(scene(BRIEF_JOB, visit(0.6), **board)[0]).verdict == "contended"


@pytest.mark.parametrize("step_ns", [-SECOND, 30 * MS, SECOND])
def test_a_step_of_the_gpus_timer_is_a_gap(run, linger_ns, step_ns):
    report = run(scene(BRIEF_JOB, linger_ns=linger_ns, timer_step=(at(0.55), step_ns))[0])
    assert report.verdict == "unqualified" and "clock_jump" in codes(report)


def test_a_ring_that_fills_up_is_a_gap_however_late_we_drain_it(run, linger_ns):
    stopped = range(at(0.55), at(2.3))
    jetson, _ = scene(BRIEF_JOB, visit(0.7), linger_ns=linger_ns, stopped=stopped)
    jetson.ring_entries = 3 if linger_ns == FOREVER else 56
    assert codes(run(jetson)) - {"copies_possible"} == {"lost_records"}


def test_without_the_kernel_log_and_the_gauge_nothing_could_give_a_hole_away(run, linger_ns):
    jetson, _ = scene(BRIEF_JOB, linger_ns=linger_ns, has_kernel_log=False)
    jetson.gauge = lambda t_ns: -1
    assert codes(run(jetson)) == {"samples_unavailable", "copies_possible"}
