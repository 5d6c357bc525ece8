"""Synthetic machines, through the real sources and the real analysis."""

import pytest
from pytest import approx

from fakes.wsl.abilities import try_observer
from fakes.wsl.etw import LUID, OTHER_LUID, Raw, event
from fakes.wsl.machine import (
    BEFORE,
    BLIP,
    DENIED,
    JOB_CONTAINER,
    NEVER,
    OTHER_CONTAINER,
    Machine,
    Program,
    bursts,
    job,
    sampled,
)
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.summary.build import build_report
from gpuwitness.evidence.checkpoint import Checkpoint
from gpuwitness.evidence.job import Job, JobEnd
from gpuwitness.sources.wsl import events
from gpuwitness.units import MS, SECOND, US
from gpuwitness.views.text import render
from tests.support.recordings import codes, rows


def desktop(browser_share=0.03):
    return [
        Program("dwm", "windows", work=bursts(-0.5, 3, 0.0003, 1 / 60)),
        Program("Chrome", "windows", work=bursts(-0.5, 3, browser_share / 30, 1 / 30)),
        Program("Chrome", "windows", work=bursts(-0.5, 3, 0.001, 1 / 30), engine="VideoDecode"),
        Program("Xwayland", "elsewhere", work=[(1.0, 1.001)]),
        Program("Spotify", "windows", work=[(-5, -4.9)]),
    ]


def notes(report):
    return {note.code for note in report.notes}


EXCLUSIVE = {
    "alone": lambda: [job()],
    "beside a desktop with a browser": lambda: [job(), *desktop()],
    "in docker-ce": lambda: [job("docker-ce"), *desktop()],
    "in Docker Desktop": lambda: [job("desktop"), *desktop()],
    "with a shell in its container": lambda: [
        job("desktop"),
        Program("bash", "desktop", 0.2, 2.6, container=JOB_CONTAINER, uses_gpu=False),
    ],
    "beside work on another adapter": lambda: [
        job(),
        Program("game", "windows", work=[(0, 3)], luid=OTHER_LUID),
    ],
    "beside a process that only waits": lambda: [job(), Program("game", "windows", work=BLIP, packet_type=4)],
    "between others' work": lambda: [job(), Program("game", "windows", work=[(0.1, 0.39), (2.61, 2.9)])],
    "beside an idle namesake": lambda: [job(), Program("python", "distro", work=[(-9, -8)])],
}


@pytest.mark.parametrize("hags", [True, False])
@pytest.mark.parametrize("scene", EXCLUSIVE)
def test_exclusive(scene, hags):
    report = Machine(EXCLUSIVE[scene](), hags=hags).report()
    assert (report.verdict, report.evidence, report.reasons) == ("exclusive", "traced", [])
    assert notes(report) == {"matched_by_name", "untried_backend"}
    (row,) = rows(report, "job")
    assert (row.name, row.driver_pid, row.stays) == ("python", 1000, 200)
    assert row.held_ns == approx(600 * MS, abs=MS)
    assert row.busy_low_ns <= row.busy_ns == approx(600 * MS, rel=0.03)
    assert (report.gpus[0].lost_records, report.gpus[0].engines_not_covered) == (0, [])


CONTENDED = {
    "a Windows compute process": ("job", Program("Blender", "windows", work=BLIP)),
    "a Windows process that is gone at once": ("job", Program("x", "windows", 1.504, 1.506, BLIP)),
    "a second container": ("docker-ce", Program("python", "docker-ce", 1, 2, BLIP, OTHER_CONTAINER)),
    "a second Desktop container": ("desktop", Program("python", "desktop", 1, 2, BLIP, OTHER_CONTAINER)),
    "another distro": ("job", Program("python", "elsewhere", 1, 2, BLIP)),
    "another VM": ("job", Program("python", "vm", 0.4, 2.6, BLIP)),
    "this distro": ("job", Program("python", "distro", 1, NEVER, BLIP)),
    "a busy guest from before": ("job", Program("python", "elsewhere", work=bursts(-1, 3, 0.01, 0.1))),
    "one packet from before": ("job", Program("python", "elsewhere", work=[(-9, 2.9)])),
    "one packet that never ends": ("job", Program("ollama", "windows", work=[(0.1, 99)])),
}


@pytest.mark.parametrize("hags", [True, False])
@pytest.mark.parametrize("scene", CONTENDED)
def test_contended(scene, hags):
    where, intruder = CONTENDED[scene]
    report = Machine([job(where), intruder], hags=hags).report()
    assert report.verdict == "contended" and "other_process" in codes(report)
    assert [row.driver_pid for row in rows(report, "job")] == [1000]
    (row,) = rows(report, "other")
    held_ns = 10 * US if intruder.work == BLIP else 2200 * MS if len(intruder.work) == 1 else 220 * MS
    assert (row.driver_pid, row.in_window.held_ns) == (intruder.pid, approx(held_ns, rel=0.05))


@pytest.mark.parametrize("trace_error", [0, DENIED])
@pytest.mark.parametrize("engine", ["Copy", "VideoDecode", "Video Codec"])
def test_work_on_the_other_engines_is_contention(engine, trace_error):
    def judged(name):
        neighbour = Program(name, "windows", work=bursts(-0.5, 3, 0.02, 1 / 30), engine=engine)
        return codes(Machine([job(), neighbour], trace_error=trace_error).report()) - {
            "sampled_only",
            "trace_unavailable",
        }

    assert (judged("ffmpeg"), judged("Chrome")) == ({"other_engine_work"}, {"display_over_budget"})


def test_a_packet_that_spans_a_brief_job_is_caught():
    brief = job(opens=1.01, ends=1.09, work=[(1.02, 1.03)])
    assert Machine([brief]).report().verdict == "exclusive"
    assert Machine([brief, Program("game", "windows", work=[(0.5, 2)])]).report().verdict == "contended"


@pytest.mark.parametrize("where", ["job", "docker-ce", "desktop"])
def test_a_namesake_in_another_distro_at_the_same_time_is_one_too_many(where):
    report = Machine([job(where), Program("python", "elsewhere", 0.41, 2.6, BLIP)]).report()
    assert (report.verdict, codes(report)) == ("contended", {"namesake"})


UNQUALIFIED = {
    "lost events": ({"loses": (1.5, 7, 0)}, "lost_records"),
    "lost buffers": ({"loses": (1.5, 0, 1)}, "lost_records"),
    "events lost in the rundown": ({"loses": (BEFORE, 7, 0)}, "lost_records"),
    "no permission": ({"trace_error": DENIED}, "sampled_only"),
    "no permission and no counters": (
        {"trace_error": DENIED, "counter_error": 0xC0000BB8},
        "trace_unavailable",
    ),
    "no counters to hold the trace against": ({"counter_error": 0xC0000BB8}, "evidence_missing"),
    "Windows 10": ({"windows_10": True}, "sampled_only"),
    "two adapters at one address": ({"adapters": ((LUID, 10, 0, 0), (7, 10, 0, 0))}, "trace_unavailable"),
    "no adapter at the address": ({"adapters": ((LUID, 11, 0, 0),)}, "trace_unavailable"),
    "no interop": ({"has_interop": False}, "trace_unavailable"),
    "an observer that dies": ({"dies": 2.7}, "source_failed"),
    "an observer that hangs": ({"hangs": 2.7}, "source_failed"),
    "an observer that never answers": ({"hangs": BEFORE}, "trace_unavailable"),
    "a trace that stalls": ({"trace_stalls": 2.7}, "trace_stalled"),
    "an unknown version": ({"extra": [(1, Raw(events.QUEUED, 9, bytes(64)))]}, "trace_inconsistent"),
    "a short payload": ({"extra": [(1, Raw(events.QUEUED, 1, b"x"))]}, "trace_inconsistent"),
    "a packet without an owner": (
        {"extra": [(1, event(events.HARDWARE_QUEUED, hHwQueue=7))]},
        "kernel_context",
    ),
    "no self-test": ({"selftest": None}, "selftest_needed"),
    "a self-test of the counters alone": ({"selftest": "sampled"}, "selftest_needed"),
}


@pytest.mark.parametrize("scene", UNQUALIFIED)
def test_unqualified(scene):
    trouble, code = UNQUALIFIED[scene]
    report = Machine([job()], **trouble).report()
    assert report.verdict == "unqualified" and code in codes(report)
    assert "untried_backend" in notes(report)


UNPROVEN = {
    "an idle job and its busy twin": (
        lambda: [job("docker-ce", uses_gpu=False), job("docker-ce", container=OTHER_CONTAINER)],
        "match_unproven",
    ),
    "a launcher that could cover for a stranger": (
        lambda: [
            job("desktop"),
            job("desktop", uses_gpu=False),
            Program("python", "elsewhere", 1, 2.6, BLIP),
        ],
        "match_unproven",
    ),
    "a thread that we never saw": (lambda: [job(thread="loader")], "match_unproven"),
    "a job that was there before": (lambda: [job(opens=BEFORE)], "match_unproven"),
    "a job that only opens the GPU": (lambda: [job(work=[])], "no_gpu_work"),
    "a stranger and no job": (lambda: [job(uses_gpu=False), job("elsewhere")], "no_gpu_work"),
    "a guest's one packet that outlasts the trace": (
        lambda: [job(), Program("python", "elsewhere", work=[(-9, 99)])],
        "trace_stalled",
    ),
    "work that only the counters show": (
        lambda: [job(), Program("ollama", "windows", work=[(-9, 99)], traced=False)],
        "trace_stalled",
    ),
}


@pytest.mark.parametrize("scene", UNPROVEN)
def test_unproven(scene):
    programs, code = UNPROVEN[scene]
    report = Machine(programs()).report()
    assert (report.verdict, codes(report)) == ("unqualified", {code})


def test_loss_is_counted_where_it_can_be():
    assert Machine([job()], loses=(1.5, 7, 0)).report().gpus[0].lost_records == 7
    assert Machine([job()], loses=(1.5, 0, 1)).report().gpus[0].lost_records is None


def test_a_job_of_several_processes_shares_the_time_that_they_overlap():
    report = Machine([job(work=[(1, 2)]), job(opens=0.45, work=[(1.5, 2.5)])]).report()
    assert report.verdict == "exclusive"
    assert [(row.held_ns, row.stays) for row in rows(report, "job")] == [(approx(SECOND, abs=MS), 1)] * 2
    assert report.gpus[0].job.busy_ns == approx(1500 * MS, abs=MS)


@pytest.mark.parametrize("lag", [0, 0.7])
@pytest.mark.parametrize("drift", [-0.08, 0.08])
def test_a_drift_of_the_clocks_bends_no_packet(drift, lag):
    at_the_ticks = job(work=bursts(0.595, 2.595, 0.015, 0.2))
    report = Machine([at_the_ticks, *desktop(browser_share=0.01)], drift=drift, lag=lag).report()
    assert (report.verdict, report.gpus[0].job.held_ns) == ("exclusive", approx(150 * MS, rel=0.01))


def test_a_drift_during_a_pause_is_no_jump():
    assert codes(Machine([job()], drift=-0.07, stopped=(1, 2)).report()) == {"evidence_missing"}


@pytest.mark.parametrize("trace_error", [0, DENIED])
def test_the_date_may_be_set(trace_error):
    machine = Machine([job()], trace_error=trace_error, drift=-0.07, date_set=(1.5, -2.2))
    assert machine.report(accept_sampled=True).verdict == "exclusive"


@pytest.mark.parametrize(("hags", "verdict"), [(False, "exclusive"), (True, "contended")])
def test_a_software_packet_is_work_only_on_a_hardware_queue(hags, verdict):
    neighbour = Program("game", "windows", work=[(1, 2)], packet_type=7)
    assert Machine([job(), neighbour], hags=hags).report().verdict == verdict


def test_a_slow_end_of_the_trace_is_awaited_and_is_nobodys_time():
    report = Machine([job(), Program("game", "windows", work=[(2.9, 3.1)])], lingers=7).report()
    assert (report.verdict, rows(report, "other")[0].held_ns) == ("exclusive", approx(100 * MS, abs=5 * MS))


def test_a_trace_that_never_ends_still_proves_contention():
    programs = [job(ends=2.99), Program("game", "windows", work=[(2.95, 2.96)])]
    assert codes(Machine(programs, lingers=60).report()) >= {"other_process", "trace_unavailable"}


@pytest.mark.parametrize("trace_error", [0, DENIED])
@pytest.mark.parametrize("name", ["vmmem", "vmmemWSL"])
def test_the_vm_may_have_another_name(name, trace_error):
    report = Machine([job()], vm_name=name, trace_error=trace_error).report(accept_sampled=True)
    assert report.verdict == "exclusive"


def test_counters_give_the_busiest_engine_and_the_sum_as_a_bound():
    def figures(*engines):
        work = bursts(0, 3, 0.003, 0.01)
        game = [Program("game", "windows", work=work, engine=engine, pid=808) for engine in engines]
        (row,) = rows(sampled(job(), *game), "other")
        return row.busy_low_ns, row.busy_ns, row.busy_high_ns

    assert figures("3D") == approx((900 * MS, 900 * MS, 900 * MS), rel=0.01)
    assert figures("3D", "Cuda") == approx((900 * MS, 900 * MS, 1800 * MS), rel=0.01)


@pytest.mark.parametrize("trace_error", [0, DENIED])
def test_the_offered_options_excuse_a_windows_process(trace_error):
    def report(**rules):
        programs = [job(), Program("My App", "windows", work=[(1.5, 1.55)])]
        return Machine(programs, trace_error=trace_error).report(accept_sampled=True, **rules)

    (reason,) = report().reasons
    assert reason.message.startswith("my app.exe (pid 1004 in Windows)")
    assert "--allow 'my app.exe' or --display 'my app.exe'" in reason.remedy
    assert "my app.exe in Windows" in render(report())
    for excuse in ({"allow": ("my app.exe",)}, {"allow": ("1004",)}, {"display": ("my app.exe",)}):
        assert report(**excuse).verdict == "exclusive"


@pytest.mark.parametrize("trace_error", [0, DENIED])
def test_the_display_has_a_budget(trace_error):
    report = Machine([job(), *desktop(0.4)], trace_error=trace_error).report(accept_sampled=True)
    assert codes(report) == {"display_over_budget"}


def test_strict_minds_bystanders_on_windows():
    assert Machine([job()]).report(strict=True).verdict == "exclusive"
    assert codes(Machine([job(), Program("Spotify", "windows")]).report(strict=True)) == {"bystander"}


@pytest.mark.parametrize("where", ["job", "docker-ce", "desktop"])
def test_counters_give_exclusive_if_accepted_and_say_what_they_cannot_rule_out(where):
    report = sampled(job(where), *desktop())
    assert (report.verdict, report.evidence) == ("exclusive", "sampled")
    assert {"counters_cover_vm", "sampled_accepted", "untried_backend"} == notes(report)
    (row,) = rows(report, "job")
    assert (row.name, row.held_ns) == ("vmwp.exe", None)
    assert row.busy_low_ns <= 600 * MS <= row.busy_high_ns


@pytest.mark.parametrize(
    ("neighbour", "code"),
    [
        (Program("python", "distro", work=[(-9, -8)]), "match_unproven"),
        (Program("python", "vm", work=BLIP), "match_unproven"),
        (Program("game", "windows", ends=1.5, work=[(-9, -8)]), "evidence_missing"),
        (Program("game", "windows", opens=1.4, work=BLIP), "other_process"),
    ],
)
def test_counters_are_not_exclusive_beside(neighbour, code):
    assert codes(sampled(job(), neighbour)) == {code}


def test_counters_do_not_put_the_vms_work_down_to_a_job_that_never_opened_the_gpu():
    assert "no_gpu_work" in codes(sampled(job(uses_gpu=False), job("elsewhere")))


def without_job(frames):
    for frame in frames:
        frame.records[:] = [record for record in frame.records if not isinstance(record, Job | JobEnd)]
    return frames


def test_a_monitor_gets_each_second_and_forgets():
    programs = [job(), Program("game", "windows", work=bursts(0, 6, 0.02, 0.1))]
    analysis, steps = Analysis(), []
    analysis.listeners.append(steps.append)
    for frame in without_job(Machine(programs, length=6).frames())[:-4]:
        analysis.feed(frame)
    assert [step.end_ns - step.start_ns for step in steps] == [SECOND] * 3
    assert {(row.name, row.pid) for row in build_report(analysis).gpus[0].processes} == {
        ("python", 300),
        ("game.exe", None),
    }
    analysis.forget(analysis.coverage_log.end_ns, lambda _: ())
    assert [client.name for client in analysis.clients.by_owner.values()] == ["game.exe"]
    assert not analysis.clients.open_devices


def test_a_reader_can_join_late():
    frames = without_job(
        Machine([Program("dwm", "windows", work=bursts(0, 6, 0.02, 0.1))], length=6).frames()
    )
    checkpoint, half = Checkpoint(), len(frames) // 2
    for frame in frames[:half]:
        checkpoint.feed(frame)
    (row,) = build_report(Analysis.of([*checkpoint.frames(), *frames[half:]])).gpus[0].processes
    assert (row.name, row.role) == ("dwm.exe", "display") and row.busy_ns > 400 * MS


@pytest.mark.parametrize(
    ("trouble", "counters", "trace"),
    [
        ({}, None, None),
        ({"trace_error": DENIED}, None, "Performance Log Users"),
        ({"windows_10": True}, None, "Windows 10"),
        ({"counter_error": 0xC0000BB8}, "no GPU Engine counters", None),
        ({"has_interop": False}, "Exec format error", "Exec format error"),
        ({"adapters": ()}, "PCI address", "PCI address"),
    ],
)
def test_source_says_what_works(trouble, counters, trace):
    machine = Machine([Program("dwm", "windows")], **trouble)
    for refusal, words in zip(try_observer(machine, machine), (counters, trace), strict=True):
        assert words in refusal.cause if words else refusal is None
    assert not machine.is_tracing


@pytest.mark.parametrize("count", [1, 2])
def test_children_of_one_name_that_outlive_the_command(count):
    work = bursts(1.0, 5, 0.003, 0.01)
    children = [job(ends=NEVER, work=work), job(ends=NEVER, work=work, opens=0.8)]
    assert codes(Machine(children[:count]).report()) == {"descendant_remains"}
