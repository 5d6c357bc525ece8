"""The cost of the HTML page, its size and the time to open it: python -m benchmarks.html_scale [TIMES]...

The captures are synthetic. Ten times the usual size takes many minutes, so it is run only if asked for.
The peer is the same report without --html.
It opens the page in Chromium and Firefox, which .ci/chromium and .ci/firefox install.
"""

import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks._long_captures import crowded, switching
from benchmarks.report_scale import RECORDING, cost
from fakes import replay
from gpuwitness.evidence.activity import (
    Activities,
    Activity,
    ActivityCoverage,
    Operation,
    RangeMark,
    RangeMarks,
)
from gpuwitness.evidence.machine import Gpu
from gpuwitness.evidence.stream import Framer
from gpuwitness.storage.capture.reader import CaptureReader
from gpuwitness.storage.capture.writer import CaptureWriter
from gpuwitness.units import SECOND
from tests.support import browser, firefox

DRAWN_MS = f"{browser.DRAWN}.then(() => performance.now())"


def profiled(path, times):
    """That of `switching`, with a million kernels of 50 names at random times, and a range for each 100."""
    holds = switching(plain := path.with_suffix(".switching"), times)
    pid, profiler, writer = replay.load(RECORDING)["job_pids"][0], Framer("profiler"), CaptureWriter(path)
    random, count = np.random.default_rng(0), 0
    with CaptureReader(plain) as reader:
        since_ns, end_ns = reader.span_ns()
        since_ns += SECOND  # once the job's process is known
        per_ns = 10**6 * times / (end_ns - since_ns)
        gpu = next(each.uuid for frame in reader.frames() for each in frame.records if isinstance(each, Gpu))
        for n, frame in enumerate(reader.frames()):
            writer.feed(frame)
            if n == 0:
                writer.feed(profiler.frame(frame.t_ns, [ActivityCoverage()]))
            elif frame.t_ns > since_ns + SECOND // 5:
                due = int(per_ns * (frame.t_ns - since_ns)) + 1
                starts = np.sort(random.integers(since_ns, frame.t_ns, due)).tolist()
                writer.feed(profiler.frame(frame.t_ns, _work(gpu, pid, starts, count, random)))
                since_ns, count = frame.t_ns, count + due
    writer.feed(profiler.frame(end_ns, [], last=True))
    writer.close()
    plain.unlink()
    return f"{holds} and {count:,} kernels"


def _work(gpu, pid, starts, first, random):
    lengths = random.integers(2_000, 200_000, len(starts)).tolist()
    pairs = zip(starts, lengths, strict=True)
    yield Activities.pack(
        gpu, pid, (Activity(Operation.KERNEL, t, ns, f"kernel {ns % 50}") for t, ns in pairs)
    )
    ranges = [(first + n, starts[n], starts[n:][:100][-1]) for n in range(0, len(starts), 100)]
    yield RangeMarks.pack(
        pid, [m for n, a, b in ranges for m in (RangeMark(a, n, "step"), RangeMark(b, n, None))]
    )


def in_chromium(path):
    """Opens the page, and clicks on the last process's name: the least busy."""
    with browser.chromium() as chromium:
        page = browser.open_page(chromium, path)
        seconds = page.evaluate("performance.now()") / 1000  # since the tab was sent to the file
        (tools := page.context.new_cdp_session(page)).send("Performance.enable")
        metrics = {each["name"]: each["value"] for each in tools.send("Performance.getMetrics")["metrics"]}
        page.locator(".process-lane button").last.click()
        assert not page.troubles, page.troubles
        print(f"  Chromium draws it in {seconds:.2f} s, with {metrics['ProcessTime']:.2f} s of the tab's CPU")
        print(f"  One click: {page.inner_text('.status')}")
        for note in page.locator(".condensed").all_inner_texts():
            print(f"  {note}")


def in_firefox(path):
    with firefox.tab() as tab:
        tab.goto(path.as_uri(), 1280)
        print(f"  Firefox draws it in {tab.evaluate(DRAWN_MS) / 1000:.2f} s")


if __name__ == "__main__":
    for write, times in product((profiled, switching, crowded), [*map(float, sys.argv[1:] or [1])]):
        with tempfile.TemporaryDirectory() as folder:
            capture, html = Path(folder, "long.gpuw"), Path(folder, "long.html")
            holds = write(capture, times)
            seconds, mib = cost("-m", "gpuwitness", "report", capture, "--html", html)
            peer_seconds, peer_mib = cost("-m", "gpuwitness", "report", capture)
            print(f"{holds}: {seconds:.1f} s of CPU and {mib:.0f} MiB", end=", ")
            print(f"against {peer_seconds:.1f} s and {peer_mib:.0f} MiB without --html")
            print(f"  The page has {html.stat().st_size / 1e6:.2f} MB")
            in_chromium(html) if browser.EXECUTABLE else print("  Chromium is left out: it is not installed")
            in_firefox(html) if firefox.EXECUTABLE else print("  Firefox is left out: it is not installed")
