"""Attempts to get a wrong verdict out of the WSL2 backend. Every machine is synthetic."""

import itertools

import pytest

from fakes.wsl.etw import OUR_VM, User, adapter_rundown, probe
from fakes.wsl.machine import BEFORE, BLIP, JOB_CONTAINER, NEVER, Machine, Program, job, ns, sampled
from gpuwitness.sources.wsl import events
from gpuwitness.units import MS
from tests.support.recordings import codes, rows


def brief_job(where="job", **changes):
    return job(where, **{"ends": 1.0, "work": [(0.5, 0.6), (0.8, 0.9)]} | changes)


def fork(parent, opens, ends):
    return Program(parent.name, "job", opens, ends, uses_gpu=False, forked_from=parent)


@pytest.mark.parametrize(("where", "hags"), [("windows", True), ("elsewhere", False)])
@pytest.mark.parametrize(
    ("work", "verdict"),
    [
        ((0.3, 0.399), "exclusive"),
        ((0.3, 0.402), "contended"),
        ((0.402, 0.40201), "contended"),
        ((0.998, 0.99801), "contended"),
        ((0.998, 1.1), "contended"),
        ((1.002, 1.1), "exclusive"),
    ],
)
def test_a_neighbour_that_comes_or_is_killed_at_the_windows_edge(where, hags, work, verdict):
    neighbour = Program("blender", where, work[0] - 0.001, work[1] + 0.0001, [work])
    assert Machine([brief_job(), neighbour], length=1.2, hags=hags).report().verdict == verdict


def test_a_windows_process_does_not_get_the_name_of_the_next_one_with_its_pid():
    visitor = Program("miner", "windows", 1.504, 1.506, BLIP, pid=808)
    console = Program("conhost", "windows", 1.6, uses_gpu=False, pid=808)
    report = Machine([job(), visitor, console]).report()
    assert (report.verdict, [row.name for row in rows(report, "other")]) == ("contended", [None])


def test_counters_do_not_pass_a_process_time_on_to_the_next_one_with_its_pid():
    first = Program("miner", "windows", ends=1.6, work=[(-9, -8.999), *BLIP], pid=808)
    second = Program("chrome", "windows", 1.7, work=[(1.7, 1.72)], pid=808)
    assert codes(sampled(job(), first, second)) == {"evidence_missing"}


def test_a_packet_that_is_dispatched_twice_keeps_its_first_turn():
    user = User(0x9000, 808, "miner", hags=False)
    start, end = user.packet()
    (again,) = [raw for raw in start if raw.id == events.DISPATCHED]
    timed = {0.1: user.objects("start"), 0.7: start, 1.1: [again], 1.11: end}
    extra = [(seconds, raw) for seconds, raws in timed.items() for raw in raws]
    assert Machine([brief_job()], length=1.2, extra=extra).report().verdict == "contended"


@pytest.mark.parametrize("where", ["job", "desktop"])
def test_a_name_need_not_be_ascii(where):
    program = brief_job(where)
    program.name = "训练.py"
    report = Machine([program], length=1.2).report()
    assert (report.verdict, [row.name for row in rows(report, "job")]) == ("exclusive", ["训练.py"])


@pytest.mark.parametrize(("forks", "ends"), [(0.6, 0.8), (0.6, 1.5), (0.6, NEVER), (0.9995, NEVER)])
def test_a_forked_child_keeps_its_parents_context_alive(forks, ends):
    parent = brief_job()
    assert Machine([parent, fork(parent, forks, ends)], length=1.6).report().verdict == "exclusive"


def test_a_process_that_follows_at_once_is_no_heir():
    programs = [brief_job(), job(opens=1.0, ends=1.5, work=[(1.2, 1.3)])]
    assert Machine(programs, length=1.6).report().verdict == "exclusive"


def test_a_daemon_does_not_cover_for_a_namesake_that_also_outlasts_the_run():
    parent, stranger = brief_job(), Program("python", "elsewhere", 0.85, NEVER, [(0.86, 0.87)])
    assert Machine([parent, fork(parent, 0.6, NEVER), stranger], length=1.2).report().verdict != "exclusive"


@pytest.mark.parametrize("others", [0, 12])
def test_a_job_in_a_desktop_container_that_outlasts_it(others):
    """As with `docker exec`, which returns as soon as its process has ended."""
    containers = [JOB_CONTAINER, *(f"{n:064x}" for n in range(others))]
    sleepers = [Program("sleep", "desktop", container=each, uses_gpu=False) for each in containers]
    assert Machine([job("desktop", ends=2.995), *sleepers]).report().verdict == "exclusive"


def test_counters_are_not_spoilt_by_a_holder_that_left_just_before_the_job():
    """Such as our own nvidia-smi, or another observer's."""
    assert sampled(job(), Program("nvidia-smi", "distro", BEFORE, -0.06)).verdict == "exclusive"


def test_a_second_observers_probe_and_rundown_change_nothing():
    ours = User(0x1000, 1000, "python", OUR_VM).objects("rundown")
    extra = [(0.55, raw) for raw in itertools.chain(probe("gpuw-0000000000"), ours, adapter_rundown())]
    report = Machine([brief_job()], length=1.2, extra=extra).report()
    assert (report.verdict, len(report.gpus[0].processes)) == ("exclusive", 1)


@pytest.mark.parametrize("trouble", [{"dies": 1.9}, {"dies": 2.99}, {"hangs": 2.5}], ids=str)
def test_what_the_windows_side_saw_before_it_ended_still_counts(trouble):
    report = Machine([job(), Program("miner", "windows", work=BLIP)], **trouble).report()
    assert report.verdict == "contended"
    assert any("the observer on Windows" in reason.message for reason in report.reasons)


@pytest.mark.parametrize("stopped", [(1.3, 1.7), (1.0, 9.0)])
def test_a_visit_while_we_are_stopped_is_caught(stopped):
    visitor = Program("python", "elsewhere", 1.4, 1.6, BLIP)
    assert Machine([job(), visitor], stopped=stopped).report().verdict == "contended"


def test_a_process_of_the_job_that_comes_and_goes_while_we_are_stopped_leaves_a_gap():
    assert Machine([brief_job()], length=1.2, stopped=(0.5, 0.9)).report().verdict == "exclusive"
    programs = [
        brief_job(),
        job(opens=1.3, ends=1.9, work=[(1.4, 1.8)]),
        Program("miner", "windows", work=BLIP),
    ]
    assert codes(Machine(programs, stopped=(1.2, 2.0)).report()) == {"evidence_missing"}


@pytest.mark.parametrize("step", [-60, -0.06, -0.03, 0.06, 60])
def test_a_step_of_windows_clock_cannot_move_a_visit_out_of_the_window(step):
    programs = [job(ends=2.99), Program("miner", "windows", work=[(2.98, 2.981)])]
    report = Machine(programs, step=(2.995, step), stopped=(2.999, 3.1)).report()
    assert report.verdict != "exclusive"
    assert ("clock_jump" in codes(report)) == (abs(step) > 0.05)


@pytest.mark.parametrize("trouble", [{"counter_lead": 0.005}, {"counter_prefix": "process"}], ids=str)
def test_the_trace_is_held_against_the_counters_or_the_report_says_why_not(trouble):
    programs = [brief_job(ends=0.7, work=[(0.5, 0.6)]), Program("ollama", "windows", work=[(-9, 99)])]
    assert Machine(programs, length=0.75, **trouble).report().verdict == "unqualified"


@pytest.mark.parametrize(("step", "verdict"), [(0, "exclusive"), (0.1, "unqualified")])
def test_a_slow_answer_is_no_jump_of_the_clock_and_hides_none(step, verdict):
    class Slow(Machine):
        def send(self, command):
            is_slow = ns(1.4) < self.t_ns < ns(1.61)
            self.t_ns += 150 * MS * is_slow
            super().send(command)
            self.t_ns += 150 * MS * is_slow

    assert Slow([job()], step=(1.5, step)).report().verdict == verdict


@pytest.mark.parametrize("where", ["job", "docker-ce", "desktop"])
def test_a_worker_does_not_cover_for_a_namesake_that_ends_with_it(where):
    main, stranger = job(where), Program("python", "elsewhere", 1.4, 1.8, BLIP)
    worker = Program("python", where, 0.8, 1.8, container=JOB_CONTAINER, uses_gpu=False)
    report = Machine([main, fork(main, 0.8, 1.8) if where == "job" else worker, stranger]).report()
    assert (report.verdict, codes(report)) == ("unqualified", {"match_unproven"})


@pytest.mark.parametrize("where", ["job", "desktop"])
def test_namesakes_that_follow_each_other_are_the_jobs(where):
    programs = [job(where, ends=1.0, work=[(0.5, 0.9)]), job(where, opens=1.8, work=[(2.0, 2.4)])]
    assert Machine(programs).report().verdict == "exclusive"


@pytest.mark.parametrize("where", ["job", "desktop"])
@pytest.mark.parametrize("reopens", [1.005, 2.405])
def test_a_job_that_opens_the_gpu_again_is_no_stranger_to_itself(where, reopens):
    report = Machine([job(where, reopens=reopens)]).report()
    assert (report.verdict, len(rows(report, "job"))) == ("exclusive", 2)
    visitor = Program("miner", "windows", work=[(0.705, 0.706)])
    assert codes(Machine([job(where, reopens=reopens), visitor]).report()) == {"other_process"}
