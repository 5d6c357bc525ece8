"""A load that measures its own GPU time. Run the module with a `Plan` as JSON."""

import os
import random
import sys
import time
from pathlib import Path

import msgspec

from gpuwitness.doctor.selftest.cuda import Spinner
from gpuwitness.errors import GpuwitnessError
from gpuwitness.units import MS, SECOND


class Plan(msgspec.Struct, frozen=True, omit_defaults=True):
    """The kernels that a test load launches in one run, and how it synchronises with other loads."""

    busy_ns: int
    """The length of a kernel."""
    period_ns: int = 0
    """From one burst's start to the next. With 0 they follow at once."""
    duration_ns: int = 0
    """With 0 there is a single burst."""
    kernels: int = 1
    """In each burst."""
    seed: int | None = None
    """Draws the lengths of kernels and pauses at random around their means."""
    wait_for: str | None = None
    """A FIFO. Once it has its context, the load says "ready" and then runs once for each byte in it."""
    triggers: tuple[str, ...] = ()
    """The `wait_for` FIFOs of other loads. Each gets a byte `trigger_after_ns` after this run starts."""
    trigger_after_ns: int = 0
    truth: str | None = None
    """A file for the `Truth`, written after each run."""
    one_by_one: bool = False
    """Waits for each kernel of a burst before it launches the next."""
    itemise: bool = False
    """Lists every burst in the `Truth`."""


class Truth(msgspec.Struct, frozen=True):
    """The ground truth of a test load: the GPU time that its kernels measured themselves."""

    pid: int
    busy_ns: int
    switched_out: int
    start_ns: int
    end_ns: int
    """Of the last run, on the monotonic clock."""
    bursts: tuple[tuple[int, int, int], ...] = ()
    """(launched, finished, the work asked for), if the plan says `itemise`."""


def command(plan: Plan) -> list[str]:
    return [sys.executable, "-m", __name__, msgspec.json.encode(plan).decode()]


def environment_for(uuid: str) -> dict[bytes, bytes]:
    """Only NVIDIA's desktop driver gives UUIDs that CUDA knows. The others have a single GPU."""
    return os.environb | ({b"CUDA_VISIBLE_DEVICES": uuid.encode()} if uuid.startswith("GPU-") else {})


def main(plan: Plan) -> None:
    spinner = Spinner()
    if plan.wait_for is None:
        _run(spinner, plan)
        return
    fifo = os.open(plan.wait_for, os.O_RDWR)  # as a writer too, so that reading never gives EOF
    print("ready", flush=True)
    while os.read(fifo, 1):
        _run(spinner, plan)


def _run(spinner: Spinner, plan: Plan) -> None:
    rng, triggers = random.Random(plan.seed), list(plan.triggers)
    bursts = []
    start_ns = next_ns = time.monotonic_ns()
    while True:
        while triggers and time.monotonic_ns() - start_ns >= plan.trigger_after_ns:
            Path(triggers.pop()).write_bytes(b"!")
        burst = _burst(spinner, plan, rng)
        if plan.itemise:
            bursts.append(burst)
        if plan.seed is None:
            next_ns += plan.period_ns
        else:
            pause_ns = max(0, plan.period_ns - plan.busy_ns * plan.kernels)
            next_ns = time.monotonic_ns() + round(pause_ns * rng.expovariate(1))
        if max(next_ns, time.monotonic_ns()) - start_ns >= plan.duration_ns:
            break
        time.sleep(max(0, next_ns - time.monotonic_ns() - MS // 5) / SECOND)
        while time.monotonic_ns() < next_ns:  # sleeping is too coarse for the rest
            pass
    if plan.truth:
        end_ns, draft = time.monotonic_ns(), Path(f"{plan.truth}.part")
        truth = Truth(os.getpid(), *spinner.truth(), start_ns, end_ns, tuple(bursts))
        draft.write_bytes(msgspec.json.encode(truth))
        draft.replace(plan.truth)


def _burst(spinner: Spinner, plan: Plan, rng: random.Random) -> tuple[int, int, int]:
    busy_ns = plan.busy_ns if plan.seed is None else round(plan.busy_ns * rng.expovariate(1))
    start_ns = time.monotonic_ns()
    for kernels in [1] * plan.kernels if plan.one_by_one else [plan.kernels]:
        spinner.spin(busy_ns, kernels)
    return start_ns, time.monotonic_ns(), busy_ns * plan.kernels


if __name__ == "__main__":
    try:
        main(msgspec.json.decode(sys.argv[1], type=Plan))
    except GpuwitnessError as error:
        sys.exit(f"gpuwitness load: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
