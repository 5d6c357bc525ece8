#!/usr/bin/env python3
"""Saves a picture of the live app beside three known loads on a real GPU, and a capture of the same time.

    python tools/screenshot.py FOLDER           writes top.svg and top.gpuw, in about 25 s
    python tools/screenshot.py FOLDER --again   draws top.svg from the top.gpuw that is there, as a replay

The loads are 5% and 20%, and one that takes what they leave, which is about 69.5%. Each times itself.
"""

import io
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path

import msgspec
from msgspec.structs import replace
from rich.console import Console
from rich.segment import SegmentLines

from gpuwitness.doctor.selftest.load import Plan, Truth
from gpuwitness.doctor.selftest.stage import waiting
from gpuwitness.pipelines.monitor import feeds
from gpuwitness.pipelines.monitor.snapshots import Snapshotter
from gpuwitness.units import MS, SECOND, US
from gpuwitness.views.top.app import Top
from gpuwitness.views.top.look import Look

SIZE, INTERVAL_NS, SECONDS = (100, 26), 200 * MS, 20
LOADS = {
    "20%": (1, Plan(busy_ns=10 * MS, period_ns=50 * MS)),
    "5%": (3, Plan(busy_ns=500 * US, period_ns=10 * MS)),
    "the rest": (7, Plan(busy_ns=20 * MS)),
}
"""The second at which each sets in, and what it does."""


def photograph(app, path, script):
    with app.reading():
        script()
        app.update()
    console = Console(record=True, width=SIZE[0], file=io.StringIO(), color_system="256")
    console.print(SegmentLines(app.lines(*SIZE), new_lines=True))
    svg = console.export_svg(title=app.TITLE)
    path.write_text(re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL))  # they point to other sites


def live(folder):
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for n, (second, plan) in enumerate(LOADS.values()):
            os.mkfifo(cue := str(scratch / f"{n}.cue"))
            duration_ns = (SECONDS + 1 - second) * SECOND
            stack.enter_context(
                waiting(replace(plan, duration_ns=duration_ns, wait_for=cue, truth=f"{cue}.json"))
            )
        record = ["record", "-o", folder / "top.gpuw", "--duration", str(SECONDS)]
        stack.enter_context(subprocess.Popen([sys.executable, "-m", "gpuwitness", *record]))
        next(feed := feeds.live(Snapshotter(INTERVAL_NS)))

        def script():
            start = time.monotonic()
            for n, (second, _) in enumerate(LOADS.values()):
                time.sleep(start + second - time.monotonic())
                (scratch / f"{n}.cue").write_bytes(b"!")
            time.sleep(start + SECONDS - time.monotonic())

        photograph(Top(feed, Look()), folder / "top.svg", script)
        time.sleep(2)
        for n, name in enumerate(LOADS):
            truth = msgspec.json.decode((scratch / f"{n}.cue.json").read_bytes(), type=Truth)
            print(f"{name}: pid {truth.pid} was {truth.busy_ns / (truth.end_ns - truth.start_ns):.1%} busy")


def again(folder):
    snapshots = list(filter(None, feeds.replay(folder / "top.gpuw", Snapshotter(INTERVAL_NS))))
    shown = list(takewhile(lambda each: each.end_ns < snapshots[-1].end_ns - SECOND, snapshots))
    app = Top(shown, Look(), is_replay=True)

    def script():
        while not (app.latest and app.latest.snapshot is shown[-1]):
            time.sleep(0.05)

    photograph(app, folder / "top.svg", script)


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[2:] not in ([], ["--again"]):
        sys.exit(__doc__)
    os.environ.pop("NO_COLOR", None)
    (again if sys.argv[2:] else live)(Path(sys.argv[1]))
