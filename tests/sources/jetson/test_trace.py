"""The Jetson sources against the stand-in driver, through to the report. Every scene is synthetic."""

import errno
import os
from contextlib import closing
from statistics import mean

import pytest

from fakes.driver import StandInClock
from fakes.jetson import nvgpu, scenarios
from fakes.jetson.nvgpu import Client, Context, Jetson, JetsonFiles, JetsonNodes, Switch
from fakes.jetson.scenarios import DAEMON, JOB, OTHER, at, by_pid, load, scene, why_no_trace
from fakes.jetson.schedules import SUBREAPER, play
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.totals import Totals
from gpuwitness.analysis.summary.build import build_report
from gpuwitness.evidence.engine import Switches, Tag
from gpuwitness.sources.jetson import dump
from gpuwitness.sources.jetson.ctxsw import CtxswDevice
from gpuwitness.units import FOREVER, MS, SECOND
from tests.support import recordings
from tests.support.recordings import codes, report_of

socket = scenarios.socket
VISIT = load(OTHER, 0.01, 10_000, from_s=1.0, until_s=1.1)


@pytest.fixture
def run(socket):
    def run(jetson, seconds=2.0, job=True, selftest=True, **rules):
        return report_of(play(jetson, int(seconds * SECOND), socket, job, selftest), **rules)

    return run


def tags_of(frames):
    return b"".join(r.tags for frame in frames for r in frame.records if isinstance(r, Switches))


def test_real_schedules_give_the_desktops_verdicts_and_nearly_its_accuracy(socket):
    desktop, jetson, control = [], [], []
    for name in scenarios.REENCODABLE:
        frames = scenarios.reencoded(name, socket)
        report = report_of(frames)
        assert (report.verdict, report.gpus[0].gaps) == (recordings.verdict(name), []), name
        if name in scenarios.WITH_LOADS:
            desktop += scenarios.errors(name, recordings.frames(name))
            jetson += scenarios.errors(name, frames, report)
            control += scenarios.errors(name, scenarios.with_recorded_load(name, frames))
    assert (mean(control), max(control)) == pytest.approx((mean(desktop), max(desktop)), abs=0.1)
    # The stand-in's gauge repeats NVML's samples, whose periods are not ours: the load is blurred twice.
    assert mean(jetson) < mean(desktop) + 0.5
    assert max(jetson) < max(desktop) + 2


@pytest.mark.parametrize("release", [32, 35, 36])
@pytest.mark.parametrize("linger_ns", [800_000, FOREVER], ids=["idle contexts leave", "idle contexts stay"])
@pytest.mark.parametrize("averaged", [1, 17])
def test_a_lone_job_is_exclusive_and_a_brief_visit_is_caught(run, release, linger_ns, averaged):
    board = {"release": release, "linger_ns": linger_ns, "averaged": averaged}
    alone = run(scene(load(JOB), **board)[0])
    assert (alone.verdict, alone.reasons) == ("exclusive", [])
    assert by_pid(alone)[DAEMON.pid].role == "bystander"
    assert run(scene(load(JOB), VISIT, **board)[0]).verdict == "contended"


@pytest.mark.parametrize("mix", scenarios.MIXES, ids=str)
def test_the_reason_for_a_stop_tells_work_from_lingering(socket, mix):
    assert max(scenarios.mix_errors(mix, socket, linger_ns=800_000, averaged=1)) < 3


@pytest.mark.parametrize("linger_ns", [800_000, FOREVER])
def test_a_gauge_that_averages_costs_no_accuracy(socket, linger_ns):
    exact, averaged = (
        scenarios.mix_errors([(20, 0), (2, 10)], socket, linger_ns, each) for each in (None, 17)
    )
    assert max(averaged) < max(exact) + 0.5


def test_exclusive_needs_a_selftest_and_every_report_says_why(run):
    untested = run(scene(load(JOB))[0], selftest=False)
    assert (untested.verdict, codes(untested)) == ("unqualified", {"selftest_needed"})
    for report in (untested, run(scene(load(JOB))[0]), run(Jetson(uid=1000), job=False)):
        assert "untried_backend" in {note.code for note in report.notes}


def test_the_nanos_slow_clock_gives_the_same_times(run):
    xavier, nano = (by_pid(run(scene(load(JOB), timer_hz=hz)[0]))[JOB] for hz in (31_250_000, 19_200_000))
    assert xavier.held_ns == pytest.approx(150 * 3.8 * MS, rel=0.001)
    assert nano.held_ns == pytest.approx(xavier.held_ns, rel=0.001)


@pytest.mark.parametrize(
    ("acks", "tag"),
    [
        ((nvgpu.ACK,), Tag.END),
        ((), Tag.END),
        ((nvgpu.ACK_WFI,), Tag.END_IDLE),
        ((nvgpu.ACK_GFXP,), Tag.END_PREEMPTED),
        ((nvgpu.ACK_CTAP,), Tag.END_PREEMPTED),
        ((nvgpu.ACK, nvgpu.ACK_CILP), Tag.END_PREEMPTED),
    ],
)
def test_half_records_make_one_stay_that_keeps_why_it_ended(socket, acks, tag):
    context = Context(1, JOB)
    jetson = Jetson([Switch(at(0.1), None, at(0.1), context), Switch(at(0.2), context, at(0.2), None, acks)])
    assert tags_of(play(jetson, 400 * MS, socket)) == bytes([Tag.START, tag])


def test_sequence_numbers_wrap_without_a_gap(run):
    report = run(scene(load(JOB), first_number=65_500)[0])
    assert (report.verdict, report.gpus[0].lost_records) == ("exclusive", 0)


def test_a_full_ring_is_counted_once(run):
    jetson, _ = scene(load(JOB, from_s=0.32, until_s=0.4), ring_entries=11)
    report = run(jetson)
    assert (report.verdict, report.gpus[0].lost_records) == ("unqualified", 8 * 5 - 10)
    assert "lost_records" in codes(report)


def test_the_trace_goes_on_after_an_engine_reset(run):
    visit = load(OTHER, 0.01, 10_000, from_s=1.5, until_s=1.6)
    alone = run(scene(load(JOB), resets_ns=[at(0.75)])[0])
    assert alone.verdict == "unqualified"
    assert any("engine was reset" in reason.message for reason in alone.reasons)
    jetson, _ = scene(load(JOB), visit, resets_ns=[at(0.75)])
    assert run(jetson).verdict == "contended"
    assert not jetson.deadlocked


@pytest.mark.parametrize("has_kernel_log", [True, False])
@pytest.mark.parametrize("linger_ns", [800_000, FOREVER])
def test_a_damaged_record_cannot_hide_a_visit(run, has_kernel_log, linger_ns):
    jetson, _ = scene(load(JOB), VISIT, linger_ns=linger_ns, release=35, has_kernel_log=has_kernel_log)
    index = next(i for i, switch in enumerate(jetson.switches) if switch.start_ns >= VISIT.from_ns - 5 * MS)
    jetson.switches[index] = jetson.switches[index]._replace(is_damaged=True)
    assert run(jetson).verdict != "exclusive"


@pytest.mark.parametrize("has_on_bit", [True, False])
def test_an_overflow_in_the_hardware_is_found_in_the_kernel_log(run, has_on_bit):
    jetson, _ = scene(load(JOB, 0.3, 2, until_s=2.8), starved=range(at(0.5), at(1.7)), has_on_bit=has_on_bit)
    report = run(jetson, 3)
    assert (report.verdict, report.gpus[0].lost_records) == ("unqualified", None)
    assert any("kernel log" in reason.message for reason in report.reasons)


@pytest.mark.parametrize("linger_ns", [800_000, FOREVER])
def test_a_holder_without_root_gets_the_trace_back_after_an_overflow(socket, linger_ns):
    loads = load(JOB, 0.1, 1, until_s=4.8), load(90, 0.1, 1, until_s=2), load(OTHER, from_s=3.5, until_s=4.5)
    board = {"uid": 1000, "groups": ("video", "debug"), "starved": range(at(0.5), at(1.3))}
    jetson, truth = scene(*loads, linger_ns=linger_ns, **board)
    frames = list(play(jetson, 5 * SECOND, socket, job=False))
    after_the_gap = build_report(Analysis.of(frames, Totals(from_ns=at(3))))
    assert by_pid(after_the_gap)[OTHER].busy_ns == pytest.approx(truth[OTHER], rel=0.25)
    report = report_of(frames)
    later = by_pid(report)[OTHER]
    assert later.stays == 200
    assert later.busy_low_ns <= truth[OTHER] <= min(later.busy_high_ns, later.held_ns)
    assert any("switched on again" in reason.message for reason in report.reasons)


def test_a_holder_without_root_keeps_a_resident_that_never_switches(run):
    jetson, truth = scene(load(JOB, until_s=7.8), linger_ns=FOREVER, uid=1000, groups=("video", "debug"))
    report = run(jetson, 8, job=False)
    assert report.gpus[0].gaps == []
    assert by_pid(report)[JOB].busy_ns == pytest.approx(truth[JOB], rel=0.05)


def test_without_the_kernel_log_a_hole_under_load_is_a_gap(run):
    """Whole stays are missing, so that neither the numbers nor the pairs of starts and ends show it."""
    assert run(scene(load(JOB), has_kernel_log=False)[0]).verdict == "exclusive"
    jetson, _ = scene(load(JOB), VISIT, has_kernel_log=False, mute=range(at(0.508), at(1.508)))
    assert "trace_stalled" in codes(run(jetson))


def test_a_trace_that_dies_on_an_empty_engine_is_given_away_by_the_load(run):
    jetson, _ = scene(load(JOB), has_debugfs=False, mute=range(at(0.508), FOREVER))
    assert any("under load" in reason.message for reason in run(jetson).reasons)


def test_a_trace_that_dies_with_a_resident_is_given_away_by_debugfs(run):
    loads = load(JOB, until_s=0.6), load(OTHER, from_s=0.7, until_s=9)
    jetson, _ = scene(*loads, linger_ns=FOREVER, mute=range(at(0.5), at(1)))
    jetson.clients = [client._replace(until_ns=FOREVER) for client in jetson.clients]
    report = run(jetson)
    assert report.verdict != "exclusive"
    assert any(f"the driver has pid {OTHER}" in reason.message for reason in report.reasons)


def test_a_copy_between_kernels_is_no_alarm_and_nobodys_time(run):
    jetson, truth = scene(load(JOB, 3, 1400))
    kernels = jetson.gauge
    jetson.gauge = lambda t_ns: 800 if at(0.7) < t_ns < at(1.4) else kernels(t_ns)
    report = run(jetson)
    assert report.verdict == "exclusive"
    assert by_pid(report)[JOB].busy_ns < truth[JOB] + 2 * MS


def test_a_daemon_that_comes_and_goes_on_nvmaps_list_may_have_copied(run):
    jetson, _ = scene(load(JOB))
    jetson.clients.append(Client(91, "gst-launch-1.0", at(0.5), at(1.2)))
    report = run(jetson)
    assert (codes(report), by_pid(report)[91].role) == ({"copies_possible"}, "bystander")


def test_being_on_nvmaps_list_is_no_proof_of_work(run):
    report = run(
        Jetson(clients=[Client(JOB, "camera", at(0.1), at(1.9), parent=SUBREAPER.pid)]), accept_sampled=True
    )
    assert (report.verdict, codes(report)) == ("unqualified", {"no_gpu_work"})


def test_a_context_that_the_driver_cannot_place_is_not_a_hidden_user(run):
    report = run(scene(load(JOB), VISIT._replace(pid=0))[0])
    assert (report.verdict, codes(report)) == ("unqualified", {"kernel_context"})


def test_an_mps_server_makes_every_job_a_possible_client(run):
    jetson, _ = scene(load(JOB))
    jetson.clients.append(Client(95, "nvidia-cuda-mps-server"))
    assert "mps" in codes(run(jetson))


def test_a_resident_that_never_switches_is_named(run):
    jetson, _ = scene(load(OTHER, 7, 10, from_s=-1, until_s=9), linger_ns=FOREVER)
    row = by_pid(run(jetson, job=False))[OTHER]
    assert (row.name, row.role, row.memory_bytes) == (f"p{OTHER}", "other", 1 << 20)
    assert row.busy_ns == pytest.approx(0.7 * 2 * SECOND, rel=0.03)


def test_without_debugfs_the_first_to_leave_was_there_all_along(run):
    board = {"linger_ns": FOREVER, "release": 35, "uid": 1000, "groups": ("video", "debug")}
    report = run(scene(load(OTHER, 7, 10, from_s=-1, until_s=0.05), load(JOB), **board)[0], job=False)
    assert by_pid(report)[OTHER].held_ns == pytest.approx(50 * MS, abs=5 * MS)


def test_an_idle_resident_that_the_job_displaces_is_a_bystander(run):
    jetson, _ = scene(load(OTHER, 1, 100_000, from_s=-1, until_s=9), load(JOB), linger_ns=FOREVER)
    report = run(jetson)
    assert (report.verdict, by_pid(report)[OTHER].role) == ("exclusive", "bystander")


@pytest.mark.parametrize("linger_ns", [800_000, FOREVER])
def test_a_job_that_was_there_first_can_be_exclusive(run, linger_ns):
    job = load(JOB, from_s=-1.005, until_s=9)
    jetson, _ = scene(job, linger_ns=linger_ns)
    jetson.clients.remove(scenarios.DAEMON)
    assert run(jetson).verdict == "exclusive"
    assert run(scene(job, VISIT, linger_ns=linger_ns)[0]).verdict == "contended"


def test_someone_else_on_the_engine_at_first_spoils_a_job_that_was_there_first(run):
    other, job = load(OTHER, 10, 10, from_s=-0.5, until_s=0.2), load(JOB, 1, 1500, from_s=-1, until_s=9)
    assert run(scene(job, other, linger_ns=FOREVER)[0]).verdict != "exclusive"


@pytest.mark.parametrize(("release", "revision"), [(32, 5), (35, 1)])
def test_group_debug_sees_loads_but_cannot_rule_out_mps(run, release, revision):
    report = run(scene(load(JOB), release=release, revision=revision, uid=1000, groups=("video", "debug"))[0])
    assert (report.verdict, codes(report)) == ("unqualified", {"census_unavailable"})
    assert by_pid(report)[JOB].busy_ns > 0


def test_in_a_pid_namespace_no_host_pid_gets_a_local_name(run):
    report = run(scene(load(JOB), host_pid_namespace=False)[0])
    assert report.verdict == "unqualified"
    assert any("--pid=host" in reason.remedy for reason in report.reasons)
    assert [(row.driver_pid, row.name) for row in report.gpus[0].processes] == [(JOB, None)]


def test_without_the_trace_there_is_the_devices_load_and_each_process_memory(run):
    jetson, truth = scene(load(JOB), has_trace_node=False)
    report = run(jetson, job=False)
    row = by_pid(report)[JOB]
    assert report.gpus[0].busy_ns == pytest.approx(truth[JOB], rel=0.05)
    assert (row.name, row.peak_memory_bytes, row.busy_ns, row.held_ns) == (f"p{JOB}", 1 << 20, None, None)
    assert "--device" in report.reasons[0].remedy
    assert run(scene(load(JOB), has_trace_node=False)[0], accept_sampled=True).verdict == "unqualified"


@pytest.mark.parametrize("gauge", [-1, 1001])
def test_a_gauge_out_of_range_is_unknown_load(run, gauge):
    jetson = Jetson()
    jetson.gauge = lambda t_ns: gauge
    assert run(jetson, job=False).gpus[0].busy_ns is None


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"uid": 1000}, "From JetPack 4.5 on, the groups `debug` and `video`"),
        ({"uid": 1000, "groups": ("video", "debug"), "revision": 4}, "only for root"),
        ({"uid": 1000, "groups": ("debug",), "release": 35}, "igpu0/ctrl"),
        ({"has_trace_node": False}, "does not exist"),
        ({"magic": 0x7000FADF}, "0x7000fadf"),
    ],
)
def test_each_refusal_has_its_cause_and_fix(socket, settings, words):
    nodes = JetsonNodes(jetson := Jetson(**settings))
    refusal = why_no_trace(jetson, socket, nodes)
    assert words in f"{refusal.cause} {refusal.remedy}"
    assert not nodes.open_files


def test_one_reader_at_a_time_and_asking_leaves_the_device_free(socket):
    jetson = Jetson()
    with closing(CtxswDevice(JetsonNodes(jetson))):
        assert "one reader" in why_no_trace(jetson, socket).cause
    assert why_no_trace(jetson, socket) is None
    assert not jetson.reader.is_held


def test_the_trace_is_disabled_before_closing_also_after_a_failure(run, monkeypatch):
    def fail_once(ring):
        if at(1) < jetson.now_ns < at(1.1):
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        fetch(ring)

    (jetson, _), fetch = scene(load(JOB), load(OTHER, from_s=1.5), release=35), nvgpu.Ring.fetch
    monkeypatch.setattr(nvgpu.Ring, "fetch", fail_once)
    report = run(jetson)
    assert codes(report) >= {"trace_unavailable", "evidence_missing", "other_process"}
    assert not (jetson.deadlocked or jetson.reader.is_held)


def test_a_dump_has_the_raw_entries_and_leaves_the_device_free():
    def sleep(seconds):
        jetson.now_ns += int(seconds * SECOND)

    jetson, _ = scene(load(JOB, until_s=0.31))
    lines = list(dump.readings(SECOND, JetsonNodes(jetson), JetsonFiles(jetson), StandInClock(jetson), sleep))
    assert [entry.event for line in lines for entry in line.get("entries", [])] == [4, 5, 1, 0xA, 3]
    assert any(int(line.get("files", {}).get("/sys/devices/gpu.0/load", 0)) for line in lines)
    assert not (jetson.deadlocked or jetson.reader.is_held)
