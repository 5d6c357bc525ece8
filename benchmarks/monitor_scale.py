"""What `top`, `record`, `serve` and `report` on a history cost, usually and with ten times the input.

    python -m benchmarks.monitor_scale [COMMAND]...

It needs no GPU. The usual input is a synthetic minute of one full GPU with 8 processes, one of which is
replaced every 10 s, at 960 records a second. Then one thing at a time is made ten times as much. Each cell
has the CPU time without start-up, as a multiple of the usual, and the peak memory.
"""

import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

from fakes.cluster import Crowd
from gpuwitness.cli import cli
from gpuwitness.pipelines.monitor import feeds
from gpuwitness.pipelines.monitor.snapshots import Snapshotter
from gpuwitness.storage.capture.reader import CaptureReader
from gpuwitness.storage.capture.writer import CaptureWriter
from gpuwitness.storage.history.writer import HistoryWriter, Limits
from gpuwitness.units import SECOND
from gpuwitness.views.prometheus.counters import Detail
from gpuwitness.views.prometheus.exporter import Exporter
from gpuwitness.views.top.board import Board
from gpuwitness.views.top.layout import Layout
from gpuwitness.views.top.look import Look
from gpuwitness.views.top.view import View

USUAL = Crowd(60, seats=8, lifetime_s=10, turns=60)
TENFOLD = {
    "processes": replace(USUAL, seats=80, turns=6),
    "turnover": replace(USUAL, lifetime_s=1),
    "GPUs": replace(USUAL, gpus=10),
    "records": replace(USUAL, turns=600),
    "length": replace(USUAL, seconds=600),
}
LIMITS = Limits(4 << 30, 300 * SECOND)
"""A file for each 30 s."""
MOST_TIME, MOST_MEMORY = 15, 1.5
"""Times the usual. Ten would be linear, and the rest is room for a noisy machine."""


def gpuwitness(*arguments):
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
        cli.main(list(map(str, arguments)), standalone_mode=False)


def top(capture, scratch):
    """Every screen is laid out. Painting it is the same for any input."""
    board, view = Board(), View()
    for snapshot in filter(None, feeds.replay(capture, Snapshotter(SECOND))):
        Layout(board.add(snapshot), view, Look(), 120).lines(40)


def json(capture, scratch):
    gpuwitness("top", "--json", "--replay", capture)


def once(capture, scratch):
    gpuwitness("top", "--once", "--replay", capture)


def record(capture, scratch):
    copy(capture, CaptureWriter(scratch / "capture"))


def serve(capture, scratch):
    """With --history and --per-process, and a scrape every 15 s."""
    history, snapshotter = HistoryWriter(scratch, LIMITS, sys.exit), Snapshotter(SECOND)
    exporter = Exporter(Detail(per_process=True), history, is_replay=True)
    with CaptureReader(capture) as reader:
        frames = (exporter.feed(frame) or frame for frame in reader.frames())
        for count, snapshot in enumerate(feeds.snapshots_of(frames, snapshotter)):
            exporter.add(snapshot, snapshotter.analysis.coverage_log)
            if count % 15 == 0:
                exporter.scrape()
    history.close()


def report(capture, scratch):
    gpuwitness("report", capture.with_suffix(".history"), "--json")


def copy(capture, writer):
    with CaptureReader(capture) as reader:
        for frame in reader.frames():
            writer.feed(frame)
    writer.close()


def prepare(crowd, path):
    copy(crowd.write(path), HistoryWriter(path.with_suffix(".history"), LIMITS, sys.exit))
    return path


def measure(command, capture, warm_up):
    """CPU seconds and peak MiB."""
    for path in (warm_up, capture):
        with tempfile.TemporaryDirectory() as scratch:
            before_s = time.process_time()
            command(path, Path(scratch))
    return time.process_time() - before_s, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def apart(function, *arguments):
    """In a process of its own, so that no heap is left over from anything else."""
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def main(commands):
    is_linear = True
    with tempfile.TemporaryDirectory() as folder:
        crowds = enumerate([replace(USUAL, seconds=2), USUAL, *TENFOLD.values()])
        warm_up, *captures = (apart(prepare, crowd, Path(folder, str(n))) for n, crowd in crowds)
        print(f"{'':6}", *(f"{title:>17}" for title in ("usual", *TENFOLD)))
        for command in commands:
            (usual_s, usual_mib), *larger = (apart(measure, command, each, warm_up) for each in captures)
            cells = (f"{cpu_s / usual_s:7.1f} x {mib:3.0f} MiB" for cpu_s, mib in larger)
            print(f"{command.__name__:6} {usual_s:7.3f} s {usual_mib:3.0f} MiB", *cells, flush=True)
            is_linear &= all(s <= MOST_TIME * usual_s and mib <= MOST_MEMORY * usual_mib for s, mib in larger)
    return not is_linear


if __name__ == "__main__":
    COMMANDS = {command.__name__: command for command in (top, json, once, record, serve, report)}
    sys.exit(main([COMMANDS[name] for name in sys.argv[1:] or COMMANDS]))
