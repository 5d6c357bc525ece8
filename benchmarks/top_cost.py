"""The CPU time and memory of the monitors, with all their processes, beside two busy processes on a GPU.

    python -m benchmarks.top_cost

Each monitor updates once a second, in a terminal of 120 by 40, and runs alone. Start-up is left out,
and is then timed with `--once`.
"""

import fcntl
import os
import pty
import select
import statistics
import struct
import subprocess
import sys
import termios
import time
import timeit
from functools import partial
from importlib.util import find_spec

from benchmarks._processes import busy_gpu, footprint, running

TIMEOUT_S, MEASURE_S = 30, 10
GPUWITNESS = [sys.executable, "-m", "gpuwitness"]
NVITOP = [sys.executable, "-m", "nvitop"]
MONITORS = {
    "gpuwitness top": ([*GPUWITNESS, "top"], 4.0),
    "gpuwitness top --json": ([*GPUWITNESS, "top", "--json"], 2.0),
    "nvitop": ([*NVITOP, "--monitor", "--interval", "1"], None),
}
"""The command, and its budget in percent of a core."""


def read_for(terminal, seconds):
    output, deadline = b"", time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        if select.select([terminal], [], [], left)[0]:
            output += os.read(terminal, 1 << 16)
    return output


def measure(arguments, pids):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 40, 120, 0, 0))
    environment = os.environ | {"TERM": "xterm-256color", "LC_ALL": "C.UTF-8"}
    with running(arguments, stdin=theirs, stdout=theirs, stderr=theirs, env=environment) as monitor:
        output, deadline = b"", time.monotonic() + TIMEOUT_S
        while not all(b"%d" % pid in output for pid in pids):
            output += read_for(ours, 0.2)
            if monitor.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{arguments} did not show both loads: {output[-500:]}")
        read_for(ours, 2)  # nvitop redraws without a pause for its first second
        return footprint(
            monitor.pid, lambda: read_for(ours, MEASURE_S) or sys.exit(f"{arguments} has stopped updating")
        )


def once_s(program):
    run = partial(subprocess.run, [*program, "--once"], stdout=subprocess.DEVNULL, check=True)
    return statistics.median(timeit.repeat(run, repeat=7, number=1))


def main():
    failed = False
    with busy_gpu() as pids:
        for name, (arguments, budget) in MONITORS.items():
            if name == "nvitop" and not find_spec("nvitop"):
                print("nvitop is not installed")
                continue
            print(f"{name:22} {(cost := measure(arguments, pids))}", flush=True)
            failed |= budget is not None and sum(cost.percents) > budget
        ours_s = once_s([*GPUWITNESS, "top"])
        print(f"gpuwitness top --once  {ours_s:.2f} s")
        if find_spec("nvitop"):
            peer_s = once_s(NVITOP)
            print(f"nvitop --once          {peer_s:.2f} s: we take {ours_s / peer_s:.1f} times that")
    return failed


if __name__ == "__main__":
    sys.exit(main())
