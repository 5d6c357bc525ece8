"""The cost of a timeline in each format: python -m benchmarks.timeline_scale [TIMES]...

The captures are synthetic. Ten times the usual size takes many minutes, so it is run only if asked for.
A switch is one stay. The peer is the report on the same capture, which does the same analysis and writes
next to nothing.
"""

import sys
import tempfile
from itertools import product
from pathlib import Path

from benchmarks._long_captures import crowded, switching
from benchmarks.report_scale import cost

if __name__ == "__main__":
    for write, times in product((switching, crowded), [*map(float, sys.argv[1:] or [1])]):
        with tempfile.TemporaryDirectory() as folder:
            holds = write(capture := Path(folder, "long.gpuw"), times)
            report_s, report_mib = cost("-m", "gpuwitness", "report", capture)
            print(f"{holds}: the report takes {report_s:.1f} s of CPU and {report_mib:.0f} MiB")
            for ending in (
                ("pftrace", "jsonl", "csv") if times <= 1 else ("pftrace",)
            ):  # the rest take gigabytes
                out = Path(folder, f"timeline.{ending}")
                seconds, mib = cost("-m", "gpuwitness", "timeline", capture, "-o", out)
                print(
                    f"  as {ending}: {seconds:.1f} s, {seconds / report_s:.1f} times the report, "
                    f"in {mib:.0f} MiB; the file has {out.stat().st_size / 1e6:.0f} MB"
                )
                out.unlink()
