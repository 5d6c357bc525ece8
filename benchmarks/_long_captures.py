"""Synthetic captures of a job, at any multiple of the usual size."""

from array import array
from itertools import accumulate

from msgspec.structs import replace

from benchmarks.report_scale import write
from fakes.cluster import Crowd
from gpuwitness.evidence.coverage import Gap
from gpuwitness.evidence.engine import Switches, Tag
from gpuwitness.evidence.job import Job, JobEnd
from gpuwitness.evidence.processes import Process
from gpuwitness.evidence.stream import OBSERVER
from gpuwitness.storage.capture.reader import CaptureReader
from gpuwitness.storage.capture.writer import CaptureWriter
from gpuwitness.units import MS, US

VISITOR = Process(pid=77777, start_ticks=1, start_ns=0, name="visitor")


def switching(path, times):
    """That of `report_scale`, with one stay of 10 µs by a new process in its middle. Says what it holds."""
    records, _ = write(plain := path.with_suffix(".plain"), round(2 * 10**6 * times))
    _add_visit(plain, path)
    plain.unlink()
    return f"{records // 2:,} switches"


def crowded(path, times):
    """Three neighbours take turns with the job. Each second brings a new one, and a gap in coverage."""
    crowd, writer = Crowd(round(1000 * times), seats=4, lifetime_s=1, turns=25), CaptureWriter(path)
    for frame in crowd.frames():
        if frame.source != OBSERVER:
            frame.records.append(Gap(None, "census_late", frame.t_ns - MS, frame.t_ns))
        elif frame.sequence == 0:
            frame.records.append(Job(frame.t_ns, ("train",), ((crowd.pid(0, 0), 1),)))
        elif frame.last:
            frame.records.append(JobEnd(frame.t_ns, 0))
        writer.feed(frame)
    writer.close()
    return f"{crowd.seconds:,} processes, as many gaps and {3 * crowd.turns * crowd.seconds:,} intrusions"


def _visited(batch):
    """Its first long stay, cut in two by the visitor."""
    columns = array("I", batch.pids), array("I", batch.contexts), accumulate(array("q", batch.steps_ns))
    marks = list(zip(batch.tags, *columns, strict=True))
    for n, (tag, pid, context, t_ns) in enumerate(marks[:-1]):
        if tag == Tag.START and marks[n + 1][3] - t_ns > 500 * US:
            marks[n + 1 : n + 1] = [
                (Tag.END, pid, context, t_ns + 200 * US),
                (Tag.START, VISITOR.pid, 1, t_ns + 250 * US),
                (Tag.END, VISITOR.pid, 1, t_ns + 260 * US),
                (Tag.START, pid, context, t_ns + 310 * US),
            ]
            return Switches.pack(batch.gpu, *zip(*marks, strict=True))
    return None


def _add_visit(plain, path):
    writer, is_done = CaptureWriter(path), False
    with CaptureReader(plain) as reader:
        middle_ns = sum(reader.span_ns()) // 2
        for frame in reader.frames():
            records = list(frame.records)
            for n, record in enumerate(records if frame.t_ns > middle_ns else ()):
                if not is_done and isinstance(record, Switches) and (batch := _visited(record)):
                    records[n : n + 1], is_done = [VISITOR, batch], True
            writer.feed(replace(frame, records=records))
    writer.close()
