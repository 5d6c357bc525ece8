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


def keep_reference(name, duration_ns):
    """The same work, timed without gpuwitness."""
    print(f"The reference for {name} is {duration_ns / 1000:.1f} µs", file=sys.stderr)
    Path(f"{name}.txt").write_text(str(duration_ns), encoding="utf-8")


def by_hand_ns(function):
    times_ns = []
    for _ in range(1000):
        start_ns = time.monotonic_ns()
        function()
        torch.cuda.synchronize()
        times_ns.append(time.monotonic_ns() - start_ns)
    return statistics.median(times_ns)


def on_the_current_stream():
    with torch.cuda.stream(side):
        return gpuwitness.bench(add)


def on_a_stream_of_its_own():
    def elsewhere():
        with torch.cuda.stream(side):
            add()

    keep_reference("host", by_hand_ns(elsewhere))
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

    # CuPy starts its event on an idle GPU, so its time includes one launch. A hundred calls share that.
    with cupy.cuda.Stream(non_blocking=True):
        hundred_s = benchmark(lambda: [add() for _ in range(100)], n_repeat=5, n_warmup=1).gpu_times[0]
        keep_reference("cupy", 1e9 * statistics.median(hundred_s) / 100)
        return gpuwitness.bench(add)


def with_jax():
    import jax

    array, increment = jax.numpy.zeros(len(data)), jax.jit(lambda x: x + 1)
    keep_reference("jax", by_hand_ns(lambda: increment(array).block_until_ready()))
    return gpuwitness.bench(lambda: increment(array))


def plain():
    return gpuwitness.bench(add, seconds=1)


for way in sys.argv[1:]:
    start_s = time.monotonic()
    result = globals()[way]()
    print(result, f"\n  in {time.monotonic() - start_s:.2f} s", file=sys.stderr)
    print(msgspec.json.encode(msgspec.structs.replace(result, samples=[])).decode(), flush=True)
