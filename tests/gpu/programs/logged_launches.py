"""Queues each kind of work behind a long kernel, in NVTX ranges, and logs when: logged_launches.py LOG."""

import ctypes
import json
import sys
import time
from pathlib import Path

import torch

torch.cuda.nvtx.range_push("before CUDA")
x, host = torch.ones(1 << 16).cuda(), torch.ones(1 << 16).pin_memory()
x.sin_(), x.cos_(), torch.cuda._sleep(1)  # loading a kernel can wait for the GPU
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    x.cos_(), x.cos_()
graph.replay()
torch.cuda.synchronize()
memset = ctypes.CDLL("libcuda.so.1").cuMemsetD8Async
calls = {
    "kernel": x.sin_,
    "copy": lambda: x.copy_(host, non_blocking=True),
    "memset": lambda: memset(ctypes.c_uint64(x.data_ptr()), 0, ctypes.c_size_t(x.nbytes), None),
    "graph": graph.replay,
}
log = {}
torch.cuda._sleep(1_000_000_000)  # cycles: about half a second
for name, call in calls.items():
    time.sleep(0.005)
    with torch.cuda.nvtx.range(name):
        before_ns = time.monotonic_ns()
        call()
        log[name] = before_ns, time.monotonic_ns()
torch.cuda.synchronize()
torch.cuda.nvtx.range_pop()
Path(sys.argv[1]).write_text(json.dumps(log))
