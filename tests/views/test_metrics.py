"""What a scrape gives, from real recordings and from synthetic streams."""

import pytest
from msgspec.structs import replace

from fakes.cluster import START_NS, Crowd
from gpuwitness.evidence.coverage import SourceFailed
from gpuwitness.evidence.processes import Process
from gpuwitness.evidence.stream import OBSERVER
from gpuwitness.units import SECOND
from gpuwitness.views.prometheus.counters import Detail
from gpuwitness.views.prometheus.exporter import STALE_NS, Exporter
from tests.support import recordings
from tests.support.serving import BUSY, Page, play


def last_page(frames, **detail):
    list(play(frames, exporter := Exporter(Detail(**detail), is_replay=True)))
    return Page(exporter.scrape())


@pytest.mark.parametrize("name", ["three-way", "hit-and-run", "random-two", "mix-01", "container-visited"])
def test_the_counters_add_up_to_the_report(name):
    rows = recordings.report_of(recordings.frames(name)).gpus[0].processes
    page = last_page(recordings.frames(name))
    for figure in ("busy", "held"):
        total_s = sum(getattr(row, f"{figure}_ns") or 0 for row in rows) / SECOND
        assert page.sum(f"workload_{figure}_seconds_total") == pytest.approx(total_s, rel=0.01)


def test_lost_records_are_counted_and_their_time_is_a_gap():
    frames = recordings.frames("ring-overflow")
    page = last_page(frames)
    assert page.sum("gpu_lost_records_total") == recordings.report_of(frames).gpus[0].lost_records > 0
    assert 0 < page.sum("gpu_gap_seconds_total", code="lost_records") < page.sum("gpu_evidence_seconds_total")


def test_workloads_are_labelled_and_keep_the_time_of_processes_that_have_gone():
    page = last_page(Crowd(10, seats=4, lifetime_s=1).frames())
    assert {sample.labels["user"]: set(sample.labels) - {"gpu", "user"} for sample in page.find(BUSY)} == {
        "ada": {"slurm_job_id"},
        "bo": {"container_id"},
        "cy": {"cgroup"},
        "root": {"container_id", "pod_uid"},
    }
    assert page.sum("workload_held_seconds_total", user="root") == pytest.approx(1, rel=0.02)
    assert page.sum("workload_memory_bytes", user="root") == 4 << 27
    assert not page.find("process_busy_seconds_total")


def test_pids_and_names_on_request_and_any_name_stays_a_label():
    name = 'a"}\n\\ é'

    def renamed(frame):
        return replace(
            frame, records=[replace(r, name=name) if isinstance(r, Process) else r for r in frame.records]
        )

    page = last_page(map(renamed, Crowd(3).frames()), per_process=True, commands=True)
    assert page.sum("process_busy_seconds_total", pid="1001", command=name) == page.sum(BUSY, user="bo") > 0
    name = "\x1b[2J"
    assert last_page(map(renamed, Crowd(3).frames()), commands=True).sum(BUSY, command="\\x1b[2J") > 0


def test_series_are_bounded_without_losing_time_and_expire():
    crowd, name = Crowd(30, lifetime_s=1), "process_busy_seconds_total"
    page = last_page(crowd.frames(), per_process=True, most=5)
    assert len(page.find(name)) == 6 and page.sum(name, user="(overflow)") > 4 and page.sum("overflows_total")
    assert page.sum(name) == pytest.approx(page.sum(BUSY))
    page = last_page(crowd.frames(), per_process=True, expire_ns=3 * SECOND)
    assert 5 <= len(page.find(name)) <= 8 and page.sum(name, pid="1000") > 14


def test_prometheus_sees_a_new_counter_rise_from_zero():
    exporter, name = Exporter(Detail(per_process=True), is_replay=True), "process_busy_seconds_total"
    steps = play(Crowd(6, lifetime_s=3).frames(), exporter)
    next(steps)
    assert Page(exporter.scrape("one")).sum(name, pid="1000") > 0
    list(steps)
    first, second, stranger, curl = (Page(exporter.scrape(who)) for who in ("one", "one", "two", None))
    assert first.sum(name, pid="1005") == 0 < first.sum(name, pid="1000")
    assert second.sum(name, pid="1005") == stranger.sum(name, pid="1005") == curl.sum(name, pid="1005") > 0


def test_a_failed_source_is_not_an_idle_gpu():
    def failing(frames):
        for frame in frames:
            if frame.source == OBSERVER and frame.t_ns == START_NS + 5 * SECOND:
                frame = replace(frame, records=[*frame.records, SourceFailed("synthetic", "crashed")])
            if frame.source == OBSERVER or frame.t_ns <= START_NS + 5 * SECOND:
                yield frame

    list(play(failing(Crowd(15).frames()), exporter := Exporter(Detail(), is_replay=True)))
    page = Page(exporter.scrape())
    for name in (BUSY, "workload_memory_bytes", "gpu_busy_seconds_total", "gpu_power_watts"):
        assert page.sum(name) is None
    assert page.sum("gpu_covered") == 0 and page.sum("source_failures_total", source="synthetic") == 1
    assert page.sum("gpu_gap_seconds_total", code="source_failed") == pytest.approx(10)
    assert page.sum("gpu_evidence_seconds_total", evidence="none") >= 9
    assert "The synthetic source crashed." in exporter.complaints()


def test_a_user_whose_time_is_hidden_from_us_has_no_counter():
    page = last_page(recordings.frames("other-user"))
    assert page.sum(BUSY, user="root") is None and page.sum("workload_memory_bytes", user="root")
    assert page.sum(BUSY, user="(unknown)") > 0


def test_figures_that_have_stopped_coming_are_withheld():
    now = [0]
    exporter = Exporter(Detail(), now_ns=lambda: now[0])
    assert Page(exporter.scrape()).sum("up") == 0 and exporter.complaints()
    list(play(Crowd(3).frames(), exporter))
    assert Page(exporter.scrape()).sum(BUSY) and not exporter.complaints()
    now[0] += STALE_NS
    page = Page(exporter.scrape())
    assert (page.sum("up"), page.sum("gpu_covered"), page.sum(BUSY)) == (0, 0, None) and exporter.complaints()
