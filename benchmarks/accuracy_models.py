"""The estimate of each process's load on real PyTorch models, with `run --kernels` as the truth.

    python -m benchmarks.accuracy_models             fresh mixes on a GPU, beside nvitop
    python -m benchmarks.accuracy_models CAPTURE...  captures of `run --kernels` on the host, without a GPU

The estimate is made from the trace and the load samples alone. The truth is the time in a process's own stays
in which it had work in flight. Each figure is for one process in one second in which it worked.
"""

import random
import shlex
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.accuracy import read_nvitop
from fakes import paths
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.evidence.activity import Activities, Operation
from gpuwitness.intervals import Intervals
from gpuwitness.storage.capture.reader import CaptureReader
from gpuwitness.units import SECOND, US

MODELS = "resnet50", "vit_b_16", "convnext_tiny", "mobilenet_v3_large", "swin_t"
MIXES, SECONDS = 3, 10


def analyse(capture):
    """Its steps, for each pid when it was truly at work, and how many launches there were."""
    analysis, steps, work, stays = Analysis(step_ns=SECOND), [], defaultdict(list), defaultdict(list)
    analysis.listeners.append(steps.append)
    with CaptureReader(Path(capture)) as reader:
        for frame in reader.frames():
            analysis.feed(frame)
            for batch in (each for each in frame.records if isinstance(each, Activities)):
                start, duration = (
                    np.frombuffer(each, np.int64) for each in (batch.starts_ns, batch.durations_ns)
                )
                is_work = np.frombuffer(batch.operations, np.uint8) != Operation.GRAPH_SPAN
                work[batch.pid].append(np.array([start, start + duration])[:, is_work])
    analysis.finish()
    for step in steps:
        for owner, times in step.stays.items():
            stays[owner.driver_pid].append(np.clip(times, step.start_ns, step.end_ns))
    launches = sum(batch.shape[1] for batches in work.values() for batch in batches)
    return steps, {pid: both(work[pid], stays[pid]) for pid in work}, launches


def both(*sets):
    holes = np.hstack([Intervals.union(*np.hstack(each)).complement(0, 1 << 61) for each in sets])
    return Intervals.union(*Intervals.union(*holes).complement(0, 1 << 61))


def true_percent(work, start_ns, end_ns):
    return 100 * work.overlap(np.array([start_ns]), np.array([end_ns]))[0][0] / (end_ns - start_ns)


def our_errors(steps, truths):
    """Of the estimate, and of the lower and the upper bound."""
    for step in steps:
        shares, percent = step.shares, 100 / (step.end_ns - step.start_ns)
        for pid, work in truths.items():
            if truth := true_percent(work, step.start_ns, step.end_ns):
                own = [owner.driver_pid == pid for owner in shares.owners]
                yield [
                    percent * each[:, own].sum() - truth for each in (shares.busy, shares.low, shares.high)
                ]


def their_errors(readings, truths):
    for start_ns, end_ns, loads in readings:
        trues = ((pid, true_percent(work, start_ns, end_ns)) for pid, work in truths.items())
        yield from (loads.get(pid, 0) - truth for pid, truth in trues if truth)


def play(capture, chance):
    """Records a fresh mix, and gives nvitop's readings meanwhile."""
    import nvitop

    program, device, readings = paths.ROOT / "tests/gpu/programs/model.py", nvitop.Device(0), []
    choices = MODELS, ("train", "infer"), (1, 8, 32), (0, 0.01, 0.05)
    mix = [[str(chance.choice(each)) for each in choices] for _ in range(chance.randint(2, 3))]
    print(*map(" ".join, mix), sep=" | ", flush=True)
    job = " & ".join(
        [*(shlex.join([sys.executable, str(program), *each, str(SECONDS)]) for each in mix), "wait"]
    )
    command = [sys.executable, "-m", "gpuwitness", "run", "--kernels", "-o", capture, "--", "sh", "-c", job]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            time.sleep(1)
            readings.append(read_nvitop(device))
    return readings


def fresh_mixes():
    with tempfile.TemporaryDirectory() as folder:
        for n in range(MIXES):
            capture = Path(folder, f"{n}.gpuw")
            yield capture, play(capture, random.Random())


def report(mixes):
    """Each mix is a capture with nvitop's readings."""
    ours, theirs = [], []
    for capture, readings in mixes:
        steps, truths, launches = analyse(capture)
        errors = list(our_errors(steps, truths))
        excess_ns = sum(error for error, _, _ in errors) / 100 * SECOND
        print(
            f"{launches:,} launches, and the estimate is over by {excess_ns / launches / US:.2f} µs for each"
        )
        ours += errors
        theirs += their_errors(readings, truths)
    error, low, high = np.array(ours).T
    missed = np.maximum(low, -high).clip(0)
    print(f"gpuwitness: mean error {abs(error).mean():.2f} points, worst {abs(error).max():.1f}")
    print(f"The bounds held in {(missed == 0).sum()} of {len(missed)} readings.")
    if theirs:
        print(f"nvitop: mean error {np.abs(theirs).mean():.2f} points, worst {np.abs(theirs).max():.1f}")


if __name__ == "__main__":
    report([(capture, []) for capture in sys.argv[1:]] or fresh_mixes())
