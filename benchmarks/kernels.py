"""What `run --kernels` adds to a launch, and to each kernel of a CUDA graph. Needs a GPU.

The ways take turns, since a launch varies by more from one process to the next than what is measured.
One way is our library built without launch times. The peer is CUPTI alone, with its records thrown away.
Building that needs the CUDA toolkit.
"""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from ctypes import byref, c_uint64, c_void_p
from functools import partial
from pathlib import Path

from benchmarks._pairs import PAIRS, mean_and_margin
from benchmarks._processes import RUN
from gpuwitness.doctor.selftest.cuda import Spinner
from gpuwitness.sources.kernels import build

WARM_UP, LAUNCHES, ROUNDS = 2000, 10_000, 5
NODES, REPLAYS, NODE_NS = 200, 100, 2000
KERNELS = 1 + WARM_UP + LAUNCHES * ROUNDS + NODES * (1 + REPLAYS)
PLAIN, OURS, UNTIMED = "run", "run --kernels", "without launch times"


class GraphSpinner(Spinner):
    def capture(self):
        self._stream, graph, self._graph = c_void_p(), c_void_p(), c_void_p()
        self._wanted.value = NODE_NS
        self._call("cuStreamCreate", byref(self._stream), 0)
        self._call("cuStreamBeginCapture_v2", self._stream, 0)
        for _ in range(NODES):
            self._call(
                "cuLaunchKernel", self._kernel, 1, 1, 1, 1, 1, 1, 0, self._stream, self._arguments, None
            )
        self._call("cuStreamEndCapture", self._stream, byref(graph))
        self._call("cuGraphInstantiateWithFlags", byref(self._graph), graph, c_uint64(0))

    def replay(self, times):
        for _ in range(times):
            self._call("cuGraphLaunch", self._graph, self._stream)
        self._call("cuCtxSynchronize")


def job():
    spinner = GraphSpinner()
    spinner.spin(0, WARM_UP)
    start_ns = time.monotonic_ns()
    for _ in range(ROUNDS):
        spinner.spin(0, LAUNCHES)
    print((time.monotonic_ns() - start_ns) / LAUNCHES / ROUNDS / 1000)
    spinner.capture()
    spinner.replay(1)
    start_ns = time.monotonic_ns()
    spinner.replay(REPLAYS)
    print((time.monotonic_ns() - start_ns) / NODES / REPLAYS / 1000)


def measure(report, *options, library=None):
    """The microseconds of a launch, and of a graph's kernel."""
    under = ["env", f"CUDA_INJECTION64_PATH={library}"] if library else []
    line = [*RUN, "--json", report, *options]
    line += ["--", *under, sys.executable, "-m", "benchmarks.kernels", "job"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    rows = [row for gpu in json.loads(report.read_text())["gpus"] for row in gpu["processes"]]
    if options and sum(row["kernel_count"] or 0 for row in rows) != KERNELS:
        sys.exit(f"not every kernel was recorded:\n{done.stderr}")
    return tuple(map(float, done.stdout.split()))


def build_untimed(folder):
    native = build.LIBRARY.with_name("native")
    (folder / "calls.c").write_text(
        '#include "parts.h"\nvoid trace_launch_calls(const struct cupti *c, bool on) {}\n'
    )
    sources = [folder / "calls.c", *(path for path in native.glob("*.c") if path.name != "calls.c")]
    library = folder / "untimed.so"
    subprocess.run(["cc", *build.FLAGS.split(), f"-I{native}", *sources, "-o", library, "-ldl"], check=True)
    return library


def build_peer(folder):
    toolkit, library = Path(shutil.which("nvcc")).resolve().parent.parent, folder / "bare.so"
    headers, libraries = (next(toolkit.rglob(name)).parent for name in ("cupti.h", "libcupti.so"))
    flags = [f"-I{headers}", f"-I{toolkit}/include", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lcupti"]
    source = Path(__file__).with_name("bare_cupti.c")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library, *flags], check=True)
    return library


def added(times, baseline):
    differences = [each - before for each, before in zip(times, baseline, strict=True)]
    mean, margin = mean_and_margin(differences)
    return f"{mean:+.2f} ({mean / statistics.mean(baseline):+.0%}) with a 95% margin of {margin:.2f}"


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run = partial(measure, folder / "report.json")
        ways = {PLAIN: run, OURS: partial(run, "--kernels")}
        ways[UNTIMED] = partial(run, "--kernels", library=build_untimed(folder))
        if shutil.which("nvcc"):
            ways["CUPTI alone"] = partial(run, library=build_peer(folder))
        runs = [{name: way() for name, way in ways.items()} for _ in range(PAIRS)]
    for figure, title in enumerate(("a launch", "a kernel of a CUDA graph")):
        times = {name: [each[name][figure] for each in runs] for name in ways}
        print(f"µs for {title}")
        for name, each in times.items():
            spread = f"{statistics.mean(each):.2f} ({min(each):.2f} to {max(each):.2f})"
            print(f"  {name:21} {spread}, {added(each, times[PLAIN])}")
        print(f"  launch times cost {added(times[OURS], times[UNTIMED])}")


if __name__ == "__main__":
    job() if sys.argv[1:] == ["job"] else main()
