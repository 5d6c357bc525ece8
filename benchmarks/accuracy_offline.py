"""The tables of busy time's accuracy that need no GPU: real recordings, and a simulator (synthetic)."""

from fakes.scheduler import mix, simulate
from gpuwitness.units import SECOND
from tests.analysis.measure import test_busy_time as busy_time

FIRST_SEED = 1000
"""Beyond those of the tests."""
RECORDINGS = {
    "a lone process": busy_time.LONE,
    "a full GPU": busy_time.SHARED_AND_FULL,
    "a partly idle GPU": busy_time.PARTLY_IDLE,
}
LOADS = {
    "full": "a full GPU",
    "random": "random bursts",
    "loops": "steady loops",
    "trains": "trains of small kernels",
    "locked": "loops locked in phase",
}


def show(title, scores):
    figures = f"{scores.error.mean():.2f} | {scores.error.max():.1f} | {scores.width.mean():.1f}"
    print(f"| {title} | {figures} | {'yes' if scores.bounds_hold() else 'NO'} |", flush=True)


def heading(title):
    print(f"\n| {title} | mean error | worst | width of the bounds | bounds held |\n|---|--:|--:|--:|---|")


def runs(kinds, seeds, **gpu):
    return [simulate(mix(kind, FIRST_SEED + seed), **gpu) for kind in kinds for seed in range(seeds)]


if __name__ == "__main__":
    heading("recordings of")
    for title, names in RECORDINGS.items():
        show(f"{title} ({len(names)})", busy_time.recorded(names, SECOND))
    heading("simulated loads")
    for kind, title in LOADS.items():
        show(title, busy_time.by_second(runs([kind], 40)))
    heading("simulated GPU")
    for title, gpu in busy_time.OTHER_GPUS.items():
        played = runs(["full", "random", "loops", "trains"], 10, **gpu)
        show(title, busy_time.by_second(played))
        show("… after `selftest`", busy_time.by_second(played, gpu["gpu"]))
