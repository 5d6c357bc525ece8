"""What `gpuwitness run` costs, on a real GPU: python -m benchmarks.run_cost [PART]...

The parts are `latency`, `observing` and `slowdown`.
Nsight Systems is the peer if `nsys` is on the PATH.
"""

import bisect
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks._pairs import PAIRS, interval
from benchmarks._processes import QUIET, RUN, busy_gpu, footprint, running
from gpuwitness.doctor.selftest.load import Plan, command
from gpuwitness.units import MS, SECOND, US

IN_A_NAMESPACE = ["unshare", "-pf", "--mount-proc"]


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
    print(f"a training step of {step_ns(*periods[0][0]) / MS:.1f} ms, observed: {interval(changes)}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (latency, observing, slowdown)}
    with tempfile.TemporaryDirectory() as scratch:
        for wanted in sys.argv[1:] or parts:
            parts[wanted](Path(scratch))
