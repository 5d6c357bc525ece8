"""Running a command, and measuring it with all its processes."""

import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import psutil

from gpuwitness.doctor.selftest.load import Plan, command
from gpuwitness.units import MS, SECOND

RUN = [sys.executable, "-m", "gpuwitness", "run", "--no-fail"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


class Footprint(NamedTuple):
    percents: list[float]
    """Of a core, for each process."""
    proportional_mib: float
    resident_mib: float

    def __str__(self):
        parts = " + ".join(f"{percent:.2f}" for percent in self.percents)
        return (
            f"{sum(self.percents):.2f}% of a core ({parts}), "
            f"{self.proportional_mib:.0f} MiB proportional, {self.resident_mib:.0f} MiB resident"
        )


@contextmanager
def running(line, **options):
    with subprocess.Popen(line, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def busy_gpu(loads=2, kernel_ns=20 * MS):
    """Yields the pids of processes that keep it full."""
    line = command(Plan(kernel_ns, duration_ns=120 * SECOND))
    with ExitStack() as stack:
        processes = [stack.enter_context(running(line)) for _ in range(loads)]
        yield [process.pid for process in processes]
        if any(process.poll() is not None for process in processes):
            raise SystemExit("a load has ended too soon")


def cpu_ns(process):
    """The kernel's CPU clock of a process, threads that have ended included. `/proc` has only 10 ms ticks."""
    return time.clock_gettime_ns(~process.pid << 3 | 2)


def footprint(pid, meanwhile, leaving_out=()):
    """Of a process and its descendants, but for those with certain names, while a function runs."""
    root = psutil.Process(pid)
    family = [each for each in (root, *root.children(recursive=True)) if each.name() not in leaving_out]
    before, start_ns = list(map(cpu_ns, family)), time.monotonic_ns()
    meanwhile()
    elapsed_ns = time.monotonic_ns() - start_ns
    percents = [100 * (cpu_ns(each) - ns) / elapsed_ns for each, ns in zip(family, before, strict=True)]
    memory = [each.memory_full_info() for each in family]
    return Footprint(percents, sum(m.pss for m in memory) / 2**20, sum(m.rss for m in memory) / 2**20)
