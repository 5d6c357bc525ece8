"""The size of a capture and the cost of its report: python -m benchmarks.report_scale [RECORDS]...

The captures are synthetic: the steady middle of a real recording of three random loads, repeated.
The peer is the least that any reader must do, which is to unpack the capture's frames.
"""

import os
import subprocess
import sys
import tempfile
from array import array
from pathlib import Path

from msgspec.structs import replace

from fakes import replay
from gpuwitness.evidence.engine import ClockPair, LoadSamples, Switches
from gpuwitness.evidence.job import JobEnd
from gpuwitness.evidence.machine import HostClock
from gpuwitness.evidence.stream import OBSERVER, Framer
from gpuwitness.storage.capture.writer import CaptureWriter
from gpuwitness.units import SECOND

RECORDING = Path(__file__).parents[1] / "tests/data/linux/random-three.json.gz"
UNPACK = """import sys, pathlib
from gpuwitness.storage.capture.reader import CaptureReader
for frame in CaptureReader(pathlib.Path(sys.argv[1])).frames(): pass"""


def later(record, by_ns):
    match record:
        case Switches():
            steps = array("q", record.steps_ns)
            steps[0] += by_ns
            return replace(record, steps_ns=steps.tobytes())
        case LoadSamples():
            device = [(start + by_ns, end + by_ns, percent) for start, end, percent in record.device]
            return replace(
                record, device=device, processes=[(t + by_ns, *rest) for t, *rest in record.processes]
            )
        case ClockPair() | HostClock():
            return replace(
                record,
                **{n: getattr(record, n) + by_ns for n in record.__struct_fields__ if n.endswith("_ns")},
            )
    return replace(record, t_ns=record.t_ns + by_ns) if hasattr(record, "t_ns") else record


def write(path, wanted):
    """Returns the number of records and the seconds that they span."""
    frames = list(replay.frames(replay.load(RECORDING)))
    sampled = [f.t_ns for f in frames if any(isinstance(r, LoadSamples) for r in f.records)]
    start_ns, end_ns = sampled[3], sampled[5]
    loop = [frame for frame in frames if start_ns < frame.t_ns <= end_ns]
    each = sum(len(r.tags) for frame in loop for r in frame.records if isinstance(r, Switches))
    writer, framers = CaptureWriter(path), {frame.source: Framer(frame.source) for frame in frames}

    def put(source, t_ns, records, last=False):
        writer.feed(framers[source].frame(t_ns, records, last))

    for frame in frames:
        if frame.t_ns <= start_ns:
            put(frame.source, frame.t_ns, frame.records)
    rounds = -(-wanted // each)
    for by_ns in range(0, rounds * (end_ns - start_ns), end_ns - start_ns):
        for frame in loop:
            put(frame.source, frame.t_ns + by_ns, [later(record, by_ns) for record in frame.records])
    for source in reversed(framers):
        put(source, end_ns + by_ns, [JobEnd(end_ns + by_ns, 0)] if source == OBSERVER else [], last=True)
    writer.close()
    return rounds * each, rounds * (end_ns - start_ns) / SECOND


def cost(*arguments):
    """CPU seconds and peak MiB."""
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


if __name__ == "__main__":
    for wanted in map(int, sys.argv[1:] or (10**6, 10**7)):
        with tempfile.TemporaryDirectory() as folder:
            records, span_s = write(capture := Path(folder, "long.gpuw"), wanted)
            seconds, mib = cost("-m", "gpuwitness", "report", capture, "--json")
            print(
                f"{records:,} records at {records / span_s:,.0f} a second: "
                f"{capture.stat().st_size / records:.1f} bytes a record; the report takes {seconds:.1f} s, "
                f"{seconds / cost('-c', UNPACK, capture)[0]:.1f} times the unpacking, and {mib:.0f} MiB"
            )
