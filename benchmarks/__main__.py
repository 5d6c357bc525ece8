"""Reruns every benchmark: python -m benchmarks [NAME]...

They want an idle machine. Those that use a GPU come first, one at a time, and take twelve minutes. Those that
need one are left out without it. The rest run side by side, with two cores each.
"""

import os
import pkgutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
NEED_A_GPU = {
    "accuracy",
    "accuracy_models",
    "allocation_cost",
    "kernels",
    "run_cost",
    "serve_cost",
    "timing_calls",
    "top_cost",
}
USE_A_GPU = {*NEED_A_GPU, "faults"}


def passes(name):
    line, output = [sys.executable, "-u", "-m", f"benchmarks.{name}"], subprocess.PIPE
    result = subprocess.run(line, cwd=FOLDER.parent, stdout=output, stderr=subprocess.STDOUT, text=True)
    print(f"\n== {name}\n{result.stdout}", end="", flush=True)
    return result.returncode == 0


def main():
    known = [module.name for module in pkgutil.iter_modules([str(FOLDER)]) if module.name[0] != "_"]
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"there is no benchmark {unknown.pop()}; there are {', '.join(known)}")
    wanted = sys.argv[1:] or known
    left_out = set() if os.path.exists("/dev/nvidiactl") else NEED_A_GPU.intersection(wanted)
    failed = [name for name in wanted if name in USE_A_GPU - left_out and not passes(name)]
    others = [name for name in wanted if name not in USE_A_GPU]
    with ThreadPoolExecutor(max(len(os.sched_getaffinity(0)) // 2, 1)) as pool:
        failed += [name for name, passed in zip(others, pool.map(passes, others), strict=True) if not passed]
    lists = {"failed": failed, "left out for want of a GPU": sorted(left_out)}
    rest = (f"{what}: {', '.join(names)}" for what, names in lists.items() if names)
    print(f"\n{len(wanted) - len(failed) - len(left_out)} of {len(wanted)} passed", *rest, sep="; ")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
