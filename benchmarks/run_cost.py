"""What `gpuwitness run` costs, on a real GPU: python -m benchmarks.run_cost [PART]...

The parts are `latency`, `allocations`, `observing` and `slowdown`.
Nsight Systems is the peer if `nsys` is on the PATH.
"""

import bisect
import ctypes
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks._processes import busy_gpu, footprint, running
from gpuwitness.doctor.selftest.cuda import Spinner
from gpuwitness.doctor.selftest.load import Plan, command
from gpuwitness.units import MS, SECOND, US

RUN = [sys.executable, "-m", "gpuwitness", "run", "--no-fail"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
IN_A_NAMESPACE = ["unshare", "-pf", "--mount-proc"]
PAIRS, T_975 = 12, 2.201
"""Student's t for 11 degrees of freedom."""


def seconds(line):
    start = time.perf_counter()
    subprocess.run(line, check=True, **QUIET)
    return time.perf_counter() - start


def latency(folder):
    for name, job in {
        "true": ["true"],
        "a 50 ms CUDA job": command(Plan(5 * MS, duration_ns=50 * MS)),
    }.items():
        added = [seconds([*RUN, "-o", folder / "run.gpuw", "--", *job]) - seconds(job) for _ in range(7)]
        print(f"run adds {statistics.median(added):.3f} s to {name} ({min(added):.3f} to {max(added):.3f})")
    if nsys := shutil.which("nsys"):
        line = [nsys, "profile", "--gpuctxsw=true", "--trace=cuda", "--sample=none", "-o", folder / "peer"]
        peer = seconds([*line, *job]) - seconds(job)
        print(f"nsys adds {peer:.3f} s: gpuwitness takes {statistics.median(added) / peer:.2f} of that")


def allocate(seconds):
    """Prints the mean and the 99.9th percentile of a `cuMemAlloc` of 4 MiB with its `cuMemFree`."""
    spinner, address, times_ns = Spinner(), ctypes.c_uint64(), [time.monotonic_ns()]
    while times_ns[-1] < times_ns[0] + seconds * SECOND:
        spinner._call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(4 << 20))
        spinner._call("cuMemFree_v2", address)
        times_ns.append(time.monotonic_ns())
    lengths_ns = np.diff(times_ns)
    print(lengths_ns.mean(), np.percentile(lengths_ns, 99.9), np.median(lengths_ns))


def allocations(_):
    """The loop's pace differs between processes. The mean over the median shows our stalls alone."""
    job = [sys.executable, "-c", "from benchmarks.run_cost import allocate; allocate(12)"]
    lines = [job, [*RUN, "--", *job]] * 2
    printed = [subprocess.check_output(line, stderr=subprocess.DEVNULL).split() for line in lines]
    mean, tail, median = np.array(printed, float).reshape(2, 2, 3).transpose(2, 1, 0) / US
    for name, figures in {"mean, µs": mean, "mean over median": mean / median, "p99.9, µs": tail}.items():
        alone, observed = figures.round(4).tolist()
        change = sum(observed) / sum(alone) - 1
        print(f"allocations, {name}: {alone} alone, {observed} observed, {change:+.2%}")


def observing(folder):
    cases = [(2, 20 * MS, []), (4, 5 * US, []), *[(2, 20 * MS, IN_A_NAMESPACE)] * (os.geteuid() == 0)]
    capture, report = folder / "run.gpuw", folder / "run.json"
    for loads, kernel_ns, under in cases:
        with busy_gpu(loads, kernel_ns):
            time.sleep(1.5)
            line = [*under, *RUN, "-o", capture, "--json", report, "--", "sleep", "9"]
            with subprocess.Popen(line, **QUIET) as observer:
                time.sleep(1.5)
                cost = footprint(observer.pid, lambda: time.sleep(7), leaving_out={"sleep", "unshare"})
        result = json.loads(report.read_text())
        gpu = result["gpus"][0]
        records = 2 * sum(row["stays"] or 0 for row in gpu["processes"])
        print(
            f"{records / (result['end_ns'] - result['start_ns']) * SECOND:,.0f} records a second"
            f"{' in a PID namespace' if under else ''}: {cost}, "
            f"{gpu['lost_records']} lost, {capture.stat().st_size / records:.1f} bytes a record"
        )


def slowdown(folder):
    """One training loop runs throughout, and is observed for every other second."""
    train = Path(__file__).parent.parent / "tests/gpu/programs/train.py"
    steps, report, periods = folder / "steps", folder / "run.json", []
    with steps.open("w") as log, running([sys.executable, train, "0"], stdout=log) as job:
        while steps.stat().st_size < 4000:
            if job.poll() is not None:
                sys.exit("the training loop failed")
            time.sleep(0.2)
        for _ in range(PAIRS):
            start_ns = time.time_ns()
            time.sleep(1)
            unobserved = start_ns, time.time_ns()
            subprocess.run([*RUN, "--json", report, "--pid", str(job.pid), "--", "sleep", "1"], **QUIET)
            observed = json.loads(report.read_text())["job"]
            periods.append((unobserved, (observed["start_ns"], observed["end_ns"])))
    times = [int(line) for line in steps.read_text().split()]

    def step_ns(start_ns, end_ns):
        first, last = bisect.bisect(times, start_ns), bisect.bisect(times, end_ns) - 1
        return (times[last] - times[first]) / (last - first)

    changes = [step_ns(*observed) / step_ns(*unobserved) - 1 for unobserved, observed in periods]
    mean, margin = statistics.mean(changes), T_975 * statistics.stdev(changes) / PAIRS**0.5
    print(
        f"a training step of {step_ns(*periods[0][0]) / MS:.1f} ms takes {mean:+.3%} longer when observed "
        f"(95% interval {mean - margin:+.3%} to {mean + margin:+.3%}, {PAIRS} pairs)"
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (latency, allocations, observing, slowdown)}
    with tempfile.TemporaryDirectory() as scratch:
        for wanted in sys.argv[1:] or parts:
            parts[wanted](Path(scratch))
