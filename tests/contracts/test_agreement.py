"""Every output of one capture tells the same story: report, snapshots, events, timeline and page."""

import html
from collections import Counter
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

import gpuwitness
from fakes import paths
from gpuwitness.cli.report import command
from gpuwitness.evidence.job import Job
from gpuwitness.pipelines.monitor.events import events_of
from gpuwitness.pipelines.monitor.feeds import snapshots_of
from gpuwitness.pipelines.monitor.snapshots import Snapshotter
from gpuwitness.storage.capture.reader import CaptureReader
from gpuwitness.units import MS, SECOND
from gpuwitness.views import text
from tests.support import recordings, timelines

ROOT = paths.ROOT
CAPTURES = sorted(
    path
    for folder in ("tests/data", "src")
    for path in (ROOT / folder).rglob("*.gpuw")
    if path.name != "imported.gpuw" and path.parent.name != "history"
)
RECORDINGS = ["mps", "other-user", "container-visited", "ring-overflow", "three-way"]


@pytest.fixture(params=[*CAPTURES, *RECORDINGS], ids=lambda each: getattr(each, "stem", each))
def capture(request, tmp_path):
    if isinstance(request.param, Path):
        return request.param
    return timelines.captured(tmp_path / "run.gpuw", recordings.frames(request.param))


def by_pid(rows, figure):
    sums = Counter()
    for row in rows:
        sums[row.driver_pid] += getattr(row, figure) or 0
    return +sums


def monitored(capture):
    snapshotter, events = Snapshotter(SECOND), []
    snapshotter.analysis.listeners.append(lambda step: events.extend(events_of(step, snapshotter.analysis)))
    with CaptureReader(capture) as reader:
        snapshots = list(snapshots_of(reader.frames(), snapshotter))
    return [row for each in snapshots for gpu in each.gpus for row in gpu.processes], events


def rows_of_all(capture):
    """A monitor replays all of a capture, but the report on an attached job has only its period."""
    with CaptureReader(capture) as reader:
        frames = list(reader.frames())
    if any(isinstance(record, Job) and record.attached for frame in frames for record in frame.records):
        whole = recordings.changed(frames, Job, lambda job: replace(job, attached=False, is_block=False))
        return [row for gpu in recordings.report_of(whole).gpus for row in gpu.processes]
    return None


def test_all_outputs_agree(capture, tmp_path):
    report = gpuwitness.load(capture)
    rows = [row for gpu in report.gpus for row in gpu.processes]
    assert {gpu.verdict for gpu in report.gpus} == {report.verdict}
    traced = [row for row in rows if row.held_ns and row.driver_pid is not None]
    estimated = [row for row in traced if not row.activity]
    assert all(row.held_ns <= report.end_ns - report.start_ns for row in traced)

    timeline = timelines.events_of(capture)
    assert +timelines.stay_sums(timeline) == by_pid(traced, "held_ns") + Counter(
        {None: sum(r.held_ns or 0 for r in rows if r.driver_pid is None)}
    )
    for row in estimated:
        own = [
            each
            for each in timeline
            if each.get("driver_pid") == row.driver_pid and each.get("pid") == row.pid
        ]
        same_pid = [other for other in rows if (other.pid, other.driver_pid) == (row.pid, row.driver_pid)]
        assert {(each["process"], each["role"]) for each in own} == {(r.name, r.role) for r in same_pid}
        if len(same_pid) > 1:
            continue
        loads = timelines.select(own, kind="load")
        for field, figure in (("low", row.busy_low_ns), ("value", row.busy_ns)):
            if figure is not None and all(each[field] is not None for each in loads):
                total_ns = sum(each[field] * each["duration_ns"] / 100 for each in loads)
                assert total_ns == pytest.approx(figure, rel=0.01, abs=MS)

    sampled, events = monitored(capture)
    traced = [row for row in rows_of_all(capture) or rows if row.held_ns and row.driver_pid is not None]
    stays = Counter(event.driver_pid for event in events if event.kind == "start")
    assert (
        stays == by_pid(traced, "stays") == by_pid([r for r in sampled if r.driver_pid is not None], "stays")
    )
    names = {(row.pid, row.driver_pid, row.name) for row in [*rows, *sampled]}
    assert {(e.pid, e.driver_pid, e.name) for e in events if e.kind == "start" and e.pid} <= names
    for pid, held_ns in by_pid(traced, "held_ns").items():
        assert by_pid(sampled, "held_ns")[pid] == pytest.approx(held_ns, rel=0.001)

    assert CliRunner().invoke(command, [str(capture), "--html", str(tmp_path / "page.html")]).exit_code == 0
    page = html.unescape((tmp_path / "page.html").read_text("utf-8"))
    assert (report.verdict or "GPU use").lower() in page.lower()
    assert [row for row in rows if text.busy(row) not in page] == []
    assert [reason for reason in report.reasons if reason.message not in page] == []
