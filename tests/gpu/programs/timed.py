"""Times PyTorch work with `bench()`, and prints each timing as a line of JSON: timed.py WAY..."""

import statistics
import sys
import time
from pathlib import Path

import msgspec
import torch

import gpuwitness

data = torch.zeros(64 << 20, device="cuda")
side = torch.cuda.Stream()


def add():
    data.add_(1)


def on_the_current_stream():
    with torch.cuda.stream(side):
        return gpuwitness.bench(add)


def on_a_stream_of_its_own():
    def elsewhere():
        with torch.cuda.stream(side):
            add()

    return gpuwitness.bench(elsewhere, flush_l2=False)


def as_a_graph():
    add()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        add()
    return gpuwitness.bench(graph.replay)


def with_cupy():
    import cupy
    from cupyx.profiler import benchmark

    array = cupy.zeros(len(data), cupy.float32)

    def add():
        cupy.add(array, 1, out=array)

    with cupy.cuda.Stream(non_blocking=True):
        own_ns = 1e9 * statistics.median(benchmark(add, n_repeat=100).gpu_times[0])
        print(f"CuPy's own benchmark gives {own_ns / 1000:.1f} µs", file=sys.stderr)
        Path("cupy.txt").write_text(str(own_ns), encoding="utf-8")
        return gpuwitness.bench(add)


def with_jax():
    import jax

    array, increment = jax.numpy.zeros(len(data)), jax.jit(lambda x: x + 1)
    return gpuwitness.bench(lambda: increment(array))


def plain():
    return gpuwitness.bench(add, seconds=1)


for way in sys.argv[1:]:
    start_s = time.monotonic()
    result = globals()[way]()
    print(result, f"\n  in {time.monotonic() - start_s:.2f} s", file=sys.stderr)
    print(msgspec.json.encode(msgspec.structs.replace(result, samples=[])).decode(), flush=True)
