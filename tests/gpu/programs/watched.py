"""Watches PyTorch work whose context exists already, and prints verdicts and costs as JSON.

Its captures go to the current folder. With the argument CUE, it writes to that FIFO in its 20th region.
With `costs STEPS...`, it times several blocks of each length. A step takes about 10 ms.
"""

import json
import random
import sys
import time
from pathlib import Path

import torch

import gpuwitness

x = torch.rand(4096, 4096, device="cuda")


def step():
    for _ in range(4):
        x @ x
    torch.cuda.synchronize()


def judge(steps, cue=None):
    step()
    began = time.perf_counter()
    with gpuwitness.watch(output=f"watch-{steps}.gpuw") as watch:
        entered = time.perf_counter()
        for number in range(steps):
            with watch.region("step"):
                if cue and number == 20:
                    Path(cue).write_bytes(b"!")
                step()
        left = time.perf_counter()
    print(watch.report, file=sys.stderr)
    costs = {"enter_s": round(entered - began, 3), "leave_s": round(time.perf_counter() - left, 3)}
    regions = "".join(region.verdict[0] for region in watch.regions)
    return {
        "verdict": watch.verdict,
        "codes": [r.code for r in watch.report.reasons],
        "regions": regions,
        "busy_share": (watch.report.gpus[0].job.busy_ns or 0) / (left - entered) / 1e9,
        **costs,
    }


def costs(steps, count=7):
    """What entering and leaving add, at any moment of the driver's period, and the verdicts."""
    found = []
    for _ in range(count):
        time.sleep(random.uniform(0, 0.2))
        found.append(judge(steps))
    seconds = sorted(round(each["enter_s"] + each["leave_s"], 2) for each in found)
    return {"seconds": seconds, "verdicts": sorted({each["verdict"] for each in found})}


def region_us(count=20_000):
    with gpuwitness.watch() as watch:
        began = time.perf_counter()
        for _ in range(count):
            with watch.region("empty"):
                pass
        return round(1e6 * (time.perf_counter() - began) / count, 2)


if sys.argv[1:2] == ["costs"]:
    judge(5)
    print(json.dumps({steps: costs(int(steps)) for steps in sys.argv[2:]}))
elif sys.argv[1:]:
    print(json.dumps(judge(120, sys.argv[1])))
else:
    print(json.dumps({"first": judge(5), "long": judge(60), "idle": judge(0), "region_us": region_us()}))
