#!/usr/bin/env python3
# /// script
# requires-python = ">=3.10"
# dependencies = ["auditwheel>=6.8", "build", "ziglang"]
# ///
"""Builds a release: the sdist, and from it manylinux wheels that carry the library of `run --kernels`.

    uv run tools/build_wheels.py [FOLDER]

Zig's C compiler links for an old glibc and for either processor, so any Linux machine can build both.
auditwheel tags each wheel with the oldest glibc that its library runs on.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MACHINES = "x86_64", "aarch64"
GLIBC_MINOR = 27
"""JetPack 4 has glibc 2.27."""


def run(module: str, *arguments: str | Path, **changes: str) -> None:
    if subprocess.run([sys.executable, "-m", module, *arguments], env=os.environ | changes).returncode:
        sys.exit(f"{module} failed")


def build(machine: str, folder: Path) -> list[str]:
    with tempfile.TemporaryDirectory() as drafts:
        compiler = [sys.executable, "-m", "ziglang", "cc", "-target", f"{machine}-linux-gnu.2.{GLIBC_MINOR}"]
        target = {"CC": shlex.join(compiler), "_PYTHON_HOST_PLATFORM": f"linux-{machine}"}
        run("build", "--outdir", drafts, ROOT, GPUWITNESS_REQUIRE_KERNELS="1", **target)
        (wheel,), (sdist,) = Path(drafts).glob("*.whl"), Path(drafts).glob("*.tar.gz")
        run("auditwheel", "repair", "--plat=auto", "--patcher=none", "--wheel-dir", f"{drafts}/tagged", wheel)
        (wheel,) = Path(drafts, "tagged").iterdir()
        minors = re.findall(rf"manylinux_2_(\d+)_{machine}", wheel.name)
        if not any(int(minor) <= GLIBC_MINOR for minor in minors):
            sys.exit(f"{wheel.name} would not install with glibc 2.{GLIBC_MINOR} on {machine}")
        return [shutil.copy(path, folder) for path in (sdist, wheel)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT / "dist", help="by default dist/")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    print(*sorted({path for machine in MACHINES for path in build(machine, folder)}), sep="\n")


if __name__ == "__main__":
    main()
