"""Real recordings of kernels that timed themselves, and PyTorch traces beside their capture."""

import gzip
import heapq
import json
import struct

import pytest

from fakes import paths
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.summary.usage import usage_by
from gpuwitness.evidence.activity import Activities, Activity, ActivityCoverage, Operation
from gpuwitness.evidence.stream import Framer
from gpuwitness.pipelines.read.period import Offset
from gpuwitness.pipelines.read.report import report_of
from gpuwitness.sources.kernels.refusals import Ending, of_process
from gpuwitness.sources.kernels.sender import LEFT, Sender
from gpuwitness.storage.capture.reader import CaptureReader
from gpuwitness.storage.capture.writer import CaptureWriter
from gpuwitness.units import MS, SECOND, US, format_duration
from gpuwitness.views import text
from tests.support.recordings import rows

DATA = paths.DATA / "kernels"
CAPTURE, TRACE = DATA / "profiled.gpuw", DATA / "profiled.json.gz"
TRUE_NS, SWITCHED_OUT = 400 * MS, 191


@pytest.mark.parametrize(
    "names", ["injected.gpuw", "injected-in-namespace.gpuw", "profiled.json.gz profiled.gpuw"]
)
def test_a_kernel_agrees_with_its_own_count(names):
    report = report_of([DATA / name for name in names.split()])
    (job,), (rival,), (gpu,) = rows(report, "job"), rows(report, "other"), report.gpus
    (kernel,) = job.activity.kernels
    assert kernel.duration_ns > 2 * TRUE_NS
    assert (kernel.on_gpu_ns, gpu.job.busy_ns) == pytest.approx((TRUE_NS, TRUE_NS), rel=0.01)
    assert gpu.job.busy_low_ns < TRUE_NS < gpu.job.busy_high_ns
    assert kernel.on_gpu_low_ns < TRUE_NS < kernel.on_gpu_high_ns
    assert kernel.preemptions == SWITCHED_OUT
    assert [each.driver_pid for each in kernel.preempted_by] == [rival.driver_pid]


def test_a_graph_has_its_launches_and_the_preemptions_of_its_kernels():
    (job,) = rows(report_of([DATA / "graph.gpuw"]), "job")
    (graph,), kernel = job.activity.graphs, job.activity.kernels[0]
    assert (graph.count, kernel.count, graph.preemptions) == (100, 500, kernel.preemptions)
    assert graph.on_gpu_ns == pytest.approx(kernel.on_gpu_ns, rel=0.02)


def test_a_periods_table_has_only_that_periods_part_of_a_visit():
    report = report_of([DATA / "graph.gpuw"], start=Offset(300 * MS, True))
    rival = max(rows(report, "other"), key=lambda row: row.held_ns or 0)
    (line,) = (line for line in text.render(report).splitlines() if f"other  {rival.pid}" in line)
    assert rival.in_window.held_ns > 300 * MS and f" {format_duration(rival.held_ns)} " in line


@pytest.fixture
def changed(tmp_path):
    def changed(change, name="trace.json"):
        document = json.loads(gzip.decompress(TRACE.read_bytes()))
        change(document)
        (tmp_path / name).write_text(json.dumps(document))
        return tmp_path / name

    return changed


def of_another_process(document):
    for event in document["traceEvents"]:
        event["pid"] = 986 if event["pid"] == 985 else event["pid"]


def of_another_day(document):
    document["baseTimeNanoseconds"] += 86400 * SECOND


def on_two_gpus(document):
    document["traceEvents"][0]["args"]["device"] = 1


def test_a_trace_that_stays_apart_is_not_added_to_its_captures_totals(changed):
    alone, both = (
        usage_by(report_of(files), "user") for files in ([CAPTURE], [CAPTURE, changed(of_another_process)])
    )
    assert sum(usage.busy_ns or 0 for usage in both) == sum(usage.busy_ns or 0 for usage in alone)


@pytest.mark.parametrize("change", [of_another_process, of_another_day, on_two_gpus])
def test_a_trace_that_does_not_fit_stays_apart(changed, change):
    report = report_of([CAPTURE, changed(change)])
    assert [file.format for file in report.files] == ["capture", "kineto"]
    assert rows(report, "job")[0].activity is None


def test_a_copy_of_a_trace_does_not_count_twice(changed):
    assert rows(report_of([CAPTURE, TRACE, changed(len)]), "job")[0].kernel_count == 4


def cut_to(first, stop):
    def change(document):
        events = document["traceEvents"]
        kernels = [event for event in events if event.get("cat") == "kernel"][first:stop]
        launch = next(event for event in events if event.get("cat") == "cuda_driver")
        document["traceEvents"] = [launch, *kernels]

    return change


def test_the_estimate_stands_in_while_the_profiler_was_off(changed):
    report = report_of([CAPTURE, changed(cut_to(0, 1), "first.json"), changed(cut_to(2, 3), "third.json")])
    (job,) = rows(report, "job")
    assert (job.kernel_count, job.busy_ns) == (2, pytest.approx(TRUE_NS, rel=0.01))
    assert [note.code for note in report.notes] == ["partly_profiled"]


@pytest.fixture
def gave_way(tmp_path):
    """A capture in which a synthetic `--kernels` has the first kernel, and then leaves CUPTI to the job."""
    with CaptureReader(CAPTURE) as capture:
        frames = list(capture.frames())
    analysis, document = Analysis.of(frames), json.loads(gzip.decompress(TRACE.read_bytes()))
    first = next(event for event in document["traceEvents"] if event.get("cat") == "kernel")
    start_ns = document["baseTimeNanoseconds"] + round(first["ts"] * US) - analysis.wall_clock.unix_ns(0)
    kernel = Activity(Operation.KERNEL, start_ns, round(first["dur"] * US), first["name"])
    records = Activities.pack(*analysis.devices, 985, [kernel]), *of_process(985, Ending.GAVE_WAY, "")
    source, writer = Framer("kernels"), CaptureWriter(tmp_path / "both.gpuw")
    added = (
        source.frame(frames[0].t_ns, [ActivityCoverage()]),
        source.frame(start_ns + round(first["dur"] * US), records, last=True),
    )
    for frame in heapq.merge(frames, added, key=lambda frame: frame.t_ns):
        writer.feed(frame)
    writer.close()
    return writer.path


def test_a_trace_that_stays_apart_is_not_asked_for(gave_way, changed):
    def remedy(*traces):
        (note,) = (
            each for each in report_of([gave_way, *traces]).notes if each.code == "kernels_unavailable"
        )
        return note.remedy

    assert "Give its PyTorch trace" in remedy() == remedy(changed(of_another_process))
    assert "is reported apart" in remedy(changed(on_two_gpus))


def test_work_before_the_jobs_profiler_took_over_counts_once(gave_way, changed):
    report = report_of([gave_way, changed(cut_to(1, 4))])
    (job,), (note,) = rows(report, "job"), report.notes
    assert (job.kernel_count, job.busy_ns) == (4, pytest.approx(TRUE_NS, rel=0.01))
    assert note.code == "partly_profiled" and "--kernels" not in note.remedy


def test_a_period_cuts_the_trace_too():
    cut = Offset(13 * SECOND - 300 * MS, False)
    parts = [rows(report_of([CAPTURE, TRACE], **{edge: cut}), "job")[0] for edge in ("end", "start")]
    assert all(0 < part.kernel_count < 4 for part in parts)
    assert sum(part.busy_ns for part in parts) == pytest.approx(TRUE_NS, rel=0.01)


def message(kind, body):
    return struct.pack("=II", kind, len(body)) + body


def work(device):
    return message(2, struct.pack("=Q5q5I2H", 1, 5, 7, -1, 0, 0, device, 0, 0, 0, 0, 10, 0) + b"add\0")


def test_work_waits_for_its_gpu_however_the_bytes_are_split():
    sender, data = Sender(1, 0, None), work(0) + work(3) + message(1, bytes(range(16))) + message(4, b"\0")
    gpu, batch = (record for byte in data for record in sender.feed(bytes([byte])))
    assert (batch.gpu, batch.names) == (gpu.uuid, ("add",))
    assert gpu.uuid == "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f"
    assert [loss.count for loss in sender.finish(LEFT)] == [1]


@pytest.mark.parametrize(
    "data",
    [
        message(9, b""),
        message(1, b"x"),
        message(2, b"\xff" * 8),
        message(3, b""),
        message(4, b"?"),
        b"\xff" * 8,
    ],
)
def test_nonsense_is_refused(data):
    with pytest.raises(ValueError):
        list(Sender(1, 0, None).feed(message(1, bytes(16)) + data))
