"""What `gpuwitness report` costs on large synthetic files: python -m benchmarks.import_cost [PART]...

The parts are `migrations`, `shuffled`, `kernels`, `launches` and `pytorch`. Each runs at a tenth of its size
too. The peer is the plainest Python that reads the same file, and it analyses nothing.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fakes import profiles

PID = profiles.global_pid(100)
_NAME = "void at::native::vectorized_elementwise_kernel<4, Functor{}<float>, std::array<char*, 3ul> >"
_FETCH = """import sqlite3, sys
for _ in sqlite3.connect(sys.argv[1]).execute("SELECT * FROM {} ORDER BY start"): pass"""
_LOAD = "import json, sys; json.load(open(sys.argv[1]))"


def migrations(path, scale, stride=1):
    """Two passes over 8 GiB, there and back. A stride puts the rows out of order."""
    count = int(4e6 * scale)
    numbers = (n * stride % count for n in range(count))
    rows = (
        (
            5000 * n,
            5000 * n + 3000,
            0,
            PID,
            8192,
            11 + (n >> 20) % 2,
            2 + n % 3,
            (1 << 46) + 8192 * (n % (1 << 20)),
        )
        for n in numbers
    )
    profiles.write_export(path, copies=rows, unused_columns=13)  # real rows have 21
    return _FETCH.format("CUPTI_ACTIVITY_KIND_MEMCPY"), count * 8192


def shuffled(path, scale):
    return migrations(path, scale, stride=1_000_003)


def kernels(path, scale):
    """Beside a neighbour, in turns of 2 ms."""
    count = int(2e6 * scale)
    rows = ((20_000 * n, 20_000 * n + 15_000, 0, PID, 1 + n % 2) for n in range(count))
    stays = [(100 + n % 2 * 100, 2_000_000 * n, 2_000_000 * n + 1_950_000) for n in range(count // 100)]
    profiles.write_export(path, kernels=rows, switches=profiles.switches(stays), unused_columns=25)
    return _FETCH.format("CUPTI_ACTIVITY_KIND_KERNEL"), count


def launches(path, scale):
    """Kernels with the calls that launched them, another call beside each, and a range around every ten."""
    count, thread = int(2e6 * scale), PID | 100
    rows = ((20_000 * n + 4000, 20_000 * n + 19_000, 0, PID, 1 + n % 2, 2 * n + 1) for n in range(count))
    calls = ((10_000 * n, 10_000 * n + 3000, thread, n + 1) for n in range(2 * count))
    starts = range(0, 20_000 * count, 200_000)
    ranges = ((t, t + 190_000, profiles.NVTX_PUSH_POP, thread, "step", None) for t in starts)
    profiles.write_export(path, launched_kernels=rows, calls=calls, ranges=ranges, unused_columns=10)
    return _FETCH.format("CUPTI_ACTIVITY_KIND_KERNEL"), count


def pytorch(path, scale):
    """An operator, a launch and a kernel in turn."""
    head, tail = profiles.trace(["EVENTS"]).split('"EVENTS"')
    launch = {
        "device": 0,
        "context": 1,
        "stream": 7,
        "correlation": "ID",
        "grid": [128, 1, 1],
        "block": [256, 1, 1],
    }
    events = [
        profiles.span("cpu_op", "aten::add", "TS", 9.5, 100, **{"Input Dims": [[64, 3], [64, 3], []]}),
        profiles.span("cuda_runtime", "cudaLaunchKernel", "TS", 4.25, 100, cbid=211, correlation="ID"),
        profiles.span("kernel", _NAME.format("KIND"), "TS", 7.125, **launch),
    ]
    template, count = ",\n".join(map(json.dumps, events)), 0
    with path.open("w") as file:
        size = file.write(head)
        while size < 1e9 * scale:
            text = template.replace('"TS"', f"{10 * count}.125").replace("KIND", str(count % 200))
            text = text.replace('"ID"', str(count + 1))
            size += file.write(f"{',' if count else ''}\n{text}")
            count += 1
        file.write(tail)
    return _LOAD if scale < 1 else None, count  # at full size the peer would need some 6 GiB


def measure(*arguments):
    """Its output, seconds on the clock, seconds of CPU and peak MiB."""
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, f"{arguments} failed"
    return output, time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def total(report):
    moved = sum(row["bytes"] for row in report["unified_memory"]["migrations"])
    return moved or sum(row["kernel_count"] or 0 for gpu in report["gpus"] for row in gpu["processes"])


def main(parts):
    for part in parts:
        for scale in (0.1, 1):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "input")
                peer, expected = part(path, scale)
                output, wall_s, cpu_s, mib = measure("-m", "gpuwitness", "report", "--json", path)
                assert total(json.loads(output)) == expected
                line = f"{part.__name__:10} {path.stat().st_size / 1e6:6.0f} MB"
                line += f" {wall_s:6.1f} s {cpu_s:6.1f} s CPU {mib:4.0f} MiB"
                if peer:
                    _, _, peer_s, peer_mib = measure("-c", peer, path)
                    line += f"   {cpu_s / peer_s:.2f} x the peer's CPU, {mib / peer_mib:.2f} x its memory"
                print(line, flush=True)


if __name__ == "__main__":
    PARTS = {part.__name__: part for part in (migrations, shuffled, kernels, launches, pytorch)}
    main([PARTS[name] for name in sys.argv[1:] or PARTS])
