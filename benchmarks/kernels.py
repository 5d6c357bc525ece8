"""What `run --kernels` adds to a launch: a loop of empty kernels, with it and without. Needs a GPU.

The ways take turns, since a launch varies by more from one process to the next than what is measured.
The peer is CUPTI alone, with its records thrown away. Building that needs the CUDA toolkit.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LAUNCHES, ROUNDS, RUNS, T_975 = 10_000, 5, 12, 2.201
"""Student's t for 11 degrees of freedom."""


def job():
    from gpuwitness.doctor.selftest.cuda import Spinner

    spinner = Spinner()
    spinner.spin(0, 2000)
    start_ns = time.monotonic_ns()
    for _ in range(ROUNDS):
        spinner.spin(0, LAUNCHES)
    print((time.monotonic_ns() - start_ns) / LAUNCHES / ROUNDS / 1000)


def measure(*options, **environment):
    line = ["gpuwitness", "run", "--no-fail", *options, "--", sys.executable, __file__, "job"]
    done = subprocess.run(line, capture_output=True, text=True, check=True, env=os.environ | environment)
    if options and f"{LAUNCHES * ROUNDS + 2001:,} kernels" not in done.stderr:
        sys.exit(f"not every kernel was recorded:\n{done.stderr}")
    return float(done.stdout)


def build_peer(folder):
    toolkit, library = Path(shutil.which("nvcc")).resolve().parent.parent, Path(folder, "bare.so")
    headers, libraries = (next(toolkit.rglob(name)).parent for name in ("cupti.h", "libcupti.so"))
    flags = [f"-I{headers}", f"-I{toolkit}/include", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lcupti"]
    source = Path(__file__).with_name("bare_cupti.c")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library, *flags], check=True)
    return str(library)


def main():
    with tempfile.TemporaryDirectory() as folder:
        ways = {"run": measure, "run --kernels": lambda: measure("--kernels")}
        if shutil.which("nvcc"):
            peer = build_peer(folder)
            ways["CUPTI alone"] = lambda: measure(CUDA_INJECTION64_PATH=peer)
        columns = list(zip(*([way() for way in ways.values()] for _ in range(RUNS)), strict=True))
    for name, times in zip(ways, columns, strict=True):
        added = [each - plain for each, plain in zip(times, columns[0], strict=True)]
        margin = T_975 * statistics.stdev(added) / RUNS**0.5
        print(
            f"{name:14} {statistics.mean(times):.2f} µs a launch ({min(times):.2f} to {max(times):.2f}), "
            f"{statistics.mean(added):+.2f} with a 95% margin of {margin:.2f}"
        )


if __name__ == "__main__":
    job() if sys.argv[1:] == ["job"] else main()
