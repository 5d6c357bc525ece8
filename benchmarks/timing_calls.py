"""`bench()` beside Triton's `do_bench` and a plain median, alone and beside neighbours. It needs PyTorch.

python -m benchmarks.timing_calls [table | slowdown | autotune | cost]...
"""

import statistics
import subprocess
import sys
import time
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

import torch
import triton
import triton.language as tl
from triton.testing import do_bench

import gpuwitness
from gpuwitness.doctor.selftest.load import Plan, command
from gpuwitness.units import MS, SECOND

TRAIN = Path(__file__).resolve().parent.parent / "tests" / "gpu" / "programs" / "convnet.py"
NEIGHBOURS = {
    "none": None,
    "a full load": command(Plan(busy_ns=5 * MS, kernels=20, duration_ns=600 * SECOND)),
    "a training loop": [sys.executable, str(TRAIN), "600"],
}


@contextmanager
def running(line):
    """From when it has been at work for long enough to have allocated all that it needs."""
    with subprocess.Popen(line) as process, gpuwitness.Monitor(0.4) as monitor:
        try:
            loaded = (each for each in monitor.snapshots() if (each.gpus[0].load_percent or 0) > 20)
            for _ in range(5):
                next(loaded)
            monitor.close()
            yield
        finally:
            process.kill()


def kernels():
    rows, matrix = torch.randn(4096, 1024, device="cuda"), torch.randn(4096, 4096, device="cuda").bfloat16()
    data = torch.zeros(14 << 28, device="cuda")
    return {
        "softmax of 16 MiB": partial(torch.softmax, rows, 1),
        "288 MiB in place": partial(data[: 72 << 20].add_, 1),
        "2 GiB in place": partial(data[: 2 << 28].add_, 1),
        "14 GiB in place": partial(data.add_, 1),
        "4096² matrix product": partial(torch.mm, matrix, matrix),
    }


def table(neighbour, alone):
    for name, function in kernels().items():
        result = gpuwitness.bench(function)
        theirs_ns = do_bench(function) * 1e6
        base_ns = alone.setdefault(name, result.median_ns)
        figures = (theirs_ns, result.plain_median_ns, result.median_ns)
        cells = ("unknown" if ns is None else f"{ns / 1000:,.1f} ({ns / base_ns - 1:+.1%})" for ns in figures)
        how = "corrected" if result.corrected else f"{result.clean_count} of {result.count}"
        print("|", " | ".join([name, neighbour, *cells, how, str(result.sm_clock_mhz)]), "|", flush=True)
        if result.median_ns is None or result.corrected:
            print(result)


def slowdown(neighbour, _):
    """A kernel over 2% more data, and the same kernel twice."""
    data = torch.zeros(102 << 20, device="cuda")
    base, slower = partial(data[: 100 << 20].add_, 1), partial(data.add_, 1)
    for name, candidate in {"2% slower": slower, "the same": base}.items() if "training" in neighbour else ():
        found = [gpuwitness.compare(base, candidate) for _ in range(20)]
        ratios = [each.ratio for each in found if each.ratio]
        verdicts = {
            verdict: [each.verdict for each in found].count(verdict)
            for verdict in ("slower", "same", "faster", "unknown")
        }
        print(f"{name}: {verdicts}, ratios of {min(ratios, default=0):.4f} to {max(ratios, default=0):.4f}")


@triton.jit
def _scale(address, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(address + offsets, 2 * tl.load(address + offsets, offsets < size), offsets < size)


def autotune(neighbour, alone):
    """The time of the chosen configuration alone, over that of the best."""
    data, shapes = (
        torch.zeros(64 << 20, device="cuda"),
        [(b, w) for b in (128, 256, 1024, 16384) for w in (1, 4)],
    )
    size = data.numel()
    for block, warps in shapes if neighbour == "none" else ():
        launch = partial(_scale[(size // block,)], data, size, BLOCK=block, num_warps=warps)
        alone[block, warps] = gpuwitness.bench(launch).median_ns
    best_ns = min(alone[shape] for shape in shapes)
    for name, timer in {"Triton's do_bench": None, "gpuwitness.do_bench": gpuwitness.do_bench}.items():
        configs = [triton.Config({"BLOCK": block}, num_warps=warps) for block, warps in shapes]
        tuned = triton.autotune(configs, key=["size"], do_bench=timer)(_scale)
        tuned[lambda meta: (size // meta["BLOCK"],)](data, size)
        chosen = tuned.best_config.kwargs["BLOCK"], tuned.best_config.num_warps
        print(f"beside {neighbour}, {name} chose {chosen}: {alone[chosen] / best_ns - 1:+.1%}")
    if neighbour == "none":
        print({shape: f"{alone[shape] / best_ns - 1:+.1%}" for shape in shapes})


def cost(neighbour, _):
    """The time in `bench()` outside the span from the first call of the function to its last."""
    data, added_s = torch.zeros(64 << 20, device="cuda"), []
    for _ in range(5):
        called_s, start_s = [], time.monotonic()
        gpuwitness.bench(lambda called_s=called_s: (called_s.append(time.monotonic()), data.add_(1)))
        added_s.append(time.monotonic() - start_s - (called_s[-1] - called_s[0]))
    added = f"{statistics.median(added_s):.3f} s, at most {max(added_s):.3f} s"
    print(f"beside {neighbour}, it adds {added}, to {called_s[-1] - called_s[0]:.2f} s")


def main():
    parts = {part.__name__: part for part in (table, autotune, cost, slowdown)}
    alone = {}
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__, "Triton", triton.__version__)
    print("| kernel | neighbour | do_bench, µs | plain median | bench() | clean calls | SM clock, MHz |")
    for neighbour, line in NEIGHBOURS.items():
        with running(line) if line else nullcontext():
            for name in sys.argv[1:] or parts:
                parts[name](neighbour, alone)
        torch.cuda.synchronize()


if __name__ == "__main__":
    main()
