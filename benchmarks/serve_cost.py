"""The CPU time and memory of `serve --history`, with all its processes, beside two busy processes on a GPU.

    python -m benchmarks.serve_cost

It is scraped every 5 s. Start-up is left out.
"""

import sys
import tempfile
import time
from pathlib import Path

import gpuwitness
from benchmarks._processes import busy_gpu, footprint
from tests.support.serving import BUSY, serving

SECONDS, MOST_PERCENT, MOST_MIB = 10, 3.0, 100


def scrape(node):
    for _ in range(SECONDS // 5):
        time.sleep(5)
        node.page()


def main():
    with tempfile.TemporaryDirectory() as folder, busy_gpu(), serving("--history", folder) as node:
        node.page_when(lambda page: (page.sum(BUSY) or 0) > 1)
        cost = footprint(node.process.pid, lambda: scrape(node))
        report = gpuwitness.load(folder, start=f"-{SECONDS}s")
        size = sum(path.stat().st_size for path in Path(folder).iterdir())
    records = sum(2 * (row.stays or 0) for gpu in report.gpus for row in gpu.processes) / SECONDS
    print(f"{records:.0f} records a second: {cost}")
    print(f"the history took {size / 1024:.0f} KiB")
    return records < 800 or sum(cost.percents) > MOST_PERCENT or cost.proportional_mib > MOST_MIB


if __name__ == "__main__":
    sys.exit(main())
