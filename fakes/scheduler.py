"""A seeded simulator of the GPU's scheduler. Everything that it makes is synthetic.

Contexts take turns. One that has run out of work yields as soon as another waits, and so does one whose time
slice is used up. With nobody waiting it stays, at work or not.
"""

import random
from dataclasses import dataclass
from itertools import count, pairwise

import numpy as np

from gpuwitness.analysis.measure.load.slots import Slots
from gpuwitness.analysis.measure.stays import Stays
from gpuwitness.evidence.engine import Tag
from gpuwitness.evidence.machine import Calibration
from gpuwitness.units import MS, SECOND, US

H200 = Calibration(slice_ns=2168 * US, entry_ns=62 * US, exit_ns=13 * US)
SAMPLE_NS = 200 * MS
_LAUNCH_NS = 10 * US
"""From the end of one kernel to the start of the next, for a program that waits in between."""


# A load is a generator. It yields (when its next kernel is ready, its length), and is sent when that ended.
def loop(chance, busy_ns, period_ns, phase_ns=0, kernels=1):
    done_ns = 0
    for turn in count():
        due_ns = phase_ns + turn * period_ns + chance.uniform(0, 4 * US)
        for _ in range(kernels):
            done_ns = yield max(due_ns, done_ns + _LAUNCH_NS), busy_ns / kernels


def bursts(chance, busy_ns, pause_ns):
    done_ns = 0
    while True:
        done_ns = yield (
            done_ns + _LAUNCH_NS + pause_ns * chance.expovariate(1),
            busy_ns * chance.expovariate(1),
        )


def mix(kind, seed):
    """Two to four loads of unlike sizes, which leave the GPU partly idle unless the kind is "full"."""
    chance = random.Random(f"{kind} {seed}")
    weights = [chance.uniform(0.15, 1) for _ in range(chance.choice([2, 2, 3, 3, 4]))]
    total = chance.uniform(1.3, 2) if kind == "full" else chance.uniform(0.2, 0.75)
    beat_ns, loads = chance.uniform(5, 25) * MS, []
    for index, weight in enumerate(weights):
        duty, busy_ns = min(total * weight / sum(weights), 0.98), 0.2 * MS * 75 ** chance.random()
        if kind == "locked":
            period_ns = beat_ns * chance.choice([1, 1, 2, 4])
            loads.append(loop(chance, duty * period_ns, period_ns, chance.uniform(0, period_ns)))
        elif kind == "trains" and index == 0:
            kernels = chance.randint(10, 60)
            busy_ns = kernels * chance.uniform(50, 300) * US
            loads.append(loop(chance, busy_ns, busy_ns / duty, 0, kernels))
        elif kind == "loops" or (kind != "random" and chance.random() < 0.5):
            loads.append(loop(chance, busy_ns, busy_ns / duty, chance.uniform(0, busy_ns / duty)))
        else:
            loads.append(bursts(chance, busy_ns, busy_ns / duty - busy_ns))
    return loads


@dataclass
class Run:
    stays: Stays
    slots: Slots
    work_ns: np.ndarray
    """The truth, with a row for each slot and a column for each load."""


def simulate(loads, duration_ns=4 * SECOND, gpu=H200, hand_over_ns=80 * US, tagged=False):
    """With `tagged` the trace says how each stay ended, as a Jetson's does."""
    ready, left = map(list, zip(*map(next, loads), strict=True))
    stays, work, switching = [], [[] for _ in loads], []
    now, holder = min(ready), ready.index(min(ready))
    while now < duration_ns:
        start = now + hand_over_ns
        switching.append((now, now := start + gpu.entry_ns))
        others = [(holder + step) % len(loads) for step in range(1, len(loads))]
        wanted = min([duration_ns, *(ready[other] for other in others)])
        deadline = max(wanted, start + gpu.slice_ns - gpu.exit_ns + len(stays) % 3 * US)
        cut_off = False
        while not cut_off and ready[holder] <= max(now, wanted):
            now = max(now, ready[holder])
            cut_off = now + left[holder] > deadline
            ran = max(0, deadline - now) if cut_off else left[holder]
            work[holder].append((now, now := now + ran))
            left[holder] -= ran
            if not cut_off:
                ready[holder], left[holder] = loads[holder].send(now)
        if cut_off:
            switching.append((now, now := now + gpu.exit_ns))
        now = max(now, wanted)
        ending = (Tag.END_PREEMPTED if cut_off else Tag.END_IDLE) if tagged else Tag.END
        stays.append((start, now, holder + 1, ending))
        holder = next((other for other in others if ready[other] <= now), holder)

    edges = np.arange(0, duration_ns + 1, SAMPLE_NS)
    work_ns = np.array([_by_slot(spans, edges) for spans in work]).T
    percent = np.minimum((work_ns.sum(1) + _by_slot(switching, edges)) * 100 // SAMPLE_NS, 99)
    slots = Slots.of_samples(edges, percent, np.full(len(percent), float(SAMPLE_NS)))
    return Run(Stays(*np.array(stays).T.astype(np.int64, order="C")), slots, work_ns)


def _by_slot(spans, edges):
    start, end = np.array(spans or [(0, 0)]).T
    return np.array([(np.clip(end, *slot) - np.clip(start, *slot)).sum() for slot in pairwise(edges)])
