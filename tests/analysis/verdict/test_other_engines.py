"""Neighbours that never take the graphics engine, and load that is not the resident's."""

import pytest
from msgspec.structs import replace

from fakes import paths
from fakes.driver import Task
from fakes.synthetic import JOB, OTHER, frames, recording
from gpuwitness.evidence.coverage import Coverage
from gpuwitness.evidence.engine import LoadSamples
from gpuwitness.evidence.job import JobEnd
from gpuwitness.evidence.machine import Gauges
from gpuwitness.evidence.other_engines import GPM_AGE_NS, DeviceCounters, EngineWork, ThreadActivity
from gpuwitness.evidence.processes import Census
from gpuwitness.pipelines.monitor.feeds import snapshots_of
from gpuwitness.pipelines.monitor.snapshots import Snapshotter
from gpuwitness.report.labels import COPY_LOAD
from gpuwitness.storage.capture.reader import CaptureReader
from gpuwitness.units import MS, SECOND
from gpuwitness.views import text
from gpuwitness.views.prometheus.counters import Detail
from gpuwitness.views.prometheus.exporter import Exporter
from tests.support import recordings
from tests.support.recordings import changed, codes, report_of, rows, without
from tests.support.serving import Page, play

DATA = paths.DATA / "engines"
OBSERVERS = pytest.mark.parametrize("observer", ["root", "no-gpm", "user", "namespace"])


def stream(name):
    with CaptureReader(DATA / f"{name}.gpuw") as capture:
        return list(capture.frames())


def messages(report):
    return " ".join(reason.message for reason in report.reasons)


@OBSERVERS
@pytest.mark.parametrize(
    ("neighbour", "expected"),
    [
        ("copies-to-gpu", {"other_copies"}),
        ("copies-from-gpu", {"other_copies"}),
        ("queues-copies", {"other_copies"}),
        ("allocates", {"other_allocations", "copies_possible"}),
        ("decodes-jpeg", {"other_engine_work"}),
    ],
)
def test_never_exclusive_beside(neighbour, expected, observer):
    assert codes(report_of(stream(f"full-load-beside-{neighbour}.{observer}"))) & expected


@OBSERVERS
@pytest.mark.parametrize("name", ["full-load-beside-sleeps", "full-load-beside-wakes", "training-alone"])
def test_still_exclusive(name, observer):
    assert report_of(stream(f"{name}.{observer}")).verdict == "exclusive"


@OBSERVERS
def test_a_job_that_copies_is_exclusive_only_beside_a_holder_that_is_seen_asleep(observer):
    expected = {"copies_possible"} if observer == "namespace" else set()
    assert codes(report_of(stream(f"training-beside-sleeps.{observer}"))) == expected
    assert codes(report_of(stream(f"training-beside-wakes.{observer}"))) == {"copies_possible"}


@OBSERVERS
@pytest.mark.parametrize("name", ["training-beside-wakes", "full-load-beside-copies-to-gpu"])
def test_the_offered_excuse_works(name, observer):
    (reason,) = report_of(frames := stream(f"{name}.{observer}")).reasons
    assert report_of(frames, allow=(reason.remedy.rstrip(".").split()[-1],)).verdict == "exclusive"


def test_a_verdict_that_rests_on_the_counters_states_their_bound():
    awake, asleep = (report_of(stream(f"full-load-beside-{mode}.root")) for mode in ("wakes", "sleeps"))
    assert 0 < awake.gpus[0].copy_bound_percent < 0.2 and "copies_bounded" in {n.code for n in awake.notes}
    assert (asleep.gpus[0].copy_bound_percent, asleep.notes) == (None, [])


def burst(frames, share):
    """The counters with that share of the link in one reading half way through the window."""
    readings = [r for frame in frames for r in frame.records if isinstance(r, DeviceCounters)]
    chosen = [r for r in readings if r.graphics_percent > 5][1]
    size = round(share * chosen.pcie_bytes_per_second * (chosen.end_ns - chosen.start_ns) / SECOND)
    return changed(frames, DeviceCounters, lambda r: replace(r, sent_bytes=size) if r is chosen else r)


def quiet_tenth():
    """Synthetic: the copier's traffic and its load are taken out."""
    frames = changed(
        stream("tenth-beside-copies-to-gpu.root"),
        DeviceCounters,
        lambda r: replace(r, received_bytes=0, sent_bytes=0),
    )
    return changed(frames, LoadSamples, lambda r: replace(r, device=[(a, b, 1) for a, b, _ in r.device]))


def test_a_late_reading_of_gpm_does_not_make_the_jobs_load_look_like_copies():
    """It was recorded with half the age that the source now states."""
    late = changed(stream("late-gpm"), DeviceCounters, lambda each: replace(each, age_ns=GPM_AGE_NS))
    assert (codes(report_of(stream("late-gpm"))), report_of(late).verdict) == (
        {"copies_possible"},
        "exclusive",
    )


def test_the_budget_holds_in_each_second_and_over_a_short_window():
    assert report_of(burst(quiet_tenth(), 0.02)).verdict == "exclusive"
    assert "up to 2.4% busy" in messages(report_of(burst(quiet_tenth(), 0.08)))
    assert "busy with copies" in messages(report_of(burst(stream("full-load-beside-wakes.root"), 0.025)))


def lose_reading(frames):
    readings = [r for frame in frames for r in frame.records if isinstance(r, DeviceCounters)]
    lost = [r for r in readings if r.graphics_percent > 5][1]
    return [replace(f, records=[r for r in f.records if r is not lost]) for f in frames]


def lose_video(frames):
    gpu, period = report_of(frames).gpus[0].uuid, (frames[0].t_ns, frames[-1].t_ns)
    return [*frames[:-1], replace(frames[-1], records=[EngineWork(gpu, "video", [], period)])]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda frames: without(frames, DeviceCounters), "no counters"),
        (lose_reading, "busy with copies"),
        (lose_video, "video engines were not traced"),
        (lambda f: changed(f, Coverage, lambda r: replace(r, blind_to=("copy", "video"))), "video engines"),
    ],
)
def test_an_awake_holder_needs_all_the_evidence(change, said):
    assert said in messages(report_of(change(stream("full-load-beside-wakes.root"))))
    assert report_of(change(stream("full-load-beside-sleeps.root"))).verdict == "exclusive"


def test_a_holder_whose_threads_were_not_read_is_not_asleep():
    report = report_of(without(stream("training-beside-sleeps.root"), ThreadActivity))
    assert "its threads cannot be seen" in messages(report)


def test_a_holder_that_sleeps_while_its_queued_copies_run_is_not_idle():
    frames = stream("full-load-beside-queues-copies.root")
    asleep = changed(frames, ThreadActivity, lambda r: replace(r, awake=(), asleep=(*r.awake, *r.asleep)))
    assert codes(report_of(asleep)) == {"other_copies"}


def test_each_sign_of_a_loop_of_allocations_is_enough():
    def steady(census):
        holders = tuple(replace(h, memory_bytes=1 << 33) for h in census.holders)
        return replace(census, holders=holders)

    def unused(census):
        return replace(steady(census), used_bytes=())

    with_gpm = stream("full-load-beside-allocates.root")
    no_gpm = changed(with_gpm, DeviceCounters, lambda r: replace(r, graphics_percent=None))
    assert "not on its graphics" in messages(report_of(changed(with_gpm, Census, unused)))
    assert "under load just before" in messages(report_of(changed(no_gpm, Census, unused)))
    unloaded = changed(no_gpm, LoadSamples, lambda r: replace(r, device=[(a, b, 0) for a, b, _ in r.device]))
    assert "allocated or freed" in messages(report_of(changed(unloaded, Census, steady)))
    assert codes(report_of(stream("full-load-beside-allocates.no-gpm"))) == {"other_allocations"}


def test_in_a_namespace_unread_memory_may_hide_a_holder():
    alone = frames(
        recording([(900, 200, 2800)], [(JOB, "compute", 150, 2850)], host=False), has_pcie_counts=False
    )
    assert report_of(alone).verdict == "exclusive"
    unread = changed(without(alone, Gauges), Census, lambda r: replace(r, used_bytes=()))
    assert "outside this PID namespace" in messages(report_of(unread))


@pytest.mark.parametrize(
    ("pid", "expected"),
    [(0xFFFFFFFF, {"engine_work_unproven"}), (JOB, set()), (OTHER, {"other_engine_work"})],
)
def test_video_work_is_judged_by_its_owner(pid, expected):
    holders = [(JOB, "compute", 150, 2850), (OTHER, "compute", 0, None)]
    *earlier, last = frames(recording([(JOB, 200, 2800)], holders))
    work = EngineWork(
        report_of(earlier).gpus[0].uuid, "video", [(pid, last.t_ns - SECOND, last.t_ns - SECOND + MS, MS)]
    )
    assert codes(report_of([*earlier, replace(last, records=[work])])) == expected


@pytest.mark.parametrize("observer", ["root", "user", "namespace"])
def test_copy_load_has_a_row_of_its_own(observer):
    report = report_of(stream(f"tenth-beside-copies-to-gpu.{observer}"))
    (job,), (copies,) = (
        rows(report, "job"),
        (r for r in rows(report, "unknown") if r.unnamed_because == COPY_LOAD),
    )
    assert job.busy_low_ns <= 300 * MS == pytest.approx(job.busy_ns, abs=30 * MS)
    assert job.busy_high_ns < 1500 * MS < 2500 * MS < copies.busy_ns


@pytest.mark.parametrize("name", ["tenth-beside-copies-to-gpu.no-gpm", "tenth-beside-copier.format-1"])
def test_without_gpm_only_bounds_are_given_beside_a_copier(name):
    report = report_of(stream(name))
    for job in (*rows(report, "job"), report.gpus[0].job):
        assert job.busy_ns is None and job.busy_low_ns <= 300 * MS <= job.busy_high_ns
    assert report.verdict != "exclusive"


def test_a_monitor_gives_a_tenth_beside_a_copier():
    frames = stream("tenth-beside-copies-to-gpu.root")
    (job,) = rows(report_of(frames), "job")
    loads = [
        row.load_percent
        for each in snapshots_of(frames, Snapshotter(SECOND))
        for row in each.gpus[0].processes
        if row.pid == job.pid and row.held_ns > 0.99 * SECOND
    ]
    assert loads == pytest.approx([10, 10], abs=1)


def test_a_jobs_own_copies_are_its_own_beside_a_sleeping_holder():
    report = report_of(stream("training-beside-sleeps.root"))
    assert [row.role for row in report.gpus[0].processes] == ["job", "bystander"]


def test_an_idle_holder_does_not_widen_the_bounds():
    holders = [(JOB, "compute", 150, 2850), (OTHER, "compute", 0, None)]
    (job,) = rows(report_of(frames(recording([(JOB, 200, 2800)], holders))), "job")
    assert job.busy_low_ns > 2500 * MS


def test_without_load_samples_busy_time_is_unknown():
    unsampled = without(recordings.frames("solo-saturated"), LoadSamples)
    report = report_of(unsampled)
    (job,) = rows(report, "job")
    assert job.busy_ns is None and job.busy_low_ns <= 4 * SECOND <= job.busy_high_ns <= job.held_ns + SECOND
    assert "GPU time ? (" in text.render(report)
    exporter = Exporter(Detail(), is_replay=True)
    list(play(unsampled, exporter))
    page = Page(exporter.scrape())
    assert page.sum("workload_busy_seconds_total") is None
    assert page.sum("workload_busy_high_seconds_total") > 4 < page.sum("workload_held_seconds_total")


def test_a_neighbours_row_and_reason_have_its_work_in_the_window():
    """It works for 1 s before the job comes, and for 10 ms of a stay of 1 s in the window."""
    stays = [(OTHER, 10, 1010), (JOB, 1410, 1610), (OTHER, 1610.1, 2610), (JOB, 2610.1, 2800)]
    raw = recording(stays, [(JOB, "compute", 1400, 2850), (OTHER, "compute", 0, None)])
    for poll in raw["polls"][33:53]:
        poll["device_samples"] = [[t, 5 * (poll is raw["polls"][36])] for t, _ in poll["device_samples"]]
    report = report_of(frames(raw))
    (other,) = rows(report, "other")
    assert other.busy_ns > SECOND and other.in_window.held_ns == pytest.approx(SECOND, abs=MS)
    assert other.in_window.busy_low_ns <= 10 * MS == pytest.approx(other.in_window.busy_ns, abs=10 * MS)
    assert "computed for about 1" in messages(report) and " s in 1 stay" not in messages(report)


def test_the_displays_budget_holds_over_a_short_window():
    stays = [(pid, 1000 + 10 * n, 1009.9 + 10 * n) for n, pid in enumerate([JOB, OTHER] * 8 + [JOB])]
    report = report_of(frames(recording(stays, [(JOB, "compute", 990, 1200), (OTHER, "graphics", 0, None)])))
    assert report.gpus[0].display_peak_percent < 10
    assert codes(report) == {"display_over_budget"} and "the job's window" in messages(report)


def test_a_displays_name_does_not_excuse_a_compute_context():
    stays = [(JOB, 200, 1000), (OTHER, 1000.1, 1080), (JOB, 1080.1, 2800)]
    raw = recording(stays, [(JOB, "compute", 150, 2850), (OTHER, "compute", 950, 1100)])
    assert codes(report_of(frames(raw, {OTHER: lambda _: Task(1, 0, name=b"marco")}))) == {"other_process"}


def test_without_the_jobs_end_no_gpu_is_exclusive():
    report = report_of(without(recordings.frames("solo-30"), JobEnd))
    assert (report.verdict, report.gpus[0].verdict) == ("unqualified", "unqualified")
