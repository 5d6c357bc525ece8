"""The rules that no real recording shows, on synthetic ones."""

import pytest
from msgspec.structs import replace

from fakes.driver import UUID, Task
from fakes.synthetic import (
    ALONE,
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
from gpuwitness.analysis.measure import use_over_time
from gpuwitness.evidence.coverage import Coverage
from gpuwitness.evidence.engine import HIDDEN_PID, KERNEL_PID, ClockPair
from gpuwitness.evidence.job import Job
from gpuwitness.evidence.machine import Gpu, Host, HostClock, SelftestOutcome
from gpuwitness.evidence.other_engines import DeviceCounters, ThreadActivity
from gpuwitness.units import MS, SECOND, parse_duration
from tests.support import recordings
from tests.support.recordings import changed, codes, report_of, rows, without


def with_selftest(stream, **fields):
    host = next(record for record in stream[0].records if isinstance(record, Host))
    outcome = replace(SelftestOutcome(UUID, "580.178.04", host.kernel, True, 0), **fields)
    return [replace(stream[0], records=[*stream[0].records, outcome]), *stream[1:]]


def test_job_that_never_uses_the_gpu():
    assert codes(report_of(frames(recording([], [])))) == {"no_gpu_work"}


@pytest.mark.parametrize(
    ("visit_ms", "verdict"), [(50, "exclusive"), (2820, "contended"), (2950, "exclusive")]
)
def test_only_the_window_counts(visit_ms, verdict):
    stays = sorted([*ALONE, (OTHER, visit_ms, visit_ms + 1)], key=lambda stay: stay[1])
    stays.append((OTHER, 2990, None))
    assert report_of(frames(recording(stays, [JOB_LISTED, THERE_ALL_ALONG]))).verdict == verdict


def test_the_offered_tolerance_works_where_counters_bound_the_copies():
    stream = frames(recording(visited_by(OTHER), [JOB_LISTED, THERE_ALL_ALONG]))
    offered_ns = parse_duration(report_of(stream).reasons[0].remedy.partition("--tolerate ")[2].rstrip("."))
    report = report_of(stream, tolerate_ns=offered_ns)
    assert (report.verdict, rows(report, "allowed")[0].excused_by[:10]) == ("exclusive", "--tolerate")
    blind = without(without(stream, DeviceCounters), ThreadActivity)
    assert codes(report_of(blind, tolerate_ns=offered_ns)) == {"copies_possible"}


def test_time_of_the_kernel():
    report = report_of(frames(recording(visited_by(KERNEL_PID), [JOB_LISTED])))
    assert (codes(report), len(rows(report, "system"))) == ({"kernel_context"}, 1)


def test_pid_that_was_gone_before_we_looked_may_have_been_the_job():
    report = report_of(frames(recording(visited_by(OTHER), [JOB_LISTED]), {OTHER: lambda _: None}))
    assert codes(report) == {"identity_unproven"}


def test_reused_pid_is_another_process():
    stays = [(OTHER, 200, 500), (JOB, 501, 1500), (OTHER, 1500.1, 1510), (JOB, 1510.1, 2800)]
    holders = [(OTHER, "compute", 150, 550), (JOB, "compute", 450, 2850), (OTHER, "compute", 1450, 1600)]
    lives = {
        OTHER: lambda ms: job_task() if ms < 600 else Task(1, START_NS + 1200 * MS) if ms > 1200 else None
    }
    report = report_of(frames(recording(stays, holders), lives))
    assert report.verdict == "contended"
    assert sorted(row.role for row in report.gpus[0].processes if row.pid == OTHER) == ["job", "other"]


@pytest.mark.parametrize(
    ("name", "rules", "role"),
    [
        (b"Xorg", {}, "display"),
        (b"mywm", {}, "other"),
        (b"mywm", {"display": ("mywm",)}, "display"),
        (b"ollama", {"allow": ("ollama",)}, "allowed"),
    ],
)
def test_names(name, rules, role):
    raw = recording(visited_by(OTHER), [JOB_LISTED, THERE_ALL_ALONG, (OTHER, "graphics", 0, None)])
    report = report_of(frames(raw, {OTHER: lambda _: Task(1, 0, name=name)}), **rules)
    assert [row.name for row in rows(report, role)] == [name.decode()]
    assert report.verdict == ("contended" if role == "other" else "exclusive")


@pytest.mark.parametrize(("busy_ms", "expected"), [(20, set()), (300, {"display_over_budget"})])
def test_display_budget(busy_ms, expected):
    raw = recording(visited_by(OTHER, length_ms=busy_ms), [JOB_LISTED, (OTHER, "graphics", 0, None)])
    assert codes(report_of(frames(raw))) == expected


@pytest.mark.parametrize(
    ("holders", "expected"),
    [
        ([(OTHER, "graphics", 0, None)], set()),
        ([(OTHER, "graphics", 0, None), (300, "compute", 0, None)], {"hidden_process"}),
        ([], {"hidden_process"}),
    ],
)
def test_hidden_time_is_display_only_if_all_other_users_holders_are(holders, expected):
    raw = recording(visited_by(HIDDEN_PID), [JOB_LISTED, *holders], root=False)
    assert codes(report_of(frames(raw))) == expected


def test_hidden_time_is_not_display_if_the_census_paused():
    raw = recording(visited_by(HIDDEN_PID), [JOB_LISTED, (OTHER, "graphics", 0, None)], root=False)
    del raw["polls"][10:25]
    assert report_of(frames(raw)).verdict == "contended"


def test_job_behind_pid_0():
    raw = recording([(HIDDEN_PID, 200, 2800)], [JOB_LISTED], root=False)
    report = report_of(frames(raw, {JOB: lambda _: job_task(uid=0)}))
    assert codes(report) == {"hidden_job"}
    assert "--user" in report.reasons[0].remedy


def test_first_mps_client_has_the_shared_context_under_its_own_pid():
    raw = recording(ALONE, [JOB_LISTED, (JOB, "mps", 150, 2850)])
    assert codes(report_of(frames(raw))) == {"mps"}


TOGETHER = [(7001, 200, 210), (7002, 210.1, 220), (7001, 220.1, 2800)]


@pytest.mark.parametrize(
    ("job", "listed", "expected"),
    [
        ((3, 4), (3, 4), set()),
        ((3,), (3,), {"more_pids_than_job"}),
        ((3, 4), (3,), {"identity_unproven"}),
        ((3,), (3, 4), {"more_pids_than_job"}),
    ],
    ids=[
        "equal counts",
        "more pids than processes",
        "an unlisted process has the GPU open",
        "a local neighbour",
    ],
)
def test_matching_by_count_in_a_namespace(job, listed, expected):
    raw = recording(TOGETHER, [(pid, "compute", 150, 2850) for pid in listed], job=job, host=False)
    report = report_of(frames(raw))
    assert codes(report) == expected
    assert all(row.pid is None for row in report.gpus[0].processes if row.driver_pid)


def test_host_pid_is_never_looked_up_in_a_namespace():
    """This driver lists host pids, and an unrelated local process of the job has the same number."""
    raw = recording([(7001, 200, 2800)], [(7001, "compute", 150, 2850)], job=(3, 7001), host=False)
    report = report_of(frames(raw, {7001: lambda _: job_task(name=b"bash", has_gpu_open=False)}))
    assert report.verdict == "unqualified"
    assert [row.name for row in report.gpus[0].processes] == [None]


def existing_job():
    return frames(recordings.recording("attach-late") | {"job_pids": [835]})


def test_empty_trace_needs_a_selftest_of_this_gpu_driver_and_kernel():
    assert codes(report_of(existing_job())) == {"selftest_needed"}
    assert report_of(with_selftest(existing_job())).verdict == "exclusive"
    for other in ({"passed": False}, {"driver": "1"}, {"kernel": "1"}, {"gpu": "GPU-1"}):
        assert codes(report_of(with_selftest(existing_job(), **other))) == {"selftest_needed"}


def test_existing_context_while_someone_else_holds_the_engine():
    raw = recordings.recording("attach-late") | {"job_pids": [JOB]}
    for poll in raw["polls"]:
        poll["compute"].append([JOB, 1])
    assert report_of(with_selftest(frames(raw))).verdict == "contended"


def test_untried_backend_needs_a_selftest():
    stream = changed(
        list(recordings.frames("solo-30")), Coverage, lambda record: replace(record, untried="Jetson")
    )
    assert codes(report_of(stream)) == {"selftest_needed"}
    report = report_of(with_selftest(stream))
    assert (report.verdict, [note.code for note in report.notes]) == ("exclusive", ["untried_backend"])


@pytest.mark.parametrize("kind", ["mig", "vgpu"])
def test_shared_hardware(kind):
    stream = changed(recordings.frames("solo-30"), Gpu, lambda record: replace(record, **{kind: True}))
    assert codes(report_of(stream)) == {kind}


@pytest.mark.parametrize(
    ("kind", "field"), [(HostClock, "boot_ns"), (HostClock, "wall_ns"), (ClockPair, "gpu_ns")]
)
def test_suspend_and_clock_jumps(kind, field):
    stream = frames(recording(ALONE, [JOB_LISTED]))
    later = changed(
        stream[20:], kind, lambda record: replace(record, **{field: getattr(record, field) + 5 * SECOND})
    )
    assert "clock_jump" in codes(report_of(stream[:20] + later))


@pytest.mark.parametrize(
    ("architecture", "expected"),
    [(0x170, {"trace_inconsistent"}), (0x190, {"trace_inconsistent"}), (0x180, set())],
)
def test_hole_is_a_gap_where_the_hardware_loses_records_silently(architecture, expected):
    raw = recording([(JOB, 200, 1500), (JOB, 1520, 2800)], [JOB_LISTED])
    assert codes(report_of(frames(raw, architecture=architecture))) == expected


@pytest.mark.parametrize("name", ["solo-30", "with-display", "graphics-newcomer", "hit-and-run"])
def test_holes_at_a_contexts_coming_and_going_are_no_gaps(name):
    assert report_of(frames(recordings.recording(name), architecture=0x170)).gpus[0].gaps == []


def test_hidden_record_without_a_time_is_placed_by_sequence():
    raw = recording(visited_by(HIDDEN_PID), [JOB_LISTED], root=False)
    text = raw["drains"][10]["records"]
    raw["drains"][10]["records"] = text[:112] + "0" * 16 + text[128:176] + "0" * 16 + text[192:]
    assert codes(report_of(frames(raw))) == {"hidden_process"}


@pytest.mark.parametrize(
    ("name", "accept", "expected"),
    [
        ("solo-30", False, {"trace_unavailable", "sampled_only"}),
        ("solo-30", True, set()),
        ("with-display", True, set()),
        ("both-saturated", False, {"other_process", "trace_unavailable", "sampled_only"}),
        ("hit-and-run", True, {"other_process"}),
        ("mps", True, {"mps"}),
    ],
)
def test_refused_trace_falls_back_to_samples(name, accept, expected):
    report = report_of(frames(recordings.recording(name), bind_refusal=4), accept_sampled=accept)
    assert (report.evidence, codes(report)) == ("sampled", expected)
    assert report.gpus[0].lost_records is None
    assert all(row.held_ns is None for row in report.gpus[0].processes)


def test_the_displays_budget_holds_on_samples_too():
    raw = recording(visited_by(OTHER, length_ms=900), [JOB_LISTED, (OTHER, "graphics", 0, None)])
    assert codes(report_of(frames(raw, bind_refusal=4), accept_sampled=True)) == {"display_over_budget"}


def with_a_busy_second_gpu(keep=object):
    """Of the second GPU, only the records of that type."""

    def as_second_gpu(record):
        if isinstance(record, Gpu):
            return replace(record, uuid="GPU-1111", index=1)
        return replace(record, gpu="GPU-1111") if hasattr(record, "gpu") else record

    busy = frames(recording([(OTHER, 200, None)], [THERE_ALL_ALONG], job=()))
    busy = [
        replace(f, source=f"{f.source}2", records=[r for r in f.records if isinstance(r, keep)])
        for f in changed(busy, object, as_second_gpu)
        if f.source != "observer"
    ]
    return sorted(frames(recording(ALONE, [JOB_LISTED])) + busy, key=lambda frame: frame.t_ns)


def test_a_gpu_that_could_not_be_observed_may_have_had_part_of_the_job():
    stream = with_a_busy_second_gpu(keep=Gpu)
    assert [gpu.verdict for gpu in report_of(stream).gpus] == ["exclusive", "unqualified"]
    assert all("--gpu" in reason.remedy for reason in report_of(stream).reasons)
    assert report_of(stream, gpus=("0",)).verdict == "exclusive"


def test_verdict_covers_the_gpus_of_the_job_or_those_named():
    stream = with_a_busy_second_gpu()
    assert [gpu.verdict for gpu in report_of(stream).gpus] == ["exclusive", None]
    assert codes(report_of(stream, gpus=("0", "1111"))) == {"no_gpu_work"}


def test_one_busy_second_of_the_display_is_found_in_a_long_run(monkeypatch):
    monkeypatch.setattr(use_over_time, "_MOST_SECONDS", 8)
    stays = [(JOB, 200, 9000), (OTHER, 9000.1, 9300), (JOB, 9300.1, 19_800)]
    raw = recording(stays, [(JOB, "compute", 150, 19_850), (OTHER, "graphics", 0, None)], length_ms=20_000)
    assert report_of(frames(raw)).gpus[0].display_peak_percent == pytest.approx(30, abs=1)


def test_cards_that_a_container_may_not_open_do_not_spoil_its_own():
    assert (
        report_of(frames(recordings.recording("container-alone"), forbidden_minors=(5,))).verdict
        == "exclusive"
    )


def test_trace_that_breaks_off_is_reported_without_a_job_too():
    raw = recording([(OTHER, 200, 1500)], [THERE_ALL_ALONG], job=())
    raw["drains"][15]["records"] = "ff" * 32
    report = report_of(frames(raw))
    assert (report.verdict, "trace_unavailable" in codes(report)) == (None, True)


@pytest.mark.parametrize(("loaded_ms", "expected"), [(205, {"no_gpu_work"}), (805, set())])
def test_a_sample_that_averages_in_earlier_work_does_not_prove_the_jobs(loaded_ms, expected):
    raw = recording([], [(JOB, "compute", 0, None)])
    polls = {(poll["t_ns"] - START_NS) // MS: poll for poll in raw["polls"]}
    polls[loaded_ms]["device_samples"][0][1] = 10
    polls[1005]["process_samples"] = [[polls[1005]["wall_us"], JOB, 2]]
    stream = changed(with_selftest(frames(raw)), Job, lambda job: replace(job, t_ns=START_NS + 450 * MS))
    assert codes(report_of(stream)) == expected
