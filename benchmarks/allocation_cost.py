"""What `run` costs a loop of `cuMemAlloc` and `cuMemFree`, on a real GPU.

    python -m benchmarks.allocation_cost

The loop's pace differs by a few percent between processes, which is more than the cost. So one loop runs
throughout, and our processes that call the driver are suspended for every other period.
"""

import ctypes
import sys
import tempfile
import time
from array import array
from pathlib import Path

import numpy as np
import psutil

from benchmarks._pairs import PAIRS, interval
from benchmarks._processes import QUIET, RUN, running
from gpuwitness.doctor.selftest.cuda import Spinner
from gpuwitness.evidence.engine import LATEST_SAMPLES_NS
from gpuwitness.units import SECOND, US

PERIOD_NS = LATEST_SAMPLES_NS
"""So that an observed period has its share of the rarest calls."""
SETTLING_NS = 2 * SECOND
"""For `run` to find that the job is alone."""
NEARBY_CALLS = 100


def allocate(path):
    """The job. It creates the file when the loop starts, and fills it with the time after each 4 MiB."""
    spinner, address = Spinner(), ctypes.c_uint64()
    with open(path, "wb") as file:
        times_ns = array("q", [time.monotonic_ns()])
        end_ns = times_ns[0] + 2 * PAIRS * PERIOD_NS + 2 * SETTLING_NS
        while times_ns[-1] < end_ns:
            spinner._call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(4 << 20))
            spinner._call("cuMemFree_v2", address)
            times_ns.append(time.monotonic_ns())
        times_ns.tofile(file)


def take_turns(sources):
    """Yields the start and the end of each period. The first is unobserved."""
    for change in [psutil.Process.suspend, psutil.Process.resume] * PAIRS:
        start_ns = time.monotonic_ns()
        for source in sources:
            change(source)
        time.sleep(PERIOD_NS / SECOND)
        yield start_ns, time.monotonic_ns()


def measure(path):
    """The calls' lengths in each period."""
    job = [sys.executable, "-c", f"from benchmarks.allocation_cost import allocate; allocate({str(path)!r})"]
    with running([*RUN, "--", *job], **QUIET) as run:
        while not path.exists() and run.poll() is None:
            time.sleep(0.05)
        time.sleep(SETTLING_NS / SECOND)
        sources = [each for each in psutil.Process(run.pid).children() if each.name().startswith("gpuw-")]
        if not {"gpuw-trace", "gpuw-nvml"} <= {each.name() for each in sources}:
            sys.exit("the sources are not running")
        periods = list(take_turns(sources))
        if not all(each.is_running() for each in sources) or run.wait():
            sys.exit("a source or the loop failed")
    times_ns = np.fromfile(path, np.int64)
    return [np.diff(times_ns[slice(*times_ns.searchsorted(period))]) for period in periods]


def mean_over_nearby_median(lengths_ns):
    """It leaves out the drift of the loop's pace, and keeps the calls that had to wait."""
    groups = lengths_ns[: len(lengths_ns) // NEARBY_CALLS * NEARBY_CALLS].reshape(-1, NEARBY_CALLS)
    return groups.mean() / np.median(groups, axis=1).mean()


FIGURES = {
    "mean, µs": lambda lengths_ns: lengths_ns.mean() / US,
    "mean over the median of nearby calls": mean_over_nearby_median,
    "p99.9, µs": lambda lengths_ns: np.percentile(lengths_ns, 99.9) / US,
}


def main():
    with tempfile.TemporaryDirectory() as folder:
        periods = measure(Path(folder, "times"))
    for name, figure in FIGURES.items():
        unobserved, observed = np.reshape(list(map(figure, periods)), (PAIRS, 2)).T
        change = interval(observed / unobserved - 1)
        print(f"{name}: {unobserved.mean():.5g} unobserved, {observed.mean():.5g} observed, {change}")


if __name__ == "__main__":
    main()
