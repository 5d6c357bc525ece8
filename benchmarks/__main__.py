"""Reruns every benchmark: python -m benchmarks [NAME]...

They take about half an hour, and want an idle machine. Those that need a GPU are left out without one.
"""

import os
import pkgutil
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
NEED_A_GPU = {"accuracy", "accuracy_models", "kernels", "run_cost", "serve_cost", "timing_calls", "top_cost"}


def main():
    known = [module.name for module in pkgutil.iter_modules([str(FOLDER)]) if module.name[0] != "_"]
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"there is no benchmark {unknown.pop()}; there are {', '.join(known)}")
    has_gpu, failed = os.path.exists("/dev/nvidiactl"), []
    for name in sys.argv[1:] or known:
        print(f"\n== {name}", flush=True)
        if name in NEED_A_GPU and not has_gpu:
            print("left out: it needs a GPU")
            continue
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], cwd=FOLDER.parent).returncode:
            failed.append(name)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
