"""Whether the app's memory stays flat over a replay of 20 minutes and of ten times that. It needs no GPU.

    python -m benchmarks.top_memory [MINUTES]

The load is synthetic: a full GPU with four processes, one of which is replaced every 10 s. The real app plays
it from a capture, without a terminal and as fast as it can. With 144 minutes it plays a day.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from gpuwitness.pipelines.monitor import feeds
from gpuwitness.pipelines.monitor.snapshots import Snapshotter
from gpuwitness.units import SECOND
from gpuwitness.views.top.app import Top
from gpuwitness.views.top.look import Look

MOST_GROWTH = 0.05


def measured(feed, sizes, minutes):
    for count, snapshot in enumerate(filter(None, feed), 1):
        yield snapshot
        if count % (minutes * 60) == 0:
            sizes.append(psutil.Process().memory_info().rss / 2**20)
            print(f"{count // 60:4} min: {sizes[-1]:.1f} MiB", file=sys.__stdout__, flush=True)


def play(path, minutes):
    sizes = []
    app = Top(measured(feeds.replay(path, Snapshotter(SECOND)), sizes, minutes), Look(), is_replay=True)
    with app.reading():
        while len(sizes) < 10 and not app.has_ended:
            time.sleep(0.2)
            app.update()
            app.lines(120, 40)
    return sizes


def main(minutes):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "long.gpuw")
        crowd = f"Crowd({10 * minutes * 60 + 2}, seats=4, lifetime_s=10).write(Path({str(path)!r}))"
        # In another process, so that the heap which writing leaves behind cannot hide any growth.
        code = f"from fakes.cluster import Crowd, Path; {crowd}"
        subprocess.run([sys.executable, "-c", code], check=True)
        sizes = play(path, minutes)
    growth = max(sizes) / sizes[0] - 1
    print(f"{sizes[0]:.1f} MiB after {minutes} minutes, and at most {growth:.1%} more in ten times that")
    return len(sizes) < 10 or growth > MOST_GROWTH


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 20))
