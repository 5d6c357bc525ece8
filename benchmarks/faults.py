"""What Unified Memory tracking costs: python -m benchmarks.faults [PART]...

`reader` and `analysis` need no GPU. `slowdown` needs one, and uses 16 MiB of managed memory.
"""

import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks._processes import RUN
from fakes.uvm import ENTRY, StandInUvm, recording
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.summary.build import build_report
from gpuwitness.evidence.memory import Migrations
from gpuwitness.evidence.stream import Decoder, Framer, encode
from gpuwitness.sources.faults import events, uvm
from gpuwitness.storage.capture.writer import CaptureWriter
from gpuwitness.units import MS

MANAGED = [sys.executable, str(Path(__file__).parent.parent / "tests" / "gpu" / "programs" / "managed.py")]


def reader(drains=1000):
    """A real recording, again and again: 1,855 events a drain, as 185,500 a second would come."""
    entries, counters = recording()
    driver, framer, decoder, analysis = StandInUvm(pumps=False), Framer("faults"), Decoder(), Analysis()
    source_s = supervisor_s = 0
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/uvm-0", "w+b", buffering=0) as space:
        space.write(bytes(ENTRY))
        tracker = uvm.Tracker(driver, uvm.layout_of(580), space.fileno())
        writer = CaptureWriter(Path(folder, "run.gpuw"))
        for n in range(drains):
            space.write(entries)
            driver.deliver()
            began = time.process_time()
            records = events.decode(tracker.drain(), 1, dict(tracker.gpus()), n * 10 * MS)
            data = encode(framer.frame(n * 10 * MS, records))
            sent = time.process_time()
            for frame in decoder.feed(data):
                writer.feed(frame)
                analysis.feed(frame)
            source_s, supervisor_s = source_s + sent - began, supervisor_s + time.process_time() - sent
        writer.close()
    assert build_report(analysis).unified_memory.gpu_faults.total == drains * counters["gpu_faults"]
    count = drains * len(entries) // ENTRY
    for part, seconds in (("source", source_s), ("analysis and capture", supervisor_s)):
        print(f"{part}: {count / seconds:,.0f} events a CPU second")


def analysis(batch=1 << 16):
    """Synthetic migrations at random pages, first of 80 GiB and then of more than is kept."""
    for rows, span in ((400_000, 80 << 30), (4_000_000, 80 << 30), (4_000_000, 8 << 40)):
        random, framer, analysis = np.random.default_rng(0), Framer("synthetic"), Analysis()
        began = time.process_time()
        for first in range(0, rows, batch):
            starts = 1000 * np.arange(first, min(first + batch, rows))
            count = len(starts)
            addresses, sizes = (4096 * random.integers(1, most, count) for most in (span // 4096, 64))
            kinds = random.integers(0, 2, count, np.uint8), random.integers(1, 5, count, np.uint8)
            columns = starts, np.full(count, 900), addresses, sizes, *kinds
            analysis.feed(framer.frame(0, [Migrations(1, "GPU-0", *(c.tobytes() for c in columns))]))
        assert sum(row.count for row in build_report(analysis).unified_memory.migrations) == rows
        seconds, peak = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print(f"{rows:,} migrations over {span >> 30:,} GiB: {seconds:.2f} CPU s, peak {peak} MiB so far")


def slowdown(repeats=4, rounds=40):
    """A loop that does nothing but fault, timed by itself. The modes take turns."""
    seconds = {"alone": [], "count": [], "events": []}
    with tempfile.TemporaryDirectory() as folder:
        run = [*RUN, "--json", f"{folder}/run.json"]
        for name in repeats * list(seconds):
            wrapper = [] if name == "alone" else [*run, f"--faults={name}"]
            line = [*wrapper, *MANAGED, f"--rounds={rounds}"]
            seconds[name].append(float(subprocess.check_output(line, stderr=subprocess.DEVNULL)))
        memory = json.loads(Path(folder, "run.json").read_text())["unified_memory"]
    count = (
        memory["cpu_faults"]
        + memory["gpu_faults"]["total"]
        + sum(m["count"] or 0 for m in memory["migrations"])
    )
    print(f"the last run: {count / seconds['events'][-1]:,.0f} events a second, gaps: {memory['gaps']}")
    for name, times in seconds.items():
        ratio = statistics.median(times) / statistics.median(seconds["alone"])
        print(f"{name}: {min(times):.3f} to {max(times):.3f} s, median {ratio:.2f} times alone")


if __name__ == "__main__":
    parts = {"reader": reader, "analysis": analysis}
    if Path("/dev/nvidiactl").exists() or "slowdown" in sys.argv:
        parts["slowdown"] = slowdown
    for part in sys.argv[1:] or parts:
        parts[part]()
