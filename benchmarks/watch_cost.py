"""What a region and a `watch()` cost, on the synthetic GPU."""

import os
import tempfile
import time
from statistics import median

import gpuwitness
from fakes import live
from gpuwitness.api import trace_check

REGIONS = 100_000


def added_s(block_s):
    began = time.perf_counter()
    with gpuwitness.watch():
        time.sleep(block_s)
    return time.perf_counter() - began - block_s


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(live.environment(folder))
        live.install()
        trace_check.cause_a_switch = lambda uuid: None
        print(f"watch(), no context before: {median(added_s(0) for _ in range(3)):.2f} s")
        live.take_or_leave()
        for block_s in (0, 0.6):
            cost_s = median(added_s(block_s) for _ in range(3))
            print(f"watch() of {block_s} s, a context before: {cost_s:.2f} s")
        with gpuwitness.watch() as watch:
            began, cpu_began = time.perf_counter(), time.thread_time()
            for _ in range(REGIONS):
                with watch.region("step"):
                    pass
            ended, cpu_us = time.perf_counter(), 1e6 * (time.thread_time() - cpu_began) / REGIONS
        print(f"a region: {1e6 * (ended - began) / REGIONS:.2f} µs, of which {cpu_us:.2f} in its own thread")
        print(f"leaving the block, with {REGIONS:,} regions: {time.perf_counter() - ended:.2f} s")


if __name__ == "__main__":
    main()
