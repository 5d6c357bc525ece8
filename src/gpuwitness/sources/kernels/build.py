"""Builds the library: `python -m gpuwitness.sources.kernels.build`. The build hook runs this file alone."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

LIBRARY = Path(__file__).with_name("libgpuwitness_kernels.so")
FLAGS = "-std=gnu11 -O2 -Wall -fno-strict-aliasing -fPIC -fvisibility=hidden -shared -pthread -Wl,-z,nodelete"


def build(output: Path = LIBRARY) -> str | None:
    """Returns why it could not, if so. It needs a C compiler and no CUDA toolkit."""
    if sys.platform != "linux":
        return "it is for Linux only"
    sources = sorted(map(str, Path(__file__).with_name("native").glob("*.c")))
    compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    line = [*compiler, *FLAGS.split(), "-s", "-o", str(output), *sources, "-ldl"]
    try:
        done = subprocess.run(line, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        return f"cannot run {compiler[0]}: {error.strerror}"
    return f"{compiler[0]} failed: {done.stderr.strip()}" if done.returncode else None


if __name__ == "__main__":
    if failure := build():
        sys.exit(f"gpuwitness: the library for --kernels was not built: {failure}")
    print(f"Built {LIBRARY}")
