"""Per-process load by `gpuwitness top --json` and by nvitop, against loads that time themselves.

    python -m benchmarks.accuracy [--seconds 60] [--seed N] [--gpu INDEX]

It needs nvitop and a GPU that nobody else is using. Both tools are read once a second, and each reading is
compared with the truth for the second that it describes.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from itertools import cycle
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from msgspec.structs import replace

from gpuwitness.doctor.selftest.load import Plan
from gpuwitness.doctor.selftest.stage import read_truth, waiting
from gpuwitness.units import SECOND, US

PLAY_NS = 5 * SECOND
DRAIN_S = 2
"""For `top` to print the last interval."""


class Reading(NamedTuple):
    """Times are on the monotonic clock."""

    start_ns: int
    end_ns: int
    percent_by_pid: dict


def loop(chance, duty):
    busy_ns = 300 * US * 50 ** chance.random()
    return Plan(busy_ns=round(busy_ns), period_ns=round(busy_ns / duty))


def bursts(chance, duty):
    return replace(loop(chance, duty), seed=chance.randrange(1 << 32))


def train(chance, duty):
    kernels, busy_ns = chance.randint(10, 60), chance.randint(50 * US, 300 * US)
    period_ns = round(kernels * busy_ns / duty)
    return Plan(busy_ns=busy_ns, period_ns=period_ns, kernels=kernels, one_by_one=chance.random() < 0.7)


KINDS = {  # the first load, the others, and the range of their sum
    "trains of small kernels": (train, (train, loop, bursts), (0.3, 0.75)),
    "random bursts": (bursts, (bursts,), (0.3, 0.75)),
    "steady loops": (loop, (loop,), (0.3, 0.75)),
    "a full GPU": (loop, (train, loop, bursts), (1.1, 1.5)),
}


def draw(chance, kind):
    first, others, total = KINDS[kind]
    makers = [first, *chance.choices(others, k=chance.randint(1, 2))]
    weights = [chance.uniform(0.15, 1) for _ in makers]
    scale = chance.uniform(*total) / sum(weights)
    return [make(chance, min(scale * weight, 1)) for make, weight in zip(makers, weights, strict=True)]


def play(plans, device):
    """The loads' truths, and nvitop's readings meanwhile."""
    environment = os.environb | {b"CUDA_VISIBLE_DEVICES": device.uuid().encode()}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        files = [(folder / f"cue-{n}", folder / f"truth-{n}") for n in range(len(plans))]
        for plan, (cue, truth) in zip(plans, files, strict=True):
            os.mkfifo(cue)
            staged = replace(plan, duration_ns=PLAY_NS, wait_for=str(cue), truth=str(truth), itemise=True)
            stack.enter_context(waiting(staged, environment))
        for cue, _ in files:
            cue.write_bytes(b"!")
        readings = []
        time.sleep(0.5)
        for _ in range(PLAY_NS // SECOND - 1):
            time.sleep(1)
            readings.append(read_nvitop(device))
        return [read_truth(truth) for _, truth in files], readings


def read_nvitop(device):
    """It asks the driver for the last second. A process without a figure counts as 0, for both tools."""
    now_ns = time.monotonic_ns()
    loads = {pid: process.gpu_sm_utilization() for pid, process in device.processes().items()}
    return Reading(now_ns - SECOND, now_ns, {pid: x for pid, x in loads.items() if isinstance(x, int)})


@contextmanager
def top(uuid):
    """Yields a list that holds the readings afterwards."""
    command = [sys.executable, "-m", "gpuwitness", "top", "--json", "--interval", "1", "--gpu", uuid]
    readings = []
    with tempfile.TemporaryFile() as output, subprocess.Popen(command, stdout=output) as process:
        try:
            yield readings
            time.sleep(DRAIN_S)
            if process.poll() is not None:
                sys.exit(f"accuracy: gpuwitness top ended early, with status {process.returncode}")
        finally:
            process.terminate()
        process.wait()
        output.seek(0)
        readings += [parse_top(line) for line in output if line.endswith(b"\n")]


def parse_top(line):
    report, offset_ns = json.loads(line), time.time_ns() - time.monotonic_ns()
    loads = {row["pid"]: row["load_percent"] or 0 for gpu in report["gpus"] for row in gpu["processes"]}
    return Reading(report["start_ns"] - offset_ns, report["end_ns"] - offset_ns, loads)


def true_percent(truth, start_ns, end_ns):
    """A burst that crosses an edge is spread evenly over its time."""
    asked_ns = sum(
        work_ns * (min(end, end_ns) - max(start, start_ns)) / (end - start)
        for start, end, work_ns in truth.bursts
        if start < end_ns and end > start_ns
    )
    counted = truth.busy_ns / sum(work_ns for _, _, work_ns in truth.bursts)
    return 100 * asked_ns * counted / (end_ns - start_ns)


def errors(truth, readings):
    """In points of the GPU, for each reading that lies within the load's play."""
    return [
        abs(loads.get(truth.pid, 0) - true_percent(truth, start_ns, end_ns))
        for start_ns, end_ns, loads in readings
        if truth.start_ns <= start_ns and end_ns <= truth.end_ns
    ]


def table(truths_by_kind, ours, theirs):
    yield "| loads | processes | gpuwitness: mean | worst | nvitop: mean | worst |"
    yield "|---|--:|--:|--:|--:|--:|"
    everything = [truth for truths in truths_by_kind.values() for truth in truths]
    for kind, truths in {**truths_by_kind, "**all**": everything}.items():
        found = [[error for truth in truths for error in errors(truth, tool)] for tool in (ours, theirs)]
        if not all(found):
            sys.exit(f"accuracy: a tool gave no reading during {kind}")
        yield (
            f"| {kind} | {len(truths)} | " + " | ".join(f"{mean(x):.2f} | {max(x):.1f}" for x in found) + " |"
        )
    yield f"\nErrors in points of the GPU, over {len(found[0])} and {len(found[1])} readings of a process."
    yield f"Our mean error is {mean(found[0]) / mean(found[1]):.3f} of nvitop's."


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=60, help="the time to stay within")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="a fresh one by default")
    parser.add_argument("--gpu", type=int, default=0, metavar="INDEX")
    options = parser.parse_args()
    deadline = time.monotonic() + options.seconds - DRAIN_S - 1
    try:
        import nvitop
    except ImportError:
        sys.exit("accuracy: this needs nvitop: pip install nvitop")
    if options.gpu >= nvitop.Device.count():
        sys.exit(f"accuracy: there is no GPU {options.gpu}")

    device, chance = nvitop.Device(options.gpu), random.Random(options.seed)
    truths_by_kind, theirs, longest_s = defaultdict(list), [], 0
    with top(device.uuid()) as ours:
        for kind in cycle(KINDS):
            began = time.monotonic()
            truths, readings = play(draw(chance, kind), device)
            truths_by_kind[kind] += truths
            theirs += readings
            longest_s = max(longest_s, time.monotonic() - began)
            if time.monotonic() + 1.1 * longest_s > deadline:
                break
    print(f"{device.name()}, driver {device.driver_version()}, nvitop {nvitop.__version__}", end=", ")
    print(f"seed {options.seed}\n")
    print(*table(truths_by_kind, ours, theirs), sep="\n")


if __name__ == "__main__":
    main()
