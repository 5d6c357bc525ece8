"""Jobs that know why they are slow: slow_jobs.py stalls|requests|energy LOG. The log is JSON."""

import gc
import json
import random
import sys
import time
from pathlib import Path

how, log = sys.argv[1], {}
if how == "energy":
    import pynvml

    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByIndex(0)
    before = pynvml.nvmlDeviceGetTotalEnergyConsumption(handle)

import torch  # noqa: E402

layer = torch.nn.TransformerEncoderLayer(512, 8, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 6).cuda()
batch = torch.randn(8 if how == "requests" else 64, 128, 512, device="cuda")


def step():
    with torch.cuda.nvtx.range("forward"):
        loss = model(batch).square().mean()
    with torch.cuda.nvtx.range("backward"):
        loss.backward()
    torch.cuda.synchronize()


if how == "stalls":
    step()
    garbage, log["start_ns"] = [[n] for n in range(2_000_000)], time.time_ns()
    gc.disable()
    for n in range(50):
        with torch.cuda.nvtx.range("load"):
            time.sleep(0.06 * (n % 5 == 2))
        with torch.cuda.nvtx.range("collect"):
            gc.collect() if n == 25 else None
        step()
elif how == "requests":
    log["requests"] = []
    with torch.no_grad():
        model.eval()(batch)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            model(batch)
    for _ in range(500):
        time.sleep(random.expovariate(200))
        graph.replay()
        launched_ns = time.time_ns()  # the call can take 0.2 ms, in which nothing is waiting yet
        torch.cuda.synchronize()
        log["requests"].append((launched_ns, time.time_ns()))
else:
    deadline = time.monotonic() + 15
    while time.monotonic() < deadline:
        step()
    log["joules"] = (pynvml.nvmlDeviceGetTotalEnergyConsumption(handle) - before) / 1000
Path(sys.argv[2]).write_text(json.dumps(log), encoding="utf-8")
