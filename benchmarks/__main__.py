"""Reruns every benchmark: python -m benchmarks [NAME]...

They take about half an hour, and want an idle machine. Those that use a GPU come first, so that it is soon
free again. Those that need one are left out without it.
"""

import os
import pkgutil
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
NEED_A_GPU = {"accuracy", "accuracy_models", "kernels", "run_cost", "serve_cost", "timing_calls", "top_cost"}
USE_A_GPU = {*NEED_A_GPU, "faults"}


def passes(name):
    print(f"\n== {name}", flush=True)
    return subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], cwd=FOLDER.parent).returncode == 0


def main():
    known = [module.name for module in pkgutil.iter_modules([str(FOLDER)]) if module.name[0] != "_"]
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"there is no benchmark {unknown.pop()}; there are {', '.join(known)}")
    wanted = sys.argv[1:] or sorted(known, key=lambda name: name not in USE_A_GPU)
    left_out = set() if os.path.exists("/dev/nvidiactl") else NEED_A_GPU.intersection(wanted)
    failed = [name for name in wanted if name not in left_out and not passes(name)]
    lists = {"failed": failed, "left out for want of a GPU": sorted(left_out)}
    rest = (f"{what}: {', '.join(names)}" for what, names in lists.items() if names)
    print(f"\n{len(wanted) - len(failed) - len(left_out)} of {len(wanted)} passed", *rest, sep="; ")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
